"""Keeps the database, the control file and the state directory in step, across a crash at any moment.

A commit and the control file cannot change together, so each commit goes:

1. stage the quarantine entries and the kept rows, and write the intent, with a new random token;
2. fence the control file, so that the server stays out whatever happens;
3. commit, with the token in a marker in the same transaction;
4. confirm what was staged, log the decisions, and write the new position.

After a crash, the marker tells whether step 3 happened. The fence stays up between the commits of one run.
"""

import json
import os
import secrets
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from fbreplay.engine.connection import Database, refusal
from fbreplay.engine.monitor import replication_sequence
from fbreplay.errors import FormatError, RefusedError
from fbreplay.journal.control import ControlState
from fbreplay.journal.installation import same_path
from fbreplay.journal.position import NOWHERE, Checkpoint, describe, split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision, Decisions, now
from fbreplay.model.messages import RESYNC
from fbreplay.planner.spill import Spool
from fbreplay.replica import Replica
from fbreplay.state import files
from fbreplay.state.decision_log import DecisionLog
from fbreplay.state.kept_rows import KeptCommit, KeptRows
from fbreplay.state.locks import lock_state
from fbreplay.state.quarantine import APPLIED, Quarantine, QuarantineEntry
from fbreplay.state.run_record import Intent, RunRecord, RunRecordFile
from fbreplay.takeover.channel import Channel
from fbreplay.takeover.lock import ControlLock
from fbreplay.takeover.marker import Marker
from fbreplay.takeover.situation import Situation

Staged = tuple[QuarantineEntry, Iterable[bytes]]
Kept = tuple[KeptCommit, Iterable[bytes]]
_RECORDS_IN_MEMORY = 10_000
_IF_IT_IS_LOST = f"If that record is lost: {RESYNC}"


class Ledger:
    """The record of a run, through which each commit goes.

    Making one writes nothing: `checkpoint` is then where the replica truly stands, even after a crash.
    """

    def __init__(
        self,
        replica: Replica,
        guid: uuid.UUID,
        lock: ControlLock,
        database: Database,
        situation: Situation,
        *,
        needs_position: bool = True,
    ) -> None:
        """Without `needs_position`, a position that is not known is no refusal. `doubt` then says why it is not."""
        self._needs_position = needs_position
        self.doubt: str | None = None
        self._state_dir = replica.need_state_dir()
        self._source_dir = str(replica.need_source_dir())
        files.check_access(self._state_dir)
        self._replica = replica
        self._guid = guid
        self._lock = lock
        self._has_own_journal = situation.journal_dir is not None
        self._markers = Marker(guid, as_row=situation.publishing is not None)
        self._state_lock: int | None = None
        self.log = DecisionLog(self._state_dir)
        self.quarantine = Quarantine(self._state_dir)
        self.kept = KeptRows(self._state_dir)
        self._file = RunRecordFile(self._state_dir)
        self.record, self.control = self._read()
        intent = self.record.intent if self.record and self.record.active else None
        self._marker = self._markers.read(database)
        self._committed = intent if intent and self._marker == intent.token else None
        if self.record and self._committed:
            self.record = replace(self.record, checkpoint=self._committed.after)
        if self.record and self.control.fenced and not _is_latest(self.record, self.control, self._marker):
            self.cast_doubt(
                f"An interrupted run fenced {lock.path}, and the record in {self._state_dir} does not match the "
                "control file and the database. One of the three is an older copy, so fbreplay cannot tell which "
                "changes have been applied.",
                "Give the --state-dir that the last run used, with its files unchanged. Do not delete or edit the "
                f"control file. {_IF_IT_IS_LOST}",
            )
        self.is_void = bool(self.record and self.record.is_void and self.control.fenced)
        """The replica's rows match no position."""
        if self.is_void:
            self.cast_doubt(
                "A run of `resync` or `seed` was interrupted, so the replica's rows match no position in the journal.",
                "Run that command again. `fbreplay diagnose` prints it.",
            )
        self.checkpoint = self.record.checkpoint if self.record and self.control.fenced else self.control.checkpoint
        self.plan: dict[str, Any] = {}
        """The plan that finishes this run if it is interrupted, as JSON."""
        self.moved = False
        self.found_fenced = self.control.fenced
        self.found_held = bool(self.found_fenced and self.record and self.record.waiting_for)
        """An earlier run had left the fence up on purpose."""

    def cast_doubt(self, message: str, hint: str) -> None:
        """The position is not known. That is a refusal, unless the run can do without."""
        if self._needs_position:
            raise RefusedError(message, hint, cause=Cause.CONTROL_FILE)
        self.doubt = self.doubt or message

    def _read(self) -> tuple[RunRecord | None, ControlState]:
        control = ControlState(NOWHERE, 0)
        record = None
        try:
            control = self._lock.read()
        except FormatError as error:
            self.cast_doubt(error.message, f"{error.hint} {RESYNC}")
        try:
            record = self._file.load()
        except FormatError as error:
            self.cast_doubt(error.message, f"{error.hint} {_IF_IT_IS_LOST}")
        if self.doubt and record and record.source == self._guid and same_path(record.source_dir, self._source_dir):
            return record, control  # the marker can still confirm its last commit
        same_database = record and (record.database_sequence == control.database_sequence or self._has_own_journal)
        ours = record and same_database and record.source == self._guid
        if control.fenced:
            if not (record and ours and record.active):
                self.cast_doubt(
                    f"An interrupted run fenced {self._lock.path}, and the record of that run is not in "
                    f"{self._state_dir}. Without the record, fbreplay cannot tell whether the run's last commit "
                    "happened.",
                    f"Give the --state-dir that the run used. Do not delete or edit the control file. {_IF_IT_IS_LOST}",
                )
            else:
                return record, control
        here = record and record.source == self._guid and same_path(record.source_dir, self._source_dir)
        if record and not (ours and here):
            if record.active and not here:  # here, but not ours: a fresh copy has replaced that run's database
                message = f"{self._state_dir} holds an unfinished run for {record.source_dir}."
                raise RefusedError(message, "Finish that run, or give this replica a --state-dir of its own.")
            return None, control
        return record, control

    @property
    def interrupted(self) -> bool:
        return bool(self.record and self.record.active and not self.record.waiting_for)

    @property
    def run(self) -> str | None:
        """The ID of the run that writes."""
        return self.log.run

    @property
    def unconfirmed(self) -> list[Decision]:
        """The decisions of a commit that happened, but whose run died before it could say so."""
        return [Decision.from_json(record) for record in self._committed.decisions] if self._committed else []

    def earlier(self, *actions: Action) -> Iterator[Decision]:
        """All decisions so far that have one of these actions, the unconfirmed ones too."""
        yield from self.log.with_actions(*actions)
        yield from (decision for decision in self.unconfirmed if decision.action in actions)

    def close(self) -> None:
        if self._state_lock is not None:
            os.close(self._state_lock)

    def open_for_writing(self, plan: dict[str, Any], run: str) -> None:
        """A run that finishes an interrupted one, with the same plan, goes on under that run's ID."""
        self.plan = plan
        record = self.record
        finishes = record and self.interrupted and json.dumps(record.plan) == json.dumps(plan)
        self.log.run = record.run if record and record.run and finishes else run
        self._state_lock = lock_state(self._replica.make_state_dir())

    def protect_sequence(self) -> None:
        """Call before anything is sent. The server takes a replica whose sequence has moved for a fresh copy.

        It then deletes segments that it has not applied. So where what is sent can move the sequence, the fence goes
        up first, and `finish` gives the control file the new sequence.
        """
        if self._has_own_journal and not self.control.fenced:
            self._fence(None)

    def follow_sequence(self, sequence: int) -> None:
        """Tell the server that the replica with this sequence is still the one that the control file is about."""
        self.control = replace(self.control, database_sequence=sequence)
        self._lock.write_sequence(sequence)

    def recover(self, *, continues: bool = False) -> list[Decision]:
        """Finish or forget the commit that an interrupted run was in the middle of. Returns what it adds to the log."""
        decisions = []
        if self._committed:
            logged = self.log.count(self._committed.token, self._committed.log_size)
            decisions = self.unconfirmed[logged:]
            self._confirm(self._committed, logged)
        self._discard_pending()
        if self.record and self.interrupted:
            fate = "had happened, and is confirmed" if self._committed else "is discarded, if it had begun one"
            where = (
                "its position is not known" if self.doubt else f"the replica stands at {describe(self.checkpoint.at)}"
            )
            reason = f"A run was interrupted. Its last commit {fate}; {where}."
            if not continues:
                decisions.append(Decision(Action.RECOVER, reason, None, *split(self.checkpoint.at)))
                self.log.append(decisions[-1:])
            self.is_void = self.control.fenced and self.doubt is not None
            self._save(self.checkpoint if self.control.fenced else self.record.checkpoint, active=self.control.fenced)
        self._committed = None
        return decisions

    def commit(
        self, channel: Channel, after: Checkpoint, decisions: Decisions, staged: list[Staged], kept: Kept | None
    ) -> None:
        """An EngineError other than a lost connection means that nothing was committed, and all is rolled back."""
        if error := refusal(lambda: self._commit(channel, after, decisions, staged, kept)):
            channel.abandon()
            self._forget_intent(channel.database)
            raise error

    def _commit(
        self, channel: Channel, after: Checkpoint, decisions: Decisions, staged: list[Staged], kept: Kept | None
    ) -> None:
        if after.at < self.checkpoint.at:
            raise RefusedError(f"The position would move back to {describe(after.at)}.", "Please report this.")
        for entry, blocks in staged:
            self.quarantine.stage(entry, blocks)
        assert self.run
        kept_as = self.kept.stage(self.run, self._guid, *kept) if kept else None
        records = Spool(_RECORDS_IN_MEMORY, self.log.records_of(decisions))
        ids = [entry.id for entry, _ in staged]
        intent = Intent(secrets.token_hex(16), after, records, ids, self.log.size(), kept_as)
        self._fence(intent)
        channel.send(self._markers.write(channel.database, intent.token))
        channel.commit()
        self._marker = intent.token
        self._confirm(intent, 0)
        self.checkpoint = after
        self.moved = True
        self._write_control(fenced=True)

    def _forget_intent(self, database: Database) -> None:
        """The engine refused the commit. Make sure of that before forgetting the intent."""
        intent = self.record and self.record.intent
        if intent and self._markers.read(database) == intent.token:
            hint = "Run the same command again: it confirms that commit, and goes on."
            raise RefusedError("The engine reported an error for a commit that it made.", hint)
        self._discard_pending()
        self._save(self.checkpoint, active=True)

    def _discard_pending(self) -> None:
        self.quarantine.discard_pending()
        self.kept.discard_pending()

    def move(self, checkpoint: Checkpoint, decision: Decision) -> None:
        """Change the position where the database stays as it is."""
        self._fence(None)
        self.checkpoint = checkpoint
        self.moved = True
        self._save(checkpoint, active=True)
        self.log.append([decision])

    def void_position(self, sequence: int) -> None:
        """Call before a write after which the rows match no position. `sequence` is the replica's.

        The fence then stays up, whatever happens, until `place` has been called.
        """
        self.is_void = True
        self.control = replace(self.control, database_sequence=sequence)
        self._fence(None)

    def place(self, checkpoint: Checkpoint, decision: Decision, plan: dict[str, Any]) -> None:
        """The rows match this position. `plan` is what finishes the run from here on."""
        self._fence(None)
        self.is_void = False
        self.doubt = None
        self.plan = plan
        self.checkpoint = checkpoint
        self.moved = True
        self._save(checkpoint, active=True)
        self.log.append([decision])

    def finish(self, channel: Channel, checkpoint: Checkpoint, waiting_for: str | None = None) -> None:
        """Hand back to the server at this spelling of the position; or, with a reason, leave the fence up."""
        assert not self.is_void
        self.checkpoint = checkpoint
        if waiting_for:
            self._fence(None, waiting_for)
        elif self.control.fenced:
            self._save(checkpoint, active=True)
            self._write_control(fenced=True)
        if removal := self._markers.remove(channel.database):  # no intent needs it any more
            channel.begin()
            channel.send(removal)
            channel.commit()
            self._marker = None
        if self.control.fenced and not waiting_for:
            self.follow_sequence(replication_sequence(channel.database))
            self._write_control(fenced=False)
            self._save(checkpoint, active=False)

    def _fence(self, intent: Intent | None, waiting_for: str | None = None) -> None:
        if not self.control.fenced:
            name = f"{now().replace(':', '')}-{secrets.token_hex(3)}.ctl"
            files.replace(self._state_dir / "control" / name, self._lock.raw())
        self._save(self.checkpoint, active=True, intent=intent, waiting_for=waiting_for)
        self._write_control(fenced=True)

    def _confirm(self, intent: Intent, logged: int) -> None:
        self.quarantine.confirm(intent.entries)
        if intent.kept:
            self.kept.confirm(intent.kept)
        for details in (record["details"] for record in intent.decisions if record["action"] == Action.REAPPLY):
            self.quarantine.settle(details["entry"], APPLIED, details["replica_transaction"])
        self.log.append_records(islice(intent.decisions, logged, None), intent.token)

    def _save(
        self, checkpoint: Checkpoint, *, active: bool, intent: Intent | None = None, waiting_for: str | None = None
    ) -> None:
        record = RunRecord(
            source=self._guid,
            source_dir=self._source_dir,
            checkpoint=checkpoint,
            database_sequence=self.control.database_sequence,
            active=active,
            plan=self.plan,
            waiting_for=waiting_for,
            intent=intent,
            marker=self._marker,
            control_at=self.control.checkpoint.at,
            run=self.run,
            is_void=self.is_void,
        )
        self._file.save(record)
        self.record = record

    def _write_control(self, *, fenced: bool) -> None:
        self.control = ControlState(self.checkpoint, self.control.database_sequence, fenced)
        self._lock.write(self.control)


def _is_latest(record: RunRecord, control: ControlState, marker: str | None) -> bool:
    """Does the record account for the marker, and for the position in the fenced control file?"""
    next_marker = record.intent.token if record.intent else None  # with no intent, it can only have been dropped
    furthest = max(record.checkpoint.at, record.control_at)  # a segment's end has two spellings
    return marker in (record.marker, next_marker) and control.checkpoint.at <= furthest
