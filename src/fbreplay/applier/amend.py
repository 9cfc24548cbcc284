"""Commits that are no part of the backlog: they change rows, and leave the position where it is."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fbreplay.applier.ledger import Staged
from fbreplay.applier.takeover import Takeover
from fbreplay.decisions import Decision
from fbreplay.engine.failures import ConnectionLostError, EngineError
from fbreplay.errors import RefusedError
from fbreplay.journal.position import describe, split
from fbreplay.replica import Replica

_REPLAYS = ("apply", "skip")


class Amendment:
    """Send through `takeover.channel` between `begin` and `commit`. A dry run is one transaction, never committed."""

    def __init__(self, takeover: Takeover) -> None:
        self.takeover, self.dry_run = takeover, not takeover.write
        self.decisions: list[Decision] = []
        """Of recovery and of handing back."""

    def begin(self) -> None:
        if not self.takeover.channel.active:
            self.takeover.channel.begin(rehearsal=self.dry_run)

    def commit(self, decisions: list[Decision], staged: Iterable[Staged] = ()) -> None:
        """The rows, the decisions and the quarantine entries all stand afterwards, or none of them does."""
        takeover = self.takeover
        if self.dry_run:
            return
        try:
            takeover.ledger.commit(takeover.channel, takeover.ledger.checkpoint, decisions, list(staged))
        except ConnectionLostError:
            raise
        except EngineError:
            takeover.channel.abandon()
            takeover.ledger.commit_failed(takeover.database)
            raise

    def _hand_back(self) -> None:
        takeover, ledger = self.takeover, self.takeover.ledger
        takeover.channel.abandon()
        if ledger.control.fenced and not self.dry_run:
            at = takeover.journal.settle(ledger.checkpoint.at)
            self.decisions.append(Decision("hand_back", f"The server goes on from {describe(at)}.", None, *split(at)))
            ledger.log.append(self.decisions[-1:])
            ledger.finish(takeover.channel, ledger.checkpoint)


@contextmanager
def amending(replica: Replica, arguments: list[str], *, dry_run: bool, wait: float) -> Iterator[Amendment]:
    """`arguments` are the command that finishes the work if it is interrupted, less the options for the replica.

    After an error the fence stays up, as after a crash, if a commit has put it up.
    """
    with Takeover(replica, write=not dry_run, wait=wait) as takeover:
        ledger, amendment = takeover.ledger, Amendment(takeover)
        if ledger.control.fenced and ledger.record and ledger.record.arguments[0] in _REPLAYS:
            raise RefusedError(  # only a replay can tell whether the server may go on
                f"`fbreplay {shlex.join(ledger.record.arguments)}` has not handed the replica back.",
                "Finish that run first; `fbreplay diagnose` gives the whole command.",
            )
        if not dry_run:
            ledger.open_for_writing(arguments)
            amendment.decisions += ledger.recover()
        yield amendment
        amendment._hand_back()
