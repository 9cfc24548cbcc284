"""The `fbreplay demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from fbreplay.cli.common import Json, command
from fbreplay.cli.diagnose import show_diagnosis
from fbreplay.cli.replaying import show_result
from fbreplay.cli.screen import Screen
from fbreplay.cli.terminal import print_json, shell_line
from fbreplay.demo.folder import build, default_folder, same_rows
from fbreplay.demo.sites import sites
from fbreplay.diagnosis.diagnose import diagnose
from fbreplay.host import find_replica
from fbreplay.repair.api import apply
from fbreplay.steps.options import ApplyOptions


@command
def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A new folder [fbreplay-demo].")] = None,
    as_json: Json = False,
) -> int:
    """Make a real stuck replica on the embedded engine, then diagnose, rehearse and repair it. Needs no server."""

    folder = (folder or default_folder()).absolute()
    screen = Screen(stderr=as_json)
    mended, stuck = sites(folder)
    build(folder)
    screen.line("A shop's primary writes an order's items before the order, and only its replica has the foreign key.")
    replica = find_replica(config=mended.config, embedded=True)

    def heading(*words: str) -> None:
        screen.line()
        screen.line("$ " + shell_line(["fbreplay", *words]), "bold cyan")

    heading("diagnose")
    show_diagnosis(screen, before := diagnose(replica))
    results = []
    for options in (ApplyOptions(reorder_fk=True, dry_run=True), ApplyOptions(reorder_fk=True)):
        heading(*options.arguments())
        results.append(apply(replica, options))
        show_result(screen, results[-1])
    heading("diagnose")
    show_diagnosis(screen, after := diagnose(replica))
    equal = same_rows(folder, mended)
    screen.line()
    screen.line(f"The replica's rows {'now equal' if equal else 'DIFFER from'} the primary's.", "bold")
    screen.line(f"{stuck.path} is the same replica, still stuck. Try on it:")
    tries = [["diagnose"], ["repair", "--dry-run"], ["skip", str(before.transaction)], ["quarantine", "list"]]
    tries += [["repair"], ["decisions"]]
    commands = [["fbreplay", *words, "--config", str(stuck.config), "--embedded"] for words in tries]
    for words in commands:
        screen.command(words, indent=2)
    if as_json:
        steps = {"diagnosis": before, "dry_run": results[0], "repair": results[1], "after": after}
        documents = {name: step.to_json() for name, step in steps.items()}  # type: ignore[attr-defined]
        print_json({"folder": str(folder), **documents, "rows_equal": equal, "commands": commands})
    return 0 if equal and after.ok else 1
