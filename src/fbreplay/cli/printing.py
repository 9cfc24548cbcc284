"""The `fbreplay print` command."""

import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from fbreplay.cli.common import JsonLines, Version, Where, command, option
from fbreplay.cli.help import Group
from fbreplay.cli.outcome import write_lines
from fbreplay.cli.schema import open_schema, warn
from fbreplay.cli.terminal import expanded
from fbreplay.errors import InputError
from fbreplay.printing import events, lines
from fbreplay.printing.rows import RowReader
from fbreplay.printing.selection import Selection, find_segments, transaction_at
from fbreplay.printing.stats import Statistics
from fbreplay.records.charsets import codec_for_none
from fbreplay.system import system

_COLOURS = {"insert": "green", "update": "yellow", "delete": "red", "sql": "magenta", "commit": "cyan"}
_COLOURS |= {"rollback": "red", "undo": "red", "cleanup": "red", "changed": "bright_yellow"}


@command
def print_segments(
    where: Where,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="FILE...", help="Segments, or directories.")] = None,
    input_file: Annotated[
        list[Path] | None, option("--input-file", "-i", metavar="FILE", help="Another way to give a FILE.")
    ] = None,
    header: Annotated[
        bool, option("--print-header", "-H", group=Group.CONTENT, help="Show each segment's header.")
    ] = False,
    blobs: Annotated[
        bool, option("--print-blobs", "-B", group=Group.CONTENT, help="Show blobs, in hexadecimal.")
    ] = False,
    records: Annotated[
        bool, option("--dump-records", "-R", group=Group.CONTENT, help="Show rows; needs -d or --formats.")
    ] = False,
    layouts: Annotated[
        bool, option("--print-format", "-F", group=Group.CONTENT, help="With -R: show each row's format.")
    ] = False,
    charset: Annotated[
        str | None,
        option(
            "--charset-none-fields", "-c", group=Group.DECODING, metavar="CHARSET", help="How to read NONE text [UTF8]."
        ),
    ] = None,
    formats: Annotated[
        Path | None,
        option(
            "--formats", group=Group.DECODING, metavar="FILE", help="A file from `fbreplay formats`, in place of -d."
        ),
    ] = None,
    transaction: Annotated[
        list[int] | None,
        option("--transaction", group=Group.FILTERS, metavar="TXN", help="Only this transaction. Repeatable."),
    ] = None,
    table: Annotated[
        list[str] | None,
        option("--table", group=Group.FILTERS, metavar="NAME", help="Only this table's rows. Repeatable."),
    ] = None,
    at: Annotated[
        str | None,
        option(
            "--at",
            group=Group.FILTERS,
            metavar="SEGMENT:OFFSET",
            help="Only the whole transaction around this position.",
        ),
    ] = None,
    stats: Annotated[
        bool, option("--stats", group=Group.CONTENT, help="Count by table and by transaction, instead of listing.")
    ] = False,
    as_json: JsonLines = False,
    version: Version = False,
) -> None:
    """Show segments, with the options and lines of fb_repl_print."""

    if not (paths or input_file):
        raise InputError("No segment was given.", "Name segment files, or a directory of them.")
    segments = find_segments(expanded([*(paths or ()), *(input_file or ())]))
    none_codec = codec_for_none(charset)
    numbers = {*(transaction or ()), *([transaction_at(segments, *_position(at))] if at else ())}
    selection = Selection(numbers, table or ())
    if stats:
        counts = Statistics()
        try:
            for segment in segments:
                for shown in Selection(numbers).read(segment):
                    counts.add(shown, selection)
        finally:  # at damage, the counts so far and then the error
            write_lines([json.dumps(counts.to_json())] if as_json else counts.lines())
        return
    with ExitStack() as exits:
        decode = records or layouts or (as_json and (formats or where.database))
        rows = RowReader(exits.enter_context(open_schema(where, formats, none_codec)), warn) if decode else None
        paint = _painter()
        writer = events.EventWriter(blobs, rows) if as_json else lines.LineWriter(blobs, rows, layouts, paint)
        titles = len(segments) > 1 and not (header or as_json)
        matched = None
        for segment in segments:
            if header:
                write_lines((events.header_event if as_json else lines.header_lines)(segment))
            for shown in selection.read(segment):
                if titles and shown.journal is not matched:  # a blob that was held back can lie in an earlier segment
                    write_lines(lines.title_lines(*shown.journal.segments.values()))
                matched = shown.journal
                for batch in writer.lines(shown):
                    write_lines(batch)
        if matched is None and (numbers or table):
            warn("Nothing in these segments matches. --stats lists their tables and largest transactions.")


def _position(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,19}):([0-9]{1,10})", text)
    if found is None:
        raise InputError(f"--at cannot take {text}.", "Write SEGMENT:OFFSET, such as 106:130012.")
    return int(found[1]), int(found[2])


def _painter() -> lines.Paint | None:
    """A terminal with no colour still gets its changed fields marked. A pipe gets plain lines."""
    if not system.is_terminal(sys.stdout):
        return None
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return lambda line, _: line
    return _paint


def _paint(line: str, role: str) -> str:
    colour = _COLOURS.get(role)
    return typer.style(
        line, fg=colour, bold=role in ("block", "changed") or None, dim=role in ("save", "release") or None
    )
