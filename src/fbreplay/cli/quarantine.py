"""`fbreplay quarantine`"""

import typer

from fbreplay.cli.common import Json, Where, command
from fbreplay.cli.screen import Screen, print_json

app = typer.Typer(help="What was left out of the replica.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
@command
def list_entries(where: Where, as_json: Json = False) -> None:
    """List the entries."""
    from fbreplay.state.quarantine import Quarantine

    quarantine = Quarantine(where.state_directory())
    entries = quarantine.entries()
    if as_json:
        print_json({"entries": [entry.to_json() for entry in entries]})
    elif entries:
        rows = ((e.id, e.time, e.transaction, e.kind, e.operations, ", ".join(e.tables)) for e in entries)
        Screen().table(("ID", "Time", "Txn", "Kind", "Changes", "Tables"), rows)
    else:
        Screen().line(f"{quarantine.path} is empty.")
