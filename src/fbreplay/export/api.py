"""The library's entry point."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.export.debezium import DebeziumWriter
from fbreplay.export.feed import Feed
from fbreplay.export.history import DdlHistory
from fbreplay.export.layouts import Formats, Layouts
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions, ExportResult, Warn
from fbreplay.export.output import Output, end_torn_line, growing_file, sole_use, whole_file
from fbreplay.export.run import Exporter
from fbreplay.export.script import ScriptWriter
from fbreplay.export.writer import Origin
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import ENDS, Segment
from fbreplay.records.charsets import codec_for_none
from fbreplay.state.formats_file import load_formats
from fbreplay.state.quarantine import DROPPED, read_entry
from fbreplay.temporary import temporary_files

AnyPath = str | os.PathLike[str]


@temporary_files()
def export_changes(
    paths: Iterable[AnyPath],
    formats: Login | AnyPath,
    output: BinaryIO | AnyPath,
    options: ExportOptions | None = None,
    *,
    warn: Warn = lambda _: None,
) -> ExportResult:
    """Write the committed changes in segments, directories of them, or quarantine entries.

    `formats` is a database, or a file from `fbreplay formats`. With `options.follow`, only an exception ends this.
    """
    options = options or ExportOptions()
    sources = [Path(path) for path in paths]
    entries = _entries(sources, options)
    codec = codec_for_none(options.charset_none)
    feed = Feed(sources, options, warn)
    opener = _opener(formats, codec)
    with ExitStack() as exits:
        if options.offsets:
            exits.enter_context(sole_use(options.offsets))
        offsets = _offsets(options)
        layouts = Layouts(opener, DdlHistory(codec, warn, offsets.steps, offsets.at), options)
        exits.callback(layouts.forget)
        _check_tables(layouts.formats, options, warn)
        sink, offsets = exits.enter_context(_output(output, offsets, options))
        writer = (ScriptWriter if options.format == "sql" else DebeziumWriter)(sink, layouts, options, codec)
        run = Exporter(writer, offsets, warn)
        try:
            run.save()  # from here on, the output file is known to be this export's
            for folder in entries:
                with _entry(folder) as origin:
                    run.entry(origin)
            if not entries:
                run.segments(feed)
            run.finish()
        except BaseException as error:
            run.fail(error)
            raise
    return run.result


def _opener(formats: Login | AnyPath, none_codec: str) -> Callable[[], AbstractContextManager[Formats]]:
    if isinstance(formats, Login):
        return partial(_catalog, formats, none_codec)
    saved = load_formats(Path(formats), none_codec)
    return lambda: nullcontext(saved)


@contextmanager
def _catalog(login: Login, none_codec: str) -> Iterator[Formats]:
    from fbreplay.engine.catalog import Catalog  # these load the driver, which a formats file does without
    from fbreplay.engine.connection import open_to_read

    with open_to_read(login) as database:
        yield Catalog(database, none_codec)


def _entries(paths: list[Path], options: ExportOptions) -> list[Path]:
    entries = [path for path in paths if (path / "entry.json").is_file()]
    if not paths:
        raise InputError("No segment was given.", "Name segment files, a directory of them, or a quarantine entry.")
    if entries and (len(entries) < len(paths) or options.follow or options.offsets):
        raise InputError(
            "A quarantine entry cannot be combined with segments, --follow or --offsets.", "Export it by itself."
        )
    return entries


@contextmanager
def _entry(folder: Path) -> Iterator[Origin]:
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
        yield Origin(journal, segments[0].guid, entry)


def _offsets(options: ExportOptions) -> Offsets:
    offsets = (Offsets.load(options.offsets) if options.offsets else None) or Offsets(options.format)
    if offsets.guid and (offsets.format != options.format or options.source_guid not in (None, offsets.guid)):
        message = f"{options.offsets} belongs to an export in another format, or from another primary."
        raise InputError(message, "Give each export its own offsets file.")
    return replace(offsets, format=options.format)


def _check_tables(formats: Formats, options: ExportOptions, warn: Warn) -> None:
    for name in (*options.tables, *options.use_formats):
        if not (formats.table(name) or formats.table(name.upper())):
            warn(f"The formats have no table {name}.")


@contextmanager
def _output(target: BinaryIO | AnyPath, offsets: Offsets, options: ExportOptions) -> Iterator[tuple[Output, Offsets]]:
    if not isinstance(target, str | os.PathLike):
        if options.offsets:
            end_torn_line(target)
        yield Output(target), replace(offsets, output=None)
        return
    path = Path(target).absolute()
    if options.offsets and path == options.offsets.absolute():
        raise InputError("--output and --offsets name the same file.", "Choose two names.")
    with growing_file(path, offsets.output) if options.offsets or options.follow else whole_file(path) as output:
        yield output, replace(offsets, output=(str(path), output.size))
