"""`fbreplay export`"""

import io
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, cast

import typer

from fbreplay.cli.common import Where, command, option
from fbreplay.cli.schema import need_login, warn
from fbreplay.cli.screen import print_json, safe
from fbreplay.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from fbreplay.export.options import ExportOptions, ExportResult


@command
def export(
    where: Where,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Segments, directories of them, or quarantine entries.")
    ],
    format: Annotated[
        str, option("--format", metavar="debezium|sql", help="JSON Lines [default], or for isql.")
    ] = "debezium",
    formats: Annotated[
        Path | None, option("--formats", metavar="FILE", help="Formats from `fbreplay formats`, in place of -d.")
    ] = None,
    output: Annotated[
        Path | None, option("--output", "-o", metavar="FILE", help="A new file [standard output].")
    ] = None,
    table: Annotated[list[str] | None, option("--table", metavar="NAME", help="Only its rows. Repeatable.")] = None,
    exclude_table: Annotated[
        list[str] | None, option("--exclude-table", metavar="NAME", help="Not its rows. Repeatable.")
    ] = None,
    operation: Annotated[
        list[str] | None, option("--operation", metavar="insert|update|delete", help="Only these. Repeatable.")
    ] = None,
    transaction: Annotated[
        list[int] | None, option("--transaction", metavar="TXN", help="Only this transaction. Repeatable.")
    ] = None,
    ddl: Annotated[bool | None, option("--ddl/--no-ddl", help="Include DDL [only in an unfiltered script].")] = None,
    boundaries: Annotated[bool, option("--boundaries", help="Events for each transaction's BEGIN and END.")] = False,
    net: Annotated[bool, option("--net", help="No events for keys that a transaction held only in passing.")] = False,
    times: Annotated[str, option("--times", metavar="iso|epoch", help="Dates and times in events [iso].")] = "iso",
    triggers: Annotated[str, option("--triggers", metavar="off|fire", help="While a script runs [off].")] = "off",
    follow: Annotated[bool, option("--follow", help="Wait for new segments.")] = False,
    gap_wait: Annotated[
        float, option("--gap-wait", metavar="SECONDS", min=0, help="With --follow: patience for a late segment [30].")
    ] = 30,
    offsets: Annotated[
        Path | None, option("--offsets", metavar="FILE", help="Keep the place here, and go on from it.")
    ] = None,
    on_error: Annotated[
        str, option("--on-error", metavar="stop|warn|skip", help="For a row that cannot be exported [stop].")
    ] = "stop",
    use_format: Annotated[
        list[str] | None,
        option("--use-format", metavar="TABLE=N|newest", help="For rows whose format cannot be told. Repeatable."),
    ] = None,
    max_blob: Annotated[int, option("--max-blob", metavar="MIB", min=0, help="The largest blob to write [64].")] = 64,
    charset: Annotated[
        str | None, option("--charset-none-fields", "-c", metavar="CHARSET", help="How to read NONE text [UTF8].")
    ] = None,
    as_json: Annotated[bool, option("--json", help="Errors as JSON too; with --output, a summary.")] = False,
) -> None:
    """Write committed changes, in commit order, as Debezium's events or as an SQL script."""
    from dataclasses import asdict

    from fbreplay.export.api import export_changes
    from fbreplay.export.options import ExportOptions

    if as_json and format == "sql" and not output:
        raise InputError("--json and a script cannot share standard output.", "Give --output FILE.")
    choices: dict[str, Any] = {"format": format, "times": times, "triggers": triggers, "on_error": on_error}
    choices["operations"] = [{"c": "insert", "u": "update", "d": "delete"}.get(kind, kind) for kind in operation or ()]
    options = ExportOptions(
        **choices,
        tables=table or (),
        exclude_tables=exclude_table or (),
        transactions=transaction or (),
        ddl=ddl,
        boundaries=boundaries,
        net=net,
        max_blob=max_blob,
        charset_none=charset,
        use_formats=dict(_pin(text) for text in use_format or () if text != "newest"),
        newest_format="newest" in (use_format or ()),
        follow=follow,
        gap_wait=gap_wait,
        offsets=offsets,
        source_guid=where.source_guid,
    )
    # Unbuffered, or a slow reader could hold up the exit after a signal.
    stream = (
        cast(BinaryIO, _Terminal()) if sys.stdout.isatty() else getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    )
    try:
        result = export_changes(paths, formats or need_login(where), output or stream, options, warn=warn)
    except BrokenPipeError:
        if not offsets:
            raise
        raise UnavailableError(
            "The reader has gone.", "Start both again: the export goes on from its offsets."
        ) from None
    _remark(result, options)
    if as_json and output:
        print_json({"file": str(output), **asdict(result)})


def _pin(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.+)=([0-9]{1,5})", text, re.S)
    if found is None:
        raise InputError(f"--use-format cannot take {text}.", "Write TABLE=NUMBER, such as ITEM=2, or newest.")
    return found[1], int(found[2])


def _remark(result: "ExportResult", options: "ExportOptions") -> None:
    if result.left_out:
        warn(f"Rows, statements or transactions left out: {result.left_out}.")
    if options.offsets:
        return
    if result.open:
        numbers = ", ".join(map(str, result.open[:10])) + ", ..." * (len(result.open) > 10)
        warn(f"Transactions that had not ended by the last segment are not exported: {numbers}.")
    if not result.transactions:
        warn("No committed change was found to export.")


class _Terminal(io.RawIOBase):
    """Names and DDL have no escapes in SQL, so a script can hold control codes."""

    def write(self, data: Any) -> int:
        sys.stdout.write(safe(bytes(data).decode().replace("\r\n", "\n").expandtabs(4)))
        sys.stdout.flush()
        return len(data)
