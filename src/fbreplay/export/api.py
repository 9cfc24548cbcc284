"""The library's entry point."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from uuid import UUID

from fbreplay.engine.login import Login, without_host
from fbreplay.errors import InputError, UnavailableError
from fbreplay.export.addresses import kind_of, refuse_url
from fbreplay.export.decoder import Decoder
from fbreplay.export.destinations import Destination, Setting, open_sink, options_for
from fbreplay.export.feed import Feed
from fbreplay.export.history import DdlHistory
from fbreplay.export.layouts import Formats, Layouts
from fbreplay.export.options import ExportOptions, ExportResult, Warn
from fbreplay.export.rules import Rules
from fbreplay.export.run import Exporter
from fbreplay.journal.config import ServerConfig
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import ENDS, Segment
from fbreplay.records.charsets import codec_for_none
from fbreplay.records.tables import typed_table
from fbreplay.state.formats_file import load_formats
from fbreplay.state.quarantine import DROPPED, QuarantineEntry, read_entry
from fbreplay.temporary import temporary_files

AnyPath = str | os.PathLike[str]


@temporary_files()
def export_changes(
    paths: Iterable[AnyPath],
    formats: Login | AnyPath,
    output: Destination,
    options: ExportOptions | None = None,
    *,
    warn: Warn = lambda _: None,
    config: AnyPath | None = None,
) -> ExportResult:
    """Export the committed changes in segments, directories of them, or quarantine entries.

    `formats` is a database, or a file from `fbreplay formats`. `output` is a file or its path, a URL as --to takes it,
    or a function that takes each typed change. `config` is the primary's replication.conf, which a snapshot can use.
    With `options.follow`, only an exception ends this.
    """
    options = options_for(output, options or ExportOptions())
    sources = [Path(path) for path in paths]
    entries = _entries(sources, options, output)
    codec = codec_for_none(options.charset_none)
    rules = Rules(options.rules)
    feed = Feed(sources, options, warn)
    opener = _opener(formats, codec)
    with opener() as known:
        _check_tables(known, options, warn)
        rules.check(known)
        setting = Setting(options, rules, codec, known.dialect, _database_name(formats), warn)
    with ExitStack() as exits:
        sink, offsets = exits.enter_context(open_sink(output, setting))
        layouts = Layouts(opener, DdlHistory(warn, offsets.steps, offsets.at), options, warn)
        exits.callback(layouts.forget)
        run = Exporter(sink, Decoder(layouts, rules), offsets, warn)
        try:
            run.save()  # from here on, the output file is known to be this export's
            if run.needs_snapshot:
                _snapshot(run, feed, formats, config, setting)
            for folder in entries:
                with _entry(folder) as entry:
                    run.entry(*entry)
            if not entries:
                run.segments(feed)
            run.finish()
        except BaseException as error:
            run.fail(error)
            raise
    return run.result


def _snapshot(run: Exporter, feed: Feed, formats: Login | AnyPath, config: AnyPath | None, setting: Setting) -> None:
    from fbreplay.export.snapshot_run import SnapshotRun  # it loads the driver

    if not isinstance(formats, Login):
        raise InputError("A snapshot needs the primary, and a formats file has no rows.", "Give -d, and not --formats.")
    server = None
    with suppress(UnavailableError):  # the snapshot warns of what it cannot know without that file
        server = ServerConfig(Path(config)) if config else None
    SnapshotRun(run, feed, setting.warn).run(formats, server, setting.none_codec)


def _database_name(formats: Login | AnyPath) -> str | None:
    """Its file's name with no extension, or its alias. A Windows path can have either slash."""
    return PureWindowsPath(without_host(formats.database)).stem if isinstance(formats, Login) else None


def _opener(formats: Login | AnyPath, none_codec: str) -> Callable[[], AbstractContextManager[Formats]]:
    if isinstance(formats, Login):
        return partial(_catalog, formats, none_codec)
    saved = load_formats(Path(formats), none_codec)
    return lambda: nullcontext(saved)


@contextmanager
def _catalog(login: Login, none_codec: str) -> Iterator[Formats]:
    from fbreplay.engine.connection import open_to_read  # these load the driver, which a formats file does without
    from fbreplay.export.live_formats import DatabaseFormats

    with open_to_read(login) as database:
        yield DatabaseFormats(database, none_codec)


def _entries(paths: list[Path], options: ExportOptions, output: Destination) -> list[Path]:
    for path in paths:
        refuse_url(path, "the path of a segment")
    entries = [path for path in paths if (path / "entry.json").is_file()]
    if not paths:
        raise InputError("No segment was given.", "Name segment files, a directory of them, or a quarantine entry.")
    if entries and (len(entries) < len(paths) or options.follow or options.offsets):
        raise InputError(
            "A quarantine entry cannot be combined with segments, --follow or --offsets.", "Export it by itself."
        )
    if entries and (options.snapshot or (isinstance(output, str) and kind_of(output) == "postgresql")):
        raise InputError("A quarantine entry has no place in the journal to go on from.", "Export it as events or SQL.")
    return entries


@contextmanager
def _entry(folder: Path) -> Iterator[tuple[Journal, UUID, QuarantineEntry]]:
    entry = read_entry(folder)
    segments = [Segment.read(path) for path in folder.glob("*.journal")]
    if entry.status == DROPPED:
        raise InputError(f"Entry {entry.id} was dropped, and its rows are gone.", "See `fbreplay quarantine list`.")
    lacking = InputError(f"{folder} lacks some of its .journal files.", "Restore the entry from a backup.")
    if not segments or {segment.sequence for segment in segments} != set(range(1, len(segments) + 1)):
        raise lacking
    with Journal(segments) as journal:
        if not any(block.flags & ENDS for block in journal.blocks()):
            raise lacking
        yield journal, segments[0].guid, entry


def _check_tables(formats: Formats, options: ExportOptions, warn: Warn) -> None:
    for name in (*options.tables, *options.use_formats, *options.reconnected):
        if not typed_table(formats, name):
            warn(f"The formats have no table {name}.")
    for name, number in options.reconnected.items():
        table = typed_table(formats, name)
        if table and table.formats and number > table.formats[0].number:
            warn(f"Table {table.name} has no format {number} yet, so --reconnected also covers DDL that is to come.")
