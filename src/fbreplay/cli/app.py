"""The list of commands, and the errors of their usage. A command's module is imported only when it may run."""

import os
import re
from importlib import import_module
from typing import Any

import typer

from fbreplay.cli.common import Version
from fbreplay.cli.help import GroupedCommand
from fbreplay.cli.outcome import report
from fbreplay.errors import InputError

COMMANDS = {
    "repair": ("repair.repair", "Get through the whole backlog with steps that lose nothing."),
    "diagnose": ("diagnose.diagnose", "Say what is wrong, and which commands repair it."),
    "status": ("status.status", "Show the state and the lag of every replica on this host."),
    "watch": ("watch.watch", "Repair this host's replicas as they get stuck, unattended."),
    "check": ("check.check", "Find what will stop the replica later, or whether it may be promoted."),
    "apply": ("apply.apply", "Replay the backlog, then hand the replica back to the server."),
    "skip": ("skip.skip", "Get past some transactions by leaving them out."),
    "quarantine": ("quarantine.app", "See what was left out, and put it back or drop it."),
    "verify": ("verify.verify", "Compare the replica with the primary, and fix its rows."),
    "resync": ("resync.resync", "Bring the replica into step when the journal cannot, with no full copy."),
    "seed": ("seed.seed", "Make or remake a replica from a physical copy of the primary."),
    "undo": ("undo.undo", "Take back the rows that a run chose to write."),
    "decisions": ("decisions.decisions", "Read what fbreplay did or declined to do, and why."),
    "print": ("printing.print_segments", "Show what segments hold."),
    "export": ("export.export", "Send committed changes to a file, Kafka or PostgreSQL."),
    "formats": ("formats.formats", "Save the table formats in a file, for use offline."),
    "demo": ("demo.demo", "Make a stuck replica and repair it, with no server."),
}
"""Each command's function or group in this package, and its line in --help."""


_COMPLETE = "_FBREPLAY_COMPLETE"
"""The variable through which a shell asks for completions. It then gives no arguments."""


def _app(words: list[str]) -> typer.Typer:
    """Build the program for these arguments. A command that they do not name needs only its line in --help."""
    app = typer.Typer(
        help="Diagnose and repair a stuck Firebird 4 or 5 replica. Start with `fbreplay repair`, which asks before "
        "it writes.",
        epilog="Exit codes: 0 success, 1 a problem was found, 2 bad usage or input, 3 no connection, lock, privilege "
        "or disk space, 4 refused for safety.",
        callback=_options,
        no_args_is_help=True,
        add_completion=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    is_completing = _COMPLETE in os.environ
    for name, (home, summary) in COMMANDS.items():
        module, member = home.split(".")
        found = (
            getattr(import_module(f"fbreplay.cli.{module}"), member) if is_completing or name in words else lambda: None
        )
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name, short_help=summary)
        else:
            app.command(name, short_help=summary, cls=GroupedCommand)(found)
    return app


def _options(version: Version = False) -> None:
    pass


# Typer does not export this class, and where it lives depends on typer's version.
_UsageError: Any = next(base for base in typer.BadParameter.__mro__ if base.__name__ == "UsageError")
_URL = re.compile(r"(\w://)\S+")
"""One in the wrong place is quoted in the error, and can hold a password."""
_ISQL_STYLE = re.compile(r"-(user|pas|pass|password)", re.I)


def run(words: list[str]) -> int:
    """Report what goes wrong outside a command just as a command reports its own errors."""
    try:
        for before, word in zip(["", *words], words, strict=False):
            # The parser reads `-password x` as `-p assword`, and would quote x as a stray argument.
            if _ISQL_STYLE.fullmatch(word) and before not in ("-p", "--password"):
                raise InputError(f"No such option: {word}", "Use --username, and ISC_PASSWORD or --password.")
        # Left to read them itself, the parser would expand `*`, `~` and `$NAME` on Windows, in a password too.
        return int(_app(words)(words, prog_name="fbreplay", complete_var=_COMPLETE, standalone_mode=False) or 0)
    except InputError as bad:
        error = bad
    except _UsageError as usage:
        if type(usage).__name__ == "NoArgsIsHelpError":
            usage.show()
            return 2
        command = usage.ctx.command_path if usage.ctx else "fbreplay"
        error = InputError(_URL.sub(r"\1...", usage.format_message()), f"See `{command} --help`.")
    except typer.Abort:
        error = InputError("The input ended at a prompt.", "Give the password in ISC_PASSWORD or with --password-file.")
    except UnicodeEncodeError as bad:  # the text is not quoted: it may be the password
        message = f"A path, user name or password cannot be written in {bad.encoding}."
        error = InputError(message, "Run fbreplay in a UTF-8 locale, such as LC_ALL=C.UTF-8, and give them in UTF-8.")
    if words[:1] == ["status"] and (status := import_module("fbreplay.cli.status")).is_plugin_call(words):
        return int(status.fail_as_plugin(error))  # to Nagios, exit code 2 would mean a stuck replica
    return report(error, as_json="--json" in words)
