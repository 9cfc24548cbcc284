"""`--archive`: whole, checked copies of the segments that are missing or damaged."""

import secrets
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.errors import RefusedError
from fbreplay.journal import operations as op
from fbreplay.journal.position import Checkpoint, describe, position, segment_of
from fbreplay.journal.reader import Journal, damage_in
from fbreplay.journal.segment import BEGINS, ENDS, HEADER, Block, DamagedSegmentError, Segment
from fbreplay.journal.source import SourceDirectory, scan_archive
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.messages import RESYNC
from fbreplay.state import files
from fbreplay.steps.step import RepairStep
from fbreplay.system import system
from fbreplay.takeover.takeover import Takeover

_DRAFT = "{fbreplay-draft}"
"""The server ignores a name with braces and a hyphen."""


@dataclass(slots=True)
class Supply:
    """The segments that the archive supplies, and where the replay starts with them."""

    start: Checkpoint
    copies: list[tuple[Segment, Segment | None]] = field(default_factory=list)
    """Each spare, with the damaged file that it replaces."""
    corrections: list[str] = field(default_factory=list)
    """Why `start` is not the control file's checkpoint."""

    def decisions(self) -> list[Decision]:
        return [
            Decision(
                Action.SUPPLY,
                f"Segment {spare.sequence} is {'damaged' if bad else 'missing'}; a copy comes from {spare.path}.",
                None,
                spare.sequence,
                HEADER.size,
            )
            for spare, bad in self.copies
        ]


@dataclass(frozen=True)
class SupplySegments(RepairStep):
    """Take the segments that are missing or damaged from the folder at this absolute path."""

    kind = "supply_segments"
    lossless = True
    order = 85
    allows_merging = True
    brings_work = True

    folder: str

    def arguments(self) -> list[str]:
        return ["--archive", self.folder]

    def find_spares(self, takeover: Takeover, start: Checkpoint) -> Supply:
        """Changes no file, but has the takeover read the spares in place of what they replace."""
        return _Archive(takeover, Path(self.folder), start).find_spares()


class _Archive:
    """Searches a folder for the segments that a replay needs."""

    def __init__(self, takeover: Takeover, path: Path, start: Checkpoint) -> None:
        self._takeover = takeover
        self._spares = scan_archive(path).by_sequence(takeover.guid)
        self._present = takeover.source.by_sequence(takeover.guid)
        self.supply = Supply(start)

    def find_spares(self) -> Supply:
        start = self.supply.start
        first_new = start.next_segment
        oldest = min(
            [*start.open.values(), segment_of(start.at) if segment_of(start.at) in self._present else first_new]
        )
        self._fill(range(oldest, max([*self._present, *self._takeover.source.stubs, segment_of(start.at)]) + 1))
        self._list_transactions_with_unseen_start()
        return self.supply

    def _spare(self, sequence: int) -> Segment | None:
        return next((spare for spare in self._spares.get(sequence, ()) if spare.whole and not damage_in(spare)), None)

    def _fill(self, sequences: range) -> None:
        takeover = self._takeover
        for sequence in sorted(number for number in self._spares if number in sequences):
            here = self._present.get(sequence, [])
            if len(here) > 1 or (here and here[0].whole and not damage_in(here[0])):
                continue
            if spare := self._spare(sequence):
                bad = here[0] if here else None
                self.supply.copies.append((spare, bad))
                self._present[sequence] = [spare]
                takeover.source.segments = [segment for segment in takeover.source.segments if segment is not bad]
                takeover.source.segments.append(spare)
                if bad and bad.whole:
                    self._step_back(spare, bad)
        takeover.read_from(self.supply.start)

    def _step_back(self, spare: Segment, bad: Segment) -> None:
        """Move the position back, if the control file proves that the server skipped a zero-filled part of a segment.

        The server takes zeros for empty blocks, and moves its position over them.
        """
        start = self.supply.start
        with Journal([spare]) as good, Journal([bad]) as damaged:
            first = next(
                (
                    b
                    for b in good.blocks()
                    if b.end - position(b.at >> 32, 0) > bad.length or good.raw(b) != damaged.raw(b)
                ),
                None,
            )
            if first is None or start.at <= first.at:
                return
            rest = position(bad.sequence, bad.length) - first.at
            written = damaged.read(first.at, rest).rstrip(b"\0") if spare.length == bad.length else None
            only_zeros = written is not None and good.raw(first).startswith(written)
        if not only_zeros or start.at > position(bad.sequence + 1, HEADER.size):
            raise RefusedError(
                f"{bad.path} is damaged from {describe(first.at)}, and the server has gone on past that, to "
                f"{describe(start.at)}. fbreplay cannot tell which changes the server missed, and which it applied.",
                RESYNC,
                cause=Cause.DAMAGED_SEGMENT,
            )
        # No commit in the damaged block can have run, since a commit is its block's last byte.
        listed = {number: segment for number, segment in start.open.items() if number != first.transaction}
        if first.transaction and not first.flags & BEGINS:
            listed[first.transaction] = start.open.get(first.transaction) or self._first_segment(first) or bad.sequence
        self.supply.start = Checkpoint(first.at, listed)
        self.supply.corrections.append(
            f"The server skipped a zero-filled part of the journal, from {describe(first.at)} to {describe(start.at)}, "
            "applying nothing."
        )

    def _first_segment(self, block: Block) -> int | None:
        for sequence in range(segment_of(block.at), 0, -1):
            copies = self._present.get(sequence, []) + self._spares.get(sequence, [])
            found = [segment for segment in copies if segment.whole]
            if not found:
                return None
            if any(b.transaction == block.transaction and b.flags & BEGINS for b in found[0].blocks()):
                return sequence
        return None

    def _list_transactions_with_unseen_start(self) -> None:
        """Put on the open list each transaction whose start the server never saw, if the archive has it."""
        start = self.supply.start
        journal = self._takeover.journal
        known = {0, *start.open}
        listed = dict(start.open)
        try:
            for block in journal.blocks(start.at):
                if block.transaction not in known and not block.flags & BEGINS:
                    cleanup = block.flags & ENDS and journal.operations(block)[-1].tag == op.CLEANUP
                    if not cleanup and (first := self._first_segment(block)):
                        listed[block.transaction] = first
                        self.supply.corrections.append(
                            f"Transaction {block.transaction} starts in segment {first}, which the server never saw."
                        )
                (known.discard if block.flags & ENDS and block.transaction else known.add)(block.transaction)
        except DamagedSegmentError:  # the archive has no better copy; the run reports it
            pass
        self.supply.start = Checkpoint(start.at, listed)
        self._fill(range(min(listed.values(), default=segment_of(start.at) + 1), segment_of(start.at) + 1))


def install(takeover: Takeover, supply: Supply) -> None:
    takeover.journal.close()  # on Windows, an open file cannot be replaced
    install_copies(takeover.source, takeover.replica.need_state_dir(), supply)
    takeover.rescan()


def install_copies(directory: SourceDirectory, state_dir: Path, supply: Supply) -> None:
    """Keep each damaged file as evidence, and rename its replacement into the source directory."""
    source = directory.path
    kept = state_dir / "damaged"
    present = _present_in(source)
    for spare, bad in list(supply.copies):
        control = directory.control_path(spare.guid)
        draft = source / _DRAFT
        target = bad.path if bad else source / spare.path.name
        replaces = bad is not None or directory.stubs.get(spare.sequence) == target
        if not replaces and target.exists() and (spare.guid, spare.sequence) not in present:
            present = _present_in(source)
        if not replaces and (spare.guid, spare.sequence) in present:
            supply.copies.remove((spare, bad))  # it has been delivered meanwhile, and a second file would stop a replay
            continue
        if not replaces and (target.exists() or set("{}") <= set(target.name)):
            target = source / f"fbreplay.journal.{spare.sequence:09}"
        with files.writing(source):
            if replaces:
                files.make_directory(kept)
                files.copy(target, kept / f"{target.name}.{secrets.token_hex(3)}")
            system.remove(draft)
            files.copy(spare.path, draft)
            if not system.copy_access(control, draft):
                draft.chmod(0o644)
            copy = Segment.read(draft)
            if (copy.sequence, copy.length) != (spare.sequence, spare.length) or damage_in(copy):
                system.remove(draft)
                raise RefusedError(f"{spare.path} changed while it was being copied.", "Run the same command again.")
            system.rename(draft, target)
            system.sync_directory(source)


def _present_in(source: Path) -> set[tuple[uuid.UUID, int]]:
    return {(segment.guid, segment.sequence) for segment in SourceDirectory.scan(source).segments}
