"""The `fbreplay export` command."""

import io
import re
import sys
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, BinaryIO, cast

import typer

from fbreplay.cli.common import JsonErrors, Where, command, option
from fbreplay.cli.help import Group
from fbreplay.cli.schema import need_login, warn
from fbreplay.cli.terminal import expanded, print_json, safe
from fbreplay.errors import InputError, UnavailableError
from fbreplay.export.addresses import URL_FORMS, kind_of, refuse_url
from fbreplay.export.api import export_changes
from fbreplay.export.options import ExportOptions, ExportResult
from fbreplay.journal.installation import usual_configs
from fbreplay.model.words import first_few
from fbreplay.system import system


@command
def export(
    where: Where,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Segments, directories of them, or quarantine entries.")
    ],
    format: Annotated[
        str,
        option(
            "--format", metavar="debezium|sql", help="Change events as JSON Lines, or a script for isql [debezium]."
        ),
    ] = "debezium",
    formats: Annotated[
        Path | None,
        option(
            "--formats", group=Group.DECODING, metavar="FILE", help="A file from `fbreplay formats`, in place of -d."
        ),
    ] = None,
    output: Annotated[
        Path | None, option("--output", "-o", metavar="FILE", help="The file to write [standard output].")
    ] = None,
    to: Annotated[
        str | None, option("--to", group=Group.TARGETS, metavar="URL", help=f"Send the changes to {URL_FORMS}.")
    ] = None,
    kafka_config: Annotated[
        Path | None,
        option(
            "--kafka-config",
            group=Group.TARGETS,
            metavar="FILE",
            help="Settings for librdkafka, such as those of TLS and SASL, as lines of name=value.",
        ),
    ] = None,
    heartbeat: Annotated[
        float,
        option(
            "--heartbeat",
            group=Group.TARGETS,
            metavar="SECONDS",
            min=0,
            help="With --follow: how often Kafka gets a heartbeat while nothing changes; 0 is never [10].",
        ),
    ] = 10,
    every_change: Annotated[
        bool, option("--every-change", group=Group.TARGETS, help="Switch off --net, which is on for Kafka.")
    ] = False,
    resnapshot: Annotated[
        list[str] | None,
        option(
            "--resnapshot",
            group=Group.TARGETS,
            metavar="TABLE",
            help="Replace this table in PostgreSQL by a new copy, or drop it if the primary has. Repeatable.",
        ),
    ] = None,
    snapshot: Annotated[
        bool,
        option(
            "--snapshot",
            group=Group.CONTENT,
            help="Begin with the rows that the primary in -d has now, unless the output has its position already.",
        ),
    ] = False,
    schemas: Annotated[
        bool | None,
        option(
            "--schemas/--no-schemas",
            group=Group.CONTENT,
            help="Write events as {schema, payload}, which Debezium's own classes need. For keys and "
            "tombstones, add --keys [on for Kafka].",
        ),
    ] = None,
    keys: Annotated[
        bool,
        option(
            "--keys",
            group=Group.CONTENT,
            help="Write each line as {topic, key, value}, with a tombstone after a delete, as Kafka gets them.",
        ),
    ] = False,
    decimals: Annotated[
        str,
        option(
            "--decimals",
            group=Group.CONTENT,
            metavar="precise|string",
            help="How events with schemas write exact decimal numbers [precise].",
        ),
    ] = "precise",
    rules: Annotated[
        Path | None,
        option(
            "--rules",
            group=Group.FILTERS,
            metavar="FILE",
            help="A TOML file that renames tables and columns, drops or masks columns, and keeps only some rows.",
        ),
    ] = None,
    table: Annotated[
        list[str] | None,
        option("--table", group=Group.FILTERS, metavar="NAME", help="Only this table's rows. Repeatable."),
    ] = None,
    exclude_table: Annotated[
        list[str] | None,
        option("--exclude-table", group=Group.FILTERS, metavar="NAME", help="Leave this table's rows out. Repeatable."),
    ] = None,
    operation: Annotated[
        list[str] | None,
        option(
            "--operation",
            group=Group.FILTERS,
            metavar="insert|update|delete",
            help="Only this kind of change. Repeatable.",
        ),
    ] = None,
    transaction: Annotated[
        list[int] | None,
        option("--transaction", group=Group.FILTERS, metavar="TXN", help="Only this transaction. Repeatable."),
    ] = None,
    ddl: Annotated[
        bool | None, option("--ddl/--no-ddl", group=Group.CONTENT, help="Include DDL [only in an unfiltered script].")
    ] = None,
    boundaries: Annotated[
        bool, option("--boundaries", group=Group.CONTENT, help="Add events for each transaction's BEGIN and END.")
    ] = False,
    net: Annotated[
        bool,
        option(
            "--net",
            group=Group.CONTENT,
            help="Write only the final result for a row whose key a transaction used for a short time.",
        ),
    ] = False,
    times: Annotated[
        str, option("--times", group=Group.CONTENT, metavar="iso|epoch", help="How events write dates and times [iso].")
    ] = "iso",
    triggers: Annotated[
        str,
        option(
            "--triggers",
            group=Group.CONTENT,
            metavar="off|fire",
            help="Whether the target's triggers fire while a script runs [off].",
        ),
    ] = "off",
    follow: Annotated[bool, option("--follow", group=Group.FOLLOWING, help="Wait for new segments.")] = False,
    gap_wait: Annotated[
        float,
        option(
            "--gap-wait",
            group=Group.FOLLOWING,
            metavar="SECONDS",
            min=0,
            help="With --follow: how long to wait for a missing segment [30].",
        ),
    ] = 30,
    offsets: Annotated[
        Path | None,
        option(
            "--offsets",
            group=Group.FOLLOWING,
            metavar="FILE",
            help="Save the position in this file, and resume from it.",
        ),
    ] = None,
    on_error: Annotated[
        str, option("--on-error", metavar="stop|warn|skip", help="What to do at a row that cannot be exported [stop].")
    ] = "stop",
    use_format: Annotated[
        list[str] | None,
        option(
            "--use-format",
            group=Group.DECODING,
            metavar="TABLE=N|newest",
            help="The format to use where a row fits several. Repeatable.",
        ),
    ] = None,
    reconnected: Annotated[
        list[str] | None,
        option(
            "--reconnected",
            group=Group.DECODING,
            metavar="TABLE=N",
            help="Confirm that the applications reconnected after each ALTER TABLE up to format N. Repeatable.",
        ),
    ] = None,
    max_blob: Annotated[
        int, option("--max-blob", group=Group.CONTENT, metavar="MIB", min=0, help="The largest blob to write [64].")
    ] = 64,
    charset: Annotated[
        str | None,
        option(
            "--charset-none-fields", "-c", group=Group.DECODING, metavar="CHARSET", help="How to read NONE text [UTF8]."
        ),
    ] = None,
    as_json: JsonErrors = False,
) -> None:
    """Write committed changes, in commit order, as Debezium's events or an SQL script, or to Kafka or PostgreSQL."""
    if to is not None and (output or not kind_of(to)):
        problem = "--to and --output cannot be combined" if output else "--to does not name a known kind of target"
        raise InputError(f"{problem}.", f"Give --to {URL_FORMS}. Or give --output FILE.")
    names = chain([where.database or ""], *(each or () for each in (table, exclude_table, use_format, reconnected)))
    for given in (format, formats, rules, offsets, kafka_config, where.config, output, *filter(kind_of, names)):
        refuse_url(given, "the value of another option than --to")
    if as_json and format == "sql" and not (output or to):
        raise InputError("--json and a script cannot share standard output.", "Give --output FILE.")
    choices: dict[str, Any] = {
        "format": format,
        "times": times,
        "decimals": decimals,
        "triggers": triggers,
        "on_error": on_error,
    }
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
        use_formats=dict(
            _numbered("--use-format", text, ", or newest") for text in use_format or () if text != "newest"
        ),
        reconnected=dict(_numbered("--reconnected", text) for text in reconnected or ()),
        newest_format="newest" in (use_format or ()),
        follow=follow,
        gap_wait=gap_wait,
        offsets=offsets,
        source_guid=where.source_guid,
        schemas=schemas,
        keys=keys,
        every_change=every_change,
        snapshot=snapshot,
        resnapshot=resnapshot or (),
        rules=rules,
        kafka_config=kafka_config,
        heartbeat=heartbeat,
    )
    # Unbuffered, or a slow reader could hold up the exit after a signal.
    unbuffered = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    stream = cast(BinaryIO, _Terminal()) if system.is_terminal(sys.stdout) else unbuffered
    config = where.config or next(iter(usual_configs()), None)
    if where.config and where.database and (snapshot or resnapshot or to):
        where = replace(where, source_dir=where.source_dir or paths[0])  # -d may be a primary, which no feed names
    source = formats or need_login(where)
    try:
        result = export_changes(expanded(paths), source, to or output or stream, options, warn=warn, config=config)
    except OSError as error:
        if not (offsets and system.is_closed_pipe(error)):
            raise
        raise UnavailableError(
            "The program that reads the export has closed the pipe.",
            "Start that program and the export again. The export continues from the position in its offsets file.",
        ) from None
    _remark(result, resumes=bool(offsets) or kind_of(to or "") == "postgresql")
    if as_json and (output or to):
        print_json({"file": output and str(output), **asdict(result)})
    elif to:
        print(f"Rows sent: {result.rows:,}. Transactions sent: {result.transactions:,}.")


def _numbered(flag: str, text: str, other_forms: str = "") -> tuple[str, int]:
    found = re.fullmatch(r"(.+)=([0-9]{1,5})", text, re.S)
    if found is None:
        raise InputError(f"{flag} cannot take {text}.", f"Write TABLE=NUMBER, such as ITEM=2{other_forms}.")
    return found[1], int(found[2])


def _remark(result: ExportResult, *, resumes: bool) -> None:
    if result.left_out:
        warn(f"Rows, statements or transactions left out: {result.left_out}.")
    if resumes:
        return
    if result.open:
        numbers = first_few(result.open, 10)
        warn(f"Transactions that had not ended by the last segment are not exported: {numbers}.")
    if not (result.transactions or result.rows):
        warn("No committed change was found to export.")


class _Terminal(io.RawIOBase):
    """Standard output on a terminal, with control codes escaped. A script can hold them in names and DDL."""

    def write(self, data: Any) -> int:
        sys.stdout.write(safe(bytes(data).decode().replace("\r\n", "\n").expandtabs(4)))
        sys.stdout.flush()
        return len(data)
