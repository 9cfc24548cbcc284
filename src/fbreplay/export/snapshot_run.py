"""The snapshot that comes ahead of the journal: which tables it reads, and how it goes on after a kill."""

from contextlib import closing
from dataclasses import replace

from fbreplay.engine.login import Login
from fbreplay.errors import InputError, RefusedError
from fbreplay.export.feed import Feed
from fbreplay.export.options import Warn
from fbreplay.export.run import Exporter
from fbreplay.export.snapshot import PrimarySnapshot, take_snapshot
from fbreplay.export.snapshot_state import SnapshotState
from fbreplay.journal.config import ServerConfig
from fbreplay.journal.segment import format_guid
from fbreplay.model.causes import Cause
from fbreplay.model.words import first_few


class SnapshotRun:
    """Reads one table after another, and saves the position after each."""

    def __init__(self, exporter: Exporter, feed: Feed, warn: Warn) -> None:
        self._exporter = exporter
        self._feed = feed
        self._warn = warn

    def run(self, login: Login, config: ServerConfig | None, none_codec: str) -> None:
        exporter = self._exporter
        feed = self._feed
        is_new = not exporter.offsets.guid
        feed.guid = exporter.offsets.guid or feed.guid
        at_hand = feed.at_hand()
        if not is_new:
            exporter.scan_ahead(at_hand)
        with take_snapshot(login, config, none_codec) as snapshot:
            if feed.guid not in (None, snapshot.guid):
                raise RefusedError(
                    f"{login.dsn} is database {format_guid(snapshot.guid)}, but the journal is from "
                    f"{format_guid(feed.guid)}.",
                    "Give -d the primary that writes this journal.",
                    cause=Cause.FOREIGN_SEGMENT,
                )
            start = snapshot.start(at_hand, self._warn) if is_new else None
            state, left_out = self._begun(snapshot) if is_new else self._resumed(snapshot, exporter.offsets.snapshot)
            # An error saves the position. So nothing may fail between the first of these changes and the last.
            if start is not None:
                exporter.start_at(snapshot.guid, start)
            exporter.selection.incomplete.difference_update(state.pending)
            for name in left_out:
                exporter.selection.pass_over(name)
            self._save(state)
            for done, name in enumerate(state.pending, 1):
                self._table(snapshot, name)
                self._save(replace(state, pending=state.pending[done:]))

    def _begun(self, snapshot: PrimarySnapshot) -> tuple[SnapshotState, set[str]]:
        """The state, and the tables that the snapshot leaves out."""
        selection = self._exporter.selection
        tables = snapshot.tables()
        unpublished = [name for name in tables if selection.names(name) and not tables[name]]
        if unpublished:
            self._warn(f"The snapshot leaves out tables whose changes are not published: {first_few(unpublished, 10)}.")
        if not snapshot.knows_filters:
            self._warn(
                "fbreplay cannot see the primary's replication.conf (--config). If include_filter or exclude_filter "
                "keeps a table out of the journal, no changes will follow that table's snapshot."
            )
        pending = tuple(name for name in tables if selection.names(name) and tables[name])
        return SnapshotState(snapshot.view, pending=pending, floors=snapshot.floors(tables)), tables.keys() - set(
            pending
        )

    def _resumed(self, snapshot: PrimarySnapshot, state: SnapshotState) -> tuple[SnapshotState, set[str]]:
        """The earlier snapshot is gone, so the tables that remain get this one's view.

        A table of which a consumer may have rows keeps its view. So the consumer learns which of them were deleted.
        """
        exporter = self._exporter
        again = self._asked_for(snapshot)
        wanted = dict.fromkeys([*state.pending, *again])
        pending = tuple(filter(exporter.selection.names, wanted))
        fresh = {name for name in pending if exporter.sink.retracts or name != state.pending[0]}
        floors = {name: floor for name, floor in state.floors.items() if name not in fresh}
        later = {**state.later, **dict.fromkeys(fresh, snapshot.view)}
        floors |= snapshot.floors(fresh)
        return replace(state, later=later, pending=pending, floors=floors), wanted.keys() - set(pending)

    def _asked_for(self, snapshot: PrimarySnapshot) -> list[str]:
        """The tables of --resnapshot. One that the primary has dropped is known only to the target or the journal."""
        exporter = self._exporter
        tables = snapshot.tables()
        known = {*tables, *exporter.copied_tables, *exporter.decoder.layouts.history.tables}
        found = []
        for typed in exporter.sink.options.resnapshot:
            name = typed if typed in known else typed.upper()
            if name not in known:
                raise InputError(f"Neither the primary nor the target has a table {typed}.", "Correct --resnapshot.")
            if not exporter.selection.names(name):
                raise InputError(f"--table or --exclude-table leaves out {name}.", "Correct them, or --resnapshot.")
            if not tables.get(name, True):
                hint = f"Run ALTER TABLE {name} ENABLE PUBLICATION on the primary first."
                raise RefusedError(f"The primary does not publish the changes of table {name}.", hint)
            found.append(name)
        return found

    def _table(self, snapshot: PrimarySnapshot, name: str) -> None:
        table = snapshot.catalog.table(name)
        if table is None or not table.is_stored:
            self._exporter.table(snapshot.source, name, None, iter(()))
            return
        shape = self._exporter.decoder.snapshot_shape(table)
        with closing(snapshot.rows(table)) as images:
            self._exporter.table(snapshot.source, name, shape, images)

    def _save(self, state: SnapshotState) -> None:
        self._exporter.offsets = replace(self._exporter.offsets, snapshot=state)
        self._exporter.save()
