"""Commits that are no part of the backlog: they change rows, and leave the position where it is."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fbreplay.errors import RefusedError
from fbreplay.journal.position import describe, split
from fbreplay.model.decisions import Action, Decision
from fbreplay.replay.release import taking_over
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions
from fbreplay.takeover.ledger import Staged
from fbreplay.takeover.takeover import Takeover

_REPLAYS = ("apply", "skip")


class Amendment:
    """Send through `takeover.channel` between `begin` and `commit`. A dry run is one transaction, never committed."""

    def __init__(self, takeover: Takeover) -> None:
        self.takeover, self.dry_run = takeover, not takeover.write
        self.decisions: list[Decision] = []
        """Of recovery and of handing back."""
        record = takeover.ledger.record
        self._replay = record if takeover.ledger.control.fenced and record and record.arguments[0] in _REPLAYS else None

    @property
    def held_by(self) -> str | None:
        """The command of a replay that has left the fence up. Only a replay can tell whether the server may go on."""
        return f"fbreplay {shlex.join(self._replay.arguments)}" if self._replay else None

    def _open(self, arguments: list[str], *, even_if_held: bool) -> None:
        ledger, replay = self.takeover.ledger, self._replay
        if replay and not (even_if_held and replay.waiting_for):
            hint = "Finish that run first; `fbreplay diagnose` gives the whole command."
            raise RefusedError(f"`{self.held_by}` has not handed the replica back.", hint)
        if self.dry_run:
            self.takeover.prepare_rehearsal()
        else:
            ledger.open_for_writing(replay.arguments if replay else arguments)  # so the fence stays the replay's
            self.decisions += ledger.recover()

    def begin(self) -> None:
        if not self.dry_run:
            self.takeover.ledger.protect_sequence()
        if not self.takeover.channel.active:
            self.takeover.channel.begin(rehearsal=self.dry_run)

    def commit(self, decisions: list[Decision], staged: Iterable[Staged] = ()) -> None:
        """The rows, the decisions and the quarantine entries all stand afterwards, or none of them does."""
        ledger = self.takeover.ledger
        if not self.dry_run:
            ledger.commit(self.takeover.channel, ledger.checkpoint, decisions, list(staged))

    def _hand_back(self) -> None:
        takeover, ledger = self.takeover, self.takeover.ledger
        takeover.channel.abandon()
        if self._replay and not self.dry_run:
            ledger.finish(takeover.channel, ledger.checkpoint, self._replay.waiting_for)
        elif (
            not self.dry_run
            and ledger.control.fenced
            and (reason := takeover.why_server_would_discard(ledger.checkpoint))
        ):
            self.decisions.append(Decision(Action.HOLD, reason, None, *split(ledger.checkpoint.at)))
            ledger.log.append(self.decisions[-1:])
            ledger.arguments = ["apply"]  # only a replay can get past those segments
            ledger.finish(takeover.channel, ledger.checkpoint, reason)
        elif ledger.control.fenced and not self.dry_run:
            at = takeover.journal.settle(ledger.checkpoint.at)
            self.decisions.append(
                Decision(Action.HAND_BACK, f"The server goes on from {describe(at)}.", None, *split(at))
            )
            ledger.log.append(self.decisions[-1:])
            ledger.finish(takeover.channel, ledger.checkpoint)


@contextmanager
def amending(
    replica: Replica, arguments: list[str], *, dry_run: bool, wait: float, even_if_held: bool = False
) -> Iterator[Amendment]:
    """`arguments` are the command that finishes the work if it is interrupted, less the options for the replica.

    `even_if_held` goes ahead where a replay has ended with the fence up on purpose, and leaves it up.
    """
    with taking_over(replica, ApplyOptions(dry_run=dry_run, wait=wait)) as takeover:
        amendment = Amendment(takeover)
        amendment._open(arguments, even_if_held=even_if_held)
        yield amendment
        amendment._hand_back()
