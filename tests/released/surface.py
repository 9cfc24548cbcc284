"""What a program can rely on, listed as lines of text. A later release must give every line that an earlier one did.

This runs on a release's own code as well, so it uses only public names and the command line.
"""

import dataclasses
import inspect
import io
import json
import re
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress

import fbreplay
from shop import item, order, orphan, stick, strict_shop, tally

_WORD_MEMBERS = {"state", "cause", "outcome", "action", "kind", "status", "result", "op", "fate"}
"""Their values are words that a program compares."""


def library():
    """The public names, their members, and the name, place and default of each parameter."""
    lines = set()
    for name in fbreplay.__all__:
        found = getattr(fbreplay, name)
        lines.add(name)
        if not inspect.isclass(found):
            lines.update(_parameters(name, found))
            continue
        lines.update(f"{name} is a {base.__name__}" for base in found.__mro__[1:-1])
        lines.update(_parameters(name, found.__init__))
        if dataclasses.is_dataclass(found):
            lines.update(f"{name}.{field.name}" for field in dataclasses.fields(found))
        for member, value in inspect.getmembers(found):
            if not member.startswith("_") and not hasattr(Exception, member):
                lines.add(f"{name}.{member}")
            if not member.startswith("_") and inspect.isfunction(value):
                lines.update(_parameters(f"{name}.{member}", value))
    return lines


def _parameters(owner, function):
    required = []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"{owner}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{owner}({parameter.name}) is in place {place}"
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            default = json.dumps(parameter.default, default=lambda value: type(value).__name__)
            yield f"{owner}({parameter.name}) defaults to {default}"
    yield f"{owner} requires {', '.join(required) or 'nothing'}"


def options():
    """Each command and option that --help gives, and whether the option takes a value."""
    with ProcessPoolExecutor(1) as child:  # the program sets up its process's signals
        return child.submit(_options).result()


def _options(*command):
    sys.argv = ["fbreplay", *command, "--help"]
    with redirect_stdout(io.StringIO()) as screen, suppress(SystemExit):
        runpy.run_module("fbreplay", run_name="__main__")
    text = screen.getvalue()
    name = " ".join(["fbreplay", *command])
    lines = {name}
    for spellings, value in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S)?", text, re.M):
        lines.update(f"{name} {spelling}{' VALUE' if value else ''}" for spelling in re.split(", | / ", spellings))
    for subcommand in re.findall(r"^  (\w+)  ", text.partition("\nCommands:")[2], re.M):
        lines |= _options(*command, subcommand)
    return lines


def json_members(lab):
    """Take a replica through every command, and list the members of what each prints, with their types."""
    lines = set()
    for command, document in _tour(lab):
        lines.update(_members(f"{command}: ", document, None))
    return lines


def _members(path, value, name):
    if isinstance(value, dict):
        for member, inner in value.items():
            yield f"{path}.{member}"
            yield from _members(f"{path}.{member}", inner, member)
    elif isinstance(value, list):
        for inner in value:
            yield from _members(f"{path}[]", inner, name)
    elif value is not None:
        yield f"{path} is {type(value).__name__}"
        if name in _WORD_MEMBERS:
            yield f"{path} can be {value}"


def _tour(lab):
    strict_shop(lab, order(1, 11), order(2, 22), order(3, 33))
    number = orphan(lab, order(5, note="'a blob'"), "UPDATE ORDERS SET NUM = NEXT VALUE FOR TICKET WHERE ID = 1")
    lab.commit(item(5, 5), "DELETE FROM ORDERS WHERE ID = 3")
    lab.commit(tally(1))
    stick(lab)
    primary = "--primary", lab.primary_dsn

    yield "diagnose", lab.json("diagnose", *primary, expect=1)
    yield "diagnose", lab.json("diagnose", "--no-probe", expect=1)
    yield "apply", lab.json("apply", "--dry-run", expect=1)
    yield "apply", lab.json("apply", "--dry-run", "--fetch-parents", *primary)
    yield "error", lab.json("skip", number, expect=4)
    yield "skip", lab.json("skip", number, "--dry-run")
    yield "apply", lab.json("apply", "--skip", number, "--on-error", "quarantine", "--yes")
    lab.assert_resumed(equal=False)
    lab.wait_caught_up()
    yield "diagnose", lab.json("diagnose")

    yield "quarantine list", lab.json("quarantine", "list")
    yield "quarantine show", lab.json("quarantine", "show", 1)
    yield "verify", lab.json("verify", *primary, expect=1)
    yield "quarantine retry", lab.json("quarantine", "retry", "--all", "--fetch-parents", *primary, "--yes")
    lab.on_replica("UPDATE ORDERS SET NUM = 0 WHERE ID = 2")
    yield "verify", lab.json("verify", *primary, "--fix", "--yes")
    yield "quarantine drop", lab.json("quarantine", "drop", "--all", "--yes")
    yield "decisions", lab.json("decisions")

    lab.commit("CREATE TABLE LATE (N INTEGER)")
    lab.assert_resumed()
    yield from _reading_tour(lab)


def _reading_tour(lab):
    def lines(*words):
        return map(json.loads, lab.fbreplay(*words, where=False).stdout.splitlines())

    formats, events = lab.root / "formats.json", lab.root / "events.jsonl"
    yield "formats", lab.json("formats", "-d", lab.primary_dsn, "-o", formats, where=False)
    for event in lines("print", lab.archive, "--json", "-HB", "--formats", formats):
        yield f"print {event['kind']}", event
    yield "print --stats", lab.json("print", lab.archive, "--stats", where=False)
    export = "export", lab.archive, "--formats", formats
    for event in lines(*export, "--boundaries", "--ddl"):
        yield "export", event
    yield "export --output", lab.json(*export, "-o", events, where=False)
    yield "demo", lab.json("demo", lab.root / "demo", where=False)
