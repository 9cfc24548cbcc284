"""The comparison: one scan, then rounds that look again at what did not match. It takes no lock, and writes nothing."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext

from fbreplay.engine import failures
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.verification import judge, orphans, tables
from fbreplay.verification.backlog import BacklogReader
from fbreplay.verification.layout import Layout, lay_out
from fbreplay.verification.listing import images_of, list_rows
from fbreplay.verification.pending import Pending, fingerprint
from fbreplay.verification.report import Difference, Findings, Verification, VerifyOptions
from fbreplay.verification.sequences import Sequences
from fbreplay.verification.suspects import RowState, Suspect, Suspects

Status = Callable[[str], None]
"""Told, in words, what is going on."""
_POLL = 0.2
_LONGEST_PAUSE = 10.0
_STILL_MOVING = "The compared values kept changing, or the backlog has a change whose effect on them is not known."


class Check:
    """One comparison of a replica with its primary."""

    def __init__(
        self,
        primary: Database,
        replica: Database,
        backlog_reader: BacklogReader,
        suspects: Suspects,
        options: VerifyOptions,
    ) -> None:
        self._primary = primary
        self._replica = replica
        self._backlog_reader = backlog_reader
        self._options = options
        self.suspects = suspects
        self.found = Verification(Findings(options.limit), Findings(options.limit))
        self.layouts: dict[str, Layout] = {}
        self._formats: dict[str, str] = {}
        """How the formats differ, for tables where DDL may yet be on its way."""
        self._read_only = (
            replica.value("SELECT RDB$GET_CONTEXT('SYSTEM', 'REPLICA_MODE') FROM RDB$DATABASE") == "READ-ONLY"
        )
        self._status: Status = lambda _: None

    def run(self, status: Status | None) -> Verification:
        self._status = status or self._status
        names = self.names = tables.choose(self._primary, self._options.tables)
        catalogs = self._catalogs(names)
        for name in names:
            self._begin(name, *catalogs)
        self.sequences = Sequences(*self._catalogs(), names, all=not self._options.tables)
        reached = self._rounds()
        self._list(_STILL_MOVING if reached else self._backlog_reader.obstacle)
        self.found.differences.sort()
        self.found.undecided.sort()
        return self.found

    def _catalogs(self, names: Collection[str] = ()) -> tuple[Catalog, Catalog]:
        """As they are now, with these tables read already."""
        catalogs = Catalog(self._primary), Catalog(self._replica)
        for catalog in catalogs:
            catalog.read(names)
        return catalogs

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """DDL can change a table under a query. That leaves one table undecided, and not all."""
        try:
            yield
        except failures.EngineError as error:
            if isinstance(error, failures.ConnectionLostError):
                raise
            if failures.NO_PRIVILEGE.intersection(error.codes):
                error.hint = f"Grant SELECT on {name} to this user, or leave it out with --table."
                raise
            self.layouts.pop(name, None)
            self.found.undecided.add(Difference(name, "table", explanation=f"It could not be read: {error.message}"))

    def _begin(self, name: str, primary: Catalog, replica: Catalog) -> None:
        if mismatch := tables.format_mismatch(primary, replica, name):
            self._formats[name] = mismatch
            return
        with self._reading(name):
            layout = self.layouts[name] = lay_out(primary, replica, name)
            for rows in self.suspects.scan(layout, self._primary, self._replica):
                self.found.rows += rows
                self._status(f"Comparing {name}; {self.found.rows:,} rows so far")
            self.found.tables += 1

    def _unsettled(self) -> dict[str, Layout]:
        return {name: layout for name, layout in self.layouts.items() if self.suspects.count(layout, RowState.OPEN)}

    def _rounds(self) -> bool:
        """Returns whether the last round knew all that was on its way."""
        deadline = time.monotonic() + self._options.wait
        pause = 0.0
        pending = None
        while (layouts := self._unsettled()) or self._formats or self.sequences.open:
            if pause and time.monotonic() + pause > deadline:
                break
            moment = self._backlog_reader.now()
            self._status(
                f"Waiting up to {max(deadline - time.monotonic(), 0):.0f} s for changes that may be on their way to "
                "the replica"
            )
            time.sleep(pause)
            while not (pending := self._backlog_reader.reach(moment, layouts)):
                if self._backlog_reader.blind or time.monotonic() > deadline:
                    break
                time.sleep(_POLL)
            with closing(pending) if pending else nullcontext():
                self._round(layouts, pending)
            pause = min(pause * 2 or _POLL, _LONGEST_PAUSE)
        return pending is not None

    def _round(self, layouts: dict[str, Layout], pending: Pending | None) -> None:
        for layout in layouts.values():
            with self._reading(layout.name):
                self.suspects.look_again(layout, RowState.OPEN, self._primary, self._replica)
                for page in self.suspects.pages(layout, RowState.OPEN):
                    self._judge(layout, page, pending)
        catalogs = self._catalogs()
        self.sequences.judge(*catalogs, pending, self.found)
        formats = self._formats
        self._formats = {}
        for name, before in formats.items():
            if pending and not pending.has_ddl and tables.format_mismatch(*catalogs, name) == before:
                self.found.differences.add(Difference(name, "format", explanation=f"{before} No row was compared."))
            else:
                self._begin(name, *catalogs)

    def _judge(self, layout: Layout, page: list[Suspect], pending: Pending | None) -> None:
        states = {suspect.id: judge.by_rows(suspect, read_only=self._read_only) for suspect in page}
        if pending and layout.name not in pending.unreadable:
            rest = [each for each in page if states[each.id] is RowState.OPEN]
            touched = layout.name in pending.tables
            theirs, ours = images_of(layout, rest if touched else [], self._primary, self._replica)
            for suspect in rest:
                right = theirs.get(suspect.id)
                if image := right or ours.get(suspect.id):
                    content = fingerprint(layout.content(right)) if right else None
                    states[suspect.id] = judge.by_backlog(suspect, pending.change(layout, image), content)
                elif not touched:
                    states[suspect.id] = judge.by_backlog(suspect, None, None)
        for suspect in page:
            self.suspects.settle(suspect, states[suspect.id])
            self.found.on_their_way += states[suspect.id] is RowState.ON_ITS_WAY

    def _list(self, why_undecided: str) -> None:
        found = self.found
        primary, replica = self._catalogs(self.layouts)
        for name, layout in list(self.layouts.items()):
            self._status(f"Looking for orphans in {name}")
            with self._reading(name):
                for state, findings, why in (
                    (RowState.DIFFERENT, found.differences, None),
                    (RowState.OPEN, found.undecided, why_undecided),
                ):
                    for page in self.suspects.pages(layout, state):
                        list_rows(findings, layout, page, (self._primary, self._replica), why)
                orphans.find(replica, layout, found.differences)
                if (theirs := primary.table(name)) and (ours := replica.table(name)):
                    found.notes += tables.key_notes(theirs, ours)
        for name, mismatch in self._formats.items():
            found.undecided.add(Difference(name, "format", explanation=f"{mismatch} DDL may be on its way."))
        for lag in self.sequences.open:
            found.undecided.add(lag.difference(why_undecided))
