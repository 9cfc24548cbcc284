"""The `fbreplay apply` command."""

from typing import Annotated

from fbreplay.cli import remedies
from fbreplay.cli.common import Archive, DryRun, Json, PrimaryOptions, Rewound, Wait, Where, Yes, command, option
from fbreplay.cli.help import Group
from fbreplay.cli.replaying import replay
from fbreplay.steps.options import ApplyOptions


@command
def apply(
    where: Where,
    primary_options: PrimaryOptions,
    dry_run: DryRun = False,
    on_copy: Annotated[
        bool, option("--on-copy", help="With --dry-run: run on a scratch copy of the replica, DDL included.")
    ] = False,
    skip: Annotated[
        list[int] | None,
        option("--skip", group=Group.LOSSY, metavar="TXN", min=1, help="Leave this transaction out. Repeatable."),
    ] = None,
    reorder_fk: remedies.ReorderFk = False,
    fetch_parents: remedies.FetchParents = False,
    match_all_columns: remedies.MatchAllColumns = False,
    delete_own_rows: Annotated[
        bool,
        option(
            "--delete-own-rows",
            group=Group.LOSSLESS,
            help="Delete each row in the way of a unique key, if --primary proves that only the replica has it.",
        ),
    ] = False,
    delete_all_own_rows: Annotated[
        list[str] | None,
        option(
            "--delete-all-own-rows",
            group=Group.LOSSLESS,
            metavar="TABLE",
            help="First delete every row of this table that only the replica has, by --primary. Repeatable.",
        ),
    ] = None,
    delete_in_the_way: Annotated[
        list[str] | None,
        option(
            "--delete-in-the-way",
            group=Group.LOSSY,
            metavar="TABLE",
            help="Delete each row of this table that is in the way of a unique key, with no proof. Repeatable.",
        ),
    ] = None,
    run_sql: remedies.RunSql = None,
    archive: Archive = None,
    skip_op: remedies.SkipOp = None,
    exclude_table: remedies.ExcludeTable = None,
    exclude_sequence: Annotated[
        list[str] | None,
        option(
            "--exclude-sequence", group=Group.LOSSY, metavar="NAME", help="Leave a sequence's values out. Repeatable."
        ),
    ] = None,
    map_sequence: Annotated[
        list[str] | None,
        option(
            "--map-sequence",
            group=Group.LOSSLESS,
            metavar="THEIRS=OURS",
            help="Give the values of the primary's sequence THEIRS to the replica's OURS. Repeatable.",
        ),
    ] = None,
    until: Annotated[
        int | None,
        option(
            "--until",
            group=Group.LIMITS,
            metavar="SEGMENT",
            min=1,
            help="Stop after this segment, as soon as no transaction is open.",
        ),
    ] = None,
    on_error: Annotated[
        str,
        option(
            "--on-error",
            group=Group.LOSSY,
            metavar="stop|quarantine",
            help="What to do when a transaction fails because of its data: stop, or quarantine it and continue [stop].",
        ),
    ] = "stop",
    max_errors: Annotated[
        int,
        option(
            "--max-errors",
            group=Group.LOSSY,
            metavar="N",
            min=0,
            show_default=True,
            help="Stop after quarantining N failing transactions.",
        ),
    ] = 100,
    on_conflict: Annotated[
        list[str] | None,
        option(
            "--on-conflict",
            group=Group.LOSSY,
            metavar="[TABLE=]POLICY",
            help="Compare each row with the replica's first. If they conflict: overwrite, discard, "
            "maximum:COLUMN, minimum:COLUMN, quarantine or stop. "
            "Repeatable.",
        ),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
    wait: Wait = 30,
    batch_size: Annotated[
        int,
        option(
            "--batch-size",
            group=Group.LIMITS,
            metavar="N",
            min=1,
            show_default=True,
            help="How many of the primary's transactions share one commit.",
        ),
    ] = 2_500,
    rewound: Rewound = None,
) -> int:
    """Replay the backlog, then hand the replica back to the server."""

    replica = where.replica()
    mapped = remedies.pairs(map_sequence, r"(.+?)=(.+)", "--map-sequence", "THEIRS=OURS, such as RDB$5=RDB$2")
    options = ApplyOptions(
        dry_run=dry_run,
        on_copy=on_copy,
        skip=skip or (),
        skip_operations=remedies.places(skip_op),
        exclude_tables=exclude_table or (),
        exclude_sequences=exclude_sequence or (),
        map_sequences=dict(mapped),
        reorder_fk=reorder_fk,
        fetch_parents=fetch_parents,
        match_all_columns=match_all_columns,
        delete_own_rows=delete_own_rows,
        delete_all_own_rows=delete_all_own_rows or (),
        delete_in_the_way=delete_in_the_way or (),
        run_sql=run_sql,
        until=until,
        on_error=on_error,
        max_errors=max_errors,
        on_conflict=on_conflict or (),
        primary=primary_options.login(replica),
        archive=archive or replica.settings.archive,
        rewound=rewound,
        wait=wait,
        batch_size=batch_size,
    )
    return replay(replica, options, yes=yes, as_json=as_json)
