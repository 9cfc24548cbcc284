"""From what the caller names as the output to its sink, and the options that each kind of output takes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import requires
from pathlib import Path
from typing import BinaryIO

from fbreplay.errors import InputError, UnavailableError
from fbreplay.export.addresses import kind_of, refuse_url
from fbreplay.export.kafka_settings import read_kafka_settings
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions, Warn
from fbreplay.export.output import Output, end_torn_line, growing_file, sole_use, whole_file
from fbreplay.export.rules import Rules
from fbreplay.export.sinks.events import Names
from fbreplay.export.sinks.handler import Handler, HandlerSink
from fbreplay.export.sinks.lines import LinesSink
from fbreplay.export.sinks.script import ScriptSink
from fbreplay.export.sinks.sink import Sink
from fbreplay.system import system

Destination = BinaryIO | str | os.PathLike[str] | Handler
_EVENT_OPTIONS = {"--schemas", "--keys", "--decimals", "--times", "--boundaries", "--ddl"}
_JOURNAL_OPTIONS = {"--offsets", "--operation", "--transaction"}
_ROW_OPTIONS = {"--snapshot", "--rules"}
_OUTPUTS = {
    "debezium": ("a file or a pipe", _EVENT_OPTIONS | _JOURNAL_OPTIONS | _ROW_OPTIONS | {"--every-change"}),
    "sql": ("--format sql", _JOURNAL_OPTIONS | {"--format sql", "--boundaries", "--ddl"}),
    "kafka": (
        "Kafka",
        _EVENT_OPTIONS | _JOURNAL_OPTIONS | _ROW_OPTIONS | {"--every-change", "--kafka-config", "--heartbeat"},
    ),
    "postgresql": ("PostgreSQL", _ROW_OPTIONS | {"--resnapshot"}),
    "handler": ("a handler", _JOURNAL_OPTIONS | _ROW_OPTIONS | {"--every-change", "--boundaries", "--ddl"}),
}
"""For each kind of output: what a message calls it, and those options that it takes of the ones that not all take."""
_CLIENTS = {"kafka": "confluent_kafka", "postgresql": "psycopg"}


@dataclass(frozen=True, slots=True)
class Setting:
    """What a sink may need to know of the export."""

    options: ExportOptions
    rules: Rules
    none_codec: str
    dialect: int
    database: str | None
    warn: Warn


def options_for(destination: Destination, options: ExportOptions) -> ExportOptions:
    """Refuse an option that this output would ignore, and fill in those that it implies."""
    kind = _kind(destination, options)
    name, takes = _OUTPUTS[kind]
    given = {
        "--format sql": options.format == "sql",
        "--schemas": options.schemas,
        "--keys": options.keys,
        "--decimals": options.decimals != "precise",
        "--times": options.times != "iso",
        "--boundaries": options.boundaries,
        "--ddl": options.ddl,
        "--every-change": options.every_change,
        "--offsets": options.offsets,
        "--operation": options.operations,
        "--transaction": options.transactions,
        "--snapshot": options.snapshot,
        "--resnapshot": options.resnapshot,
        "--rules": options.rules,
        "--kafka-config": options.kafka_config,
        "--heartbeat": options.heartbeat != ExportOptions().heartbeat,
    }
    for option in (option for option, value in given.items() if value and option not in takes):
        raise InputError(f"{option} cannot be used with {name}.", "Leave it out.")
    if kind in _CLIENTS:
        _need_client(kind, name)
    if kind == "kafka":
        return replace(options, keys=True, schemas=options.schemas is not False, net=not options.every_change)
    return replace(options, net=True) if kind == "postgresql" else options


@contextmanager
def open_sink(destination: Destination, setting: Setting) -> Iterator[tuple[Sink, Offsets]]:
    """The sink, and the position from which it goes on."""
    options = setting.options
    kind = _kind(destination, options)
    with ExitStack() as exits:
        if kind == "postgresql":
            from fbreplay.export.sinks.postgresql import open_postgresql

            target = exits.enter_context(open_postgresql(str(destination), options, setting.rules))
            yield target, _checked(target.offsets, options, "This PostgreSQL schema", "schema")
            return
        if options.offsets:
            exits.enter_context(sole_use(options.offsets))
        offsets = _saved_offsets(options)
        if kind == "kafka":
            from fbreplay.export.sinks.kafka import open_kafka

            kafka = read_kafka_settings(str(destination), options.kafka_config)
            if not options.offsets:
                setting.warn("With no --offsets, the next run sends everything to Kafka again.")
            sink = open_kafka(kafka, options, setting.database, setting.none_codec, setting.warn)
            yield exits.enter_context(sink), replace(offsets, output=None)
        elif callable(destination):
            yield HandlerSink(destination, options, setting.none_codec), replace(offsets, output=None)
        else:
            output = exits.enter_context(_output(destination, offsets, options))
            if kind == "sql":
                yield ScriptSink(output, options, setting.dialect, setting.none_codec), offsets
            else:
                yield LinesSink(output, options, Names("fbreplay", setting.database), setting.none_codec), offsets


def _kind(destination: Destination, options: ExportOptions) -> str:
    if isinstance(destination, str) and (kind := kind_of(destination)):
        return kind
    if isinstance(destination, str | os.PathLike):
        refuse_url(os.fspath(destination), "the output file")
    return "handler" if callable(destination) else options.format


def _need_client(extra: str, name: str) -> None:
    try:
        import_module(_CLIENTS[extra])
    except ImportError:
        message = f"Exporting to {name} needs fbreplay's optional extra `{extra}`, which is not installed."
        if getattr(sys, "frozen", False):
            hint = f'The single executable lacks it. In a clone of fbreplay, run: pip install ".[{extra}]"'
            raise UnavailableError(message, hint) from None
        needed = [line.partition(";")[0].strip() for line in requires("fbreplay") or () if _is_only_for(extra, line)]
        command = system.command_line([sys.executable, "-m", "pip", "install", *needed])
        raise UnavailableError(message, f"Install it with: {command}") from None


def _is_only_for(extra: str, requirement: str) -> bool:
    return requirement.replace('"', "'").endswith(f"extra == '{extra}'")


def _saved_offsets(options: ExportOptions) -> Offsets:
    offsets = (Offsets.load(options.offsets) if options.offsets else None) or Offsets(options.format)
    if offsets.guid and offsets.format != options.format:
        message = f"{options.offsets} belongs to an export in another format."
        raise InputError(message, "Give each export its own offsets file.")
    return _checked(replace(offsets, format=options.format), options, str(options.offsets), "offsets file")


def _checked(offsets: Offsets, options: ExportOptions, holder: str, kind: str) -> Offsets:
    if offsets.guid and options.source_guid not in (None, offsets.guid):
        raise InputError(f"{holder} belongs to an export from another primary.", f"Give each export its own {kind}.")
    return offsets


@contextmanager
def _output(target: BinaryIO | str | os.PathLike[str], offsets: Offsets, options: ExportOptions) -> Iterator[Output]:
    if not isinstance(target, str | os.PathLike):
        if options.offsets:
            end_torn_line(target)
        yield Output(target)
        return
    path = Path(target).absolute()
    if options.offsets and path == options.offsets.absolute():
        raise InputError("--output and --offsets name the same file.", "Choose two names.")
    with growing_file(path, offsets.output) if options.offsets or options.follow else whole_file(path) as output:
        yield output
