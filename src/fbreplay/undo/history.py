"""What the decision log says of a run: whether there was one, what it did, and how much of it is undone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from fbreplay.errors import InputError
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.runs import SEE_DECISIONS, check_run_id
from fbreplay.model.words import count
from fbreplay.state.decision_log import DecisionLog
from fbreplay.state.run_record import RunRecordFile
from fbreplay.steps.options import stored_plan
from fbreplay.steps.plan import OnKeptRows


@dataclass(slots=True)
class RunHistory:
    """One run, as the log has it."""

    run: str
    actions: Counter[str] = field(default_factory=Counter)
    sequences: int = 0
    """How many it has given the primary's value."""
    definitions: int = 0
    """The DDL statements of a resync."""
    discards: int = 0
    commits_with_kept_rows: set[str | None] = field(default_factory=set)
    """Their tokens."""
    undone: set[str] = field(default_factory=set)
    """The names of its changes that later runs have taken back."""
    undone_by: dict[str, str] = field(default_factory=dict)
    """For any run, the newest undo of it."""

    @classmethod
    def read(cls, run: str, log: DecisionLog, unconfirmed: Iterable[Decision] = ()) -> "RunHistory":
        history = cls(run)
        for decision, commit in chain(log.with_commits(), ((each, None) for each in unconfirmed)):
            if decision.run == run:
                history._count(decision)
                if commit and decision.has_kept_rows:
                    history.commits_with_kept_rows.add(commit)
            elif decision.action == Action.UNDO and decision.details.get("of_run") == run:
                history.undone.add(decision.details["change"])
            if decision.action == Action.UNDO and decision.run:
                history.undone_by[decision.details["of_run"]] = decision.run
        return history

    def _count(self, decision: Decision) -> None:
        self.actions[decision.action] += 1
        self.sequences += decision.action == Action.FIX and decision.details.get("kind") == "sequence"
        self.definitions += decision.action == Action.FIX and decision.details.get("kind") == "definition"
        self.discards += decision.action == Action.CONFLICT and decision.details.get("resolution") == "discard"

    @property
    def redone_by(self) -> str | None:
        """The undo that has last put its changes in place again, by taking an undo of them back."""
        runs = [self.run]
        while (later := self.undone_by.get(runs[-1])) and later not in runs:
            runs.append(later)
        return runs[-1] if len(runs) > 1 and len(runs) % 2 else None

    def what_stays(self) -> list[str]:
        """What the run did that no undo takes back, in sentences."""
        actions = self.actions
        lines = []
        if applied := actions[Action.APPLY] + actions[Action.REAPPLY]:
            lines.append(
                f"undo cannot take back the {count(applied, 'transaction')} that the run applied from the journal."
            )
        if actions[Action.RUN_SQL]:
            lines.append(
                f"undo cannot take back the SQL that the run ran, whether that was yours or DDL that fbreplay wrote. "
                f"`fbreplay decisions --run {self.run} "
                "--action run_sql --json` has the statements."
            )
        if self.definitions:
            lines.append(f"undo cannot take back the {count(self.definitions, 'DDL statement')} that the run ran.")
        if self.sequences:
            lines.append(f"undo does not set back the {count(self.sequences, 'sequence')} that the run changed.")
        if actions[Action.CORRECT]:
            lines.append("undo does not take back the position that the run corrected.")
        if actions[Action.SKIP] or actions[Action.SKIP_OP] or actions[Action.QUARANTINE]:
            lines.append(
                "undo does not apply the changes that the run left out. `fbreplay quarantine retry` does that."
            )
        if self.discards:
            lines.append(f"undo does not apply the {count(self.discards, 'change')} that the run discarded.")
        return lines


def check_run(state_dir: Path, run: str) -> None:
    """Refuse an ID that no run of this replica has."""
    check_run_id(run)
    if run != interrupted_run(state_dir) and all(decision.run != run for decision in DecisionLog(state_dir)):
        raise InputError(f"{state_dir} has no record of run {run}.", f"Check --database. {SEE_DECISIONS}")


def last_run(state_dir: Path) -> str:
    """The newest run that committed anything, other than an undo. So the same command never undoes a second run."""
    if interrupted := interrupted_run(state_dir):  # its last commit may not be in the log yet
        return interrupted
    last = None
    for decision, commit in DecisionLog(state_dir).with_commits():
        if commit and decision.action != Action.UNDO:
            last = decision
    if last is None:
        raise InputError(f"{state_dir} has no record of a run that changed the replica.", "Check --database.")
    if last.run is None:
        raise InputError(
            f"The last run, at {last.time}, was made by an earlier release of fbreplay, and cannot be undone.",
            "`fbreplay decisions --json` and `fbreplay quarantine list` have the rows that it replaced.",
        )
    return last.run


def interrupted_run(state_dir: Path) -> str | None:
    """The ID of the run that has not finished, unless it is an undo."""
    record = RunRecordFile(state_dir).load()
    if record is None or not record.active or record.waiting_for:
        return None
    return None if isinstance(stored_plan(record.plan).work, OnKeptRows) else record.run
