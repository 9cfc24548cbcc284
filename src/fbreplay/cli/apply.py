"""`fbreplay apply`"""

from typing import Annotated

from fbreplay.cli.common import DryRun, Json, Rewound, Wait, Where, Yes, command, option
from fbreplay.cli.replaying import replay


@command
def apply(
    where: Where,
    dry_run: DryRun = False,
    skip: Annotated[
        list[int] | None, option("--skip", metavar="TXN", min=1, help="Leave this transaction out. Repeatable.")
    ] = None,
    reorder_fk: Annotated[bool, option("--reorder-fk", help="Hold children back until their parents are in.")] = False,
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

    options = ApplyOptions(
        dry_run=dry_run, skip=skip or (), reorder_fk=reorder_fk, rewound=rewound, wait=wait, batch_size=batch_size
    )
    return replay(where.replica(), options, yes=yes, as_json=as_json)
