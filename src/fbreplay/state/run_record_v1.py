"""Brings a run record of version 1 up to version 2. Version 1 has a command's words where version 2 has a plan."""

from collections import defaultdict
from itertools import takewhile
from typing import Any

_FLAGS = ("--all", "--fix", "--reorder-fk", "--match-all-columns", "--fetch-parents", "--rewound", "--not-rewound")

_Options = dict[str, list[str]]


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Raises KeyError, TypeError or ValueError if the words are not those that version 1 has."""
    words = list(content["arguments"])
    command = list(takewhile(lambda word: not word.startswith("--"), words))
    options = _options(words[len(command) :])
    if command[:1] == ["skip"]:
        options["--skip"] = command[1:]
    primary = None
    if options["--primary"]:
        (dsn,) = options["--primary"]
        (username,) = options["--primary-username"]
        primary = {"dsn": dsn, "username": username}
    rewound = None
    if options["--rewound"] or options["--not-rewound"]:
        rewound = bool(options["--rewound"])
    plan = {
        "work": _work(command, options),
        "steps": _steps(options),
        "primary": primary,
        "max_errors": int(_last(options["--max-errors"]) or 100),
        "rewound": rewound,
    }
    return {**content, "plan": plan}


def _options(words: list[str]) -> _Options:
    options: _Options = defaultdict(list)
    rest = iter(words)
    for name in rest:
        options[name].append(name if name in _FLAGS else next(rest, ""))
    return options


def _last(values: list[str]) -> str | None:
    return values[-1] if values else None


def _work(command: list[str], options: _Options) -> dict[str, Any]:
    """A retry's --archive belongs to its work, so this takes it out of the options."""
    match command:
        case ["quarantine", "retry", *ids]:
            chosen = None if options["--all"] else [int(id) for id in ids]
            return {"kind": "entries", "ids": chosen, "archive": _last(options.pop("--archive", []))}
        case ["verify"]:
            return {"kind": "differences", "tables": options["--table"]}
        case ["apply"] | ["skip", *_]:
            until = _last(options["--until"])
            return {"kind": "backlog", "until": until and int(until), "only_past_skips": command[0] == "skip"}
    raise ValueError(f"{command} is no command")


def _steps(options: _Options) -> list[dict[str, Any]]:
    every: dict[str, dict[str, Any]] = {
        "--skip": {"kind": "skip", "numbers": [int(number) for number in options["--skip"]]},
        "--skip-op": {
            "kind": "skip_operations",
            "places": [[int(part) for part in place.split(":")] for place in options["--skip-op"]],
        },
        "--exclude-table": {"kind": "exclude_tables", "names": options["--exclude-table"]},
        "--exclude-sequence": {"kind": "exclude_sequences", "names": options["--exclude-sequence"]},
        "--map-sequence": {
            "kind": "map_sequences",
            "pairs": [each.split("=", 1) for each in options["--map-sequence"]],
        },
        "--reorder-fk": {"kind": "reorder_fk"},
        "--match-all-columns": {"kind": "match_all_columns"},
        "--fetch-parents": {"kind": "fetch_parents"},
        "--run-sql": {"kind": "run_sql", "path": _last(options["--run-sql"])},
        "--archive": {"kind": "supply_segments", "folder": _last(options["--archive"])},
        "--on-conflict": {"kind": "resolve_conflicts", "rules": options["--on-conflict"]},
        "--on-error": {"kind": "quarantine_failures"},
    }
    return [step for option, step in every.items() if options[option]]
