"""Runs the administrator's SQL through the replicator, ahead of the backlog, each step of it once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fbreplay.engine import objects
from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.errors import RefusedError
from fbreplay.journal.installation import same_path
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.model.words import count
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.sql_file import Script, ScriptStatement, normal_form, read_script
from fbreplay.steps.step import Handler, RepairStep, RunContext, StepFailedError
from fbreplay.takeover.channel import statement
from fbreplay.takeover.checks import check_ddl
from fbreplay.takeover.takeover import Takeover

_ON_COPY = "--dry-run --on-copy can try it."


@dataclass(frozen=True)
class RunSql(RepairStep):
    """Run the SQL file at this absolute path."""

    kind = "run_sql"
    lossless = True
    order = 80
    needs_proof = True
    brings_work = True

    path: str

    def arguments(self) -> list[str]:
        return ["--run-sql", self.path]

    def start(self, context: RunContext) -> Handler:
        return _ScriptRun(context.takeover, read_script(Path(self.path)))

    def rest_after(self, decisions: list[Decision]) -> None:
        return None


class _ScriptRun(Handler):
    """Runs those steps of a file that have not run before. A step of a file is what lies between two commits."""

    def __init__(self, takeover: Takeover, script: Script) -> None:
        self._takeover = takeover
        self._script = script
        earlier = [decision.details for decision in takeover.ledger.earlier(Action.RUN_SQL)]
        same_text = [ran for ran in earlier if _is_same_text(ran, script)]
        done = {ran.get("step") for ran in same_text}
        self._steps = {number: step for number, step in enumerate(script.steps, 1) if number not in done}
        edited = (ran for ran in earlier if not _is_same_text(ran, script) and same_path(ran["file"], script.path))
        self._refuse_repeats({normal_form(text) for ran in edited for text in ran["sql"]})
        if takeover.write and any(item.is_ddl or "STATEMENT" in item.words for item in self._statements()):
            check_ddl(takeover.replica.need_login(), takeover.facts)

    def _refuse_repeats(self, committed: set[tuple[str, ...]]) -> None:
        """Correcting a statement that failed makes it another file, but the steps ahead of it are committed."""
        for item in self._statements():
            if normal_form(item.text) in committed:
                raise RefusedError(
                    f"{self._script.path}, line {item.line}: this statement was committed before the file was edited.",
                    "Remove the statements that have already run; `fbreplay decisions --action run_sql` lists them. "
                    "To run them again on purpose, give the file another name.",
                )

    def notes(self) -> list[str]:
        done = len(self._script.steps) - len(self._steps)
        text = (
            f"Steps of {self._script.path} that ran before, and are not repeated: {done} of {len(self._script.steps)}."
        )
        return [text] if done else []

    def first_work(self) -> list[str]:
        return [f"First run: {' '.join(item.text.split())}" for item in self._statements()]

    def refuse_if_it_leaves_the_database(self) -> None:
        external = objects.names_that_reach_outside(self._takeover.live) | {"EXTERNAL"}
        for item in self._statements():
            if external.intersection(item.words) or Ddl(item.text).reaches_outside:
                message = f"Line {item.line} of {self._script.path} can write outside the database, even from a copy."
                raise RefusedError(message, "Rehearse with a file that lacks this statement.")

    def _statements(self) -> list[ScriptStatement]:
        return [item for step in self._steps.values() for item in step]

    def _why_not_rehearsable(self) -> str | None:
        """Some effects outlive a rollback: sequence steps, autonomous transactions, the counters behind DDL."""
        active = objects.names_with_code(self._takeover.database)
        external = objects.names_that_reach_outside(self._takeover.database)
        counted = objects.tables_with_identity(self._takeover.database)
        for item in self._statements():
            words = set(item.words)
            if words & external:
                return (
                    f"The dry run stops at line {item.line} of {self._script.path}, which may write outside the "
                    "database."
                )
            steps = words & {"GEN_ID", "NEXT"} or (words & {"INSERT", "DEFAULT"} and words & counted)
            if item.is_ddl or item.words[0] == "EXECUTE" or steps or words & active:
                what = "is DDL" if item.is_ddl else "can fire a trigger, call a routine or advance a sequence"
                return f"The dry run stops at line {item.line} of {self._script.path}, which {what}. {_ON_COPY}"
        return None

    def before_rows(self) -> Iterator[Decision]:
        if self._steps:
            self._takeover.transaction.end_if_rehearsal(self._why_not_rehearsable)
        for number, step in self._steps.items():
            transaction = self._takeover.transaction
            transaction.begin()
            decision = self._decision(number, [self._send(item) for item in step])
            if error := refusal(partial(transaction.commit, [decision])):
                raise self._failed(step[-1], error)
            if step[0].is_ddl:
                self._takeover.reconnect()
            yield decision

    def _send(self, item: ScriptStatement) -> int:
        """Returns how many rows the statement has changed."""
        database = self._takeover.database
        transaction = self._takeover.transaction
        before = database.rows_changed()
        run = transaction.run_ddl if item.is_ddl else transaction.run_sql
        if error := run(replace(statement(""), charset=item.charset, text=item.data)):
            transaction.roll_back()
            raise self._failed(item, error)
        return database.rows_changed() - before

    def _decision(self, number: int, rows: list[int]) -> Decision:
        step = self._steps[number]
        script = self._script
        details = {
            "file": str(script.path.absolute()),
            "sha256": script.sha256,
            "fingerprint": script.fingerprint,
            "step": number,
            "sql": [item.text for item in step],
            "rows": rows,
        }
        effects = (
            f"line {item.line} is DDL" if item.is_ddl else f"line {item.line} changes {count(changed, 'row')}"
            for item, changed in zip(step, rows, strict=True)
        )
        reason = f"On request, from {script.path}: {'; '.join(effects)}."
        return Decision(Action.RUN_SQL, reason, None, *split(self._takeover.ledger.checkpoint.at), details)

    def _failed(self, item: ScriptStatement, error: EngineError) -> StepFailedError:
        cause = Cause.LOCAL_LOCK if isinstance(error, LockConflictError) else Cause.SQL_FAILED
        text = f"The statement at line {item.line} of {self._script.path} failed, so the backlog was not started."
        return StepFailedError(
            Failure(cause=cause, transaction=None, operation=None, message=error.message, explanation=text)
        )


def _is_same_text(ran: Mapping[str, Any], script: Script) -> bool:
    """A decision from before fingerprints has only the hash of the file's bytes."""
    return ran.get("sha256") == script.sha256 or ran.get("fingerprint") == script.fingerprint
