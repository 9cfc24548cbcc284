"""`fbreplay apply`"""

import re
from pathlib import Path
from typing import Annotated

from fbreplay.cli.common import Archive, DryRun, Json, PrimaryOptions, Rewound, Wait, Where, Yes, command, option
from fbreplay.cli.replaying import replay
from fbreplay.errors import InputError


@command
def apply(
    where: Where,
    primary_options: PrimaryOptions,
    dry_run: DryRun = False,
    on_copy: Annotated[bool, option("--on-copy", help="With --dry-run: rehearse on a scratch copy, DDL too.")] = False,
    skip: Annotated[
        list[int] | None, option("--skip", metavar="TXN", min=1, help="Leave this transaction out. Repeatable.")
    ] = None,
    reorder_fk: Annotated[bool, option("--reorder-fk", help="Hold children back until their parents are in.")] = False,
    fetch_parents: Annotated[bool, option("--fetch-parents", help="Copy missing parents from --primary.")] = False,
    match_all_columns: Annotated[
        bool, option("--match-all-columns", help="Find rows that have no key by all of their columns.")
    ] = False,
    run_sql: Annotated[Path | None, option("--run-sql", metavar="FILE", help="Run this SQL first, once.")] = None,
    archive: Archive = None,
    skip_op: Annotated[
        list[str] | None, option("--skip-op", metavar="SEGMENT:OFFSET", help="Leave one operation out. Repeatable.")
    ] = None,
    exclude_table: Annotated[
        list[str] | None, option("--exclude-table", metavar="NAME", help="Leave a table's changes out. Repeatable.")
    ] = None,
    exclude_sequence: Annotated[
        list[str] | None, option("--exclude-sequence", metavar="NAME", help="Leave a sequence's values out.")
    ] = None,
    map_sequence: Annotated[
        list[str] | None, option("--map-sequence", metavar="THEIRS=OURS", help="A sequence has another name here.")
    ] = None,
    until: Annotated[
        int | None, option("--until", metavar="SEGMENT", min=1, help="Stop after this one, where nothing is open.")
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
    wait: Wait = 30,
    batch_size: Annotated[
        int, option("--batch-size", metavar="N", min=1, show_default=True, help="Transactions in one commit.")
    ] = 2_500,
    rewound: Rewound = None,
) -> int:
    """Replay the backlog, then hand the replica back to the server."""
    from fbreplay.applier.options import ApplyOptions

    replica = where.replica()
    places = _pairs(skip_op, r"([0-9]{1,19}):([0-9]{1,10})", "--skip-op", "SEGMENT:OFFSET, such as 106:130040")
    options = ApplyOptions(
        dry_run=dry_run,
        on_copy=on_copy,
        skip=skip or (),
        skip_operations=[(int(segment), int(offset)) for segment, offset in places],
        exclude_tables=exclude_table or (),
        exclude_sequences=exclude_sequence or (),
        map_sequences=dict(_pairs(map_sequence, r"(.+?)=(.+)", "--map-sequence", "THEIRS=OURS, such as RDB$5=RDB$2")),
        reorder_fk=reorder_fk,
        fetch_parents=fetch_parents,
        match_all_columns=match_all_columns,
        run_sql=run_sql,
        until=until,
        primary=primary_options.login(replica),
        archive=archive,
        rewound=rewound,
        wait=wait,
        batch_size=batch_size,
    )
    return replay(replica, options, yes=yes, as_json=as_json)


def _pairs(values: list[str] | None, pattern: str, name: str, shape: str) -> list[tuple[str, str]]:
    pairs = []
    for value in values or ():
        found = re.fullmatch(pattern, value)
        if found is None:
            raise InputError(f"{name} cannot take {value}.", f"Write {shape}.")
        pairs.append((found[1], found[2]))
    return pairs
