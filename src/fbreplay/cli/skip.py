"""The `fbreplay skip` command."""

from typing import Annotated

import typer

from fbreplay.cli.common import DryRun, Json, Rewound, Wait, Where, Yes, command
from fbreplay.cli.replaying import replay
from fbreplay.steps.options import ApplyOptions


@command
def skip(
    where: Where,
    transactions: Annotated[
        list[int], typer.Argument(metavar="TXN...", min=1, help="The transaction numbers that `diagnose` gives.")
    ],
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    wait: Wait = 30,
    rewound: Rewound = None,
) -> int:
    """Replay just far enough to get past these transactions, leaving them out. The quarantine keeps them."""

    options = ApplyOptions(dry_run=dry_run, skip=transactions, only_past_skips=True, rewound=rewound, wait=wait)
    return replay(where.replica(), options, yes=yes, as_json=as_json)
