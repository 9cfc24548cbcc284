"""Runs the administrator's SQL through the replicator, ahead of the backlog, each step of it once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fbreplay.engine import objects
from fbreplay.engine.connection import refusal
from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.errors import RefusedError
from fbreplay.journal.position import split
from fbreplay.model.causes import Cause
from fbreplay.model.decisions import Action, Decision
from fbreplay.model.results import Failure
from fbreplay.model.words import count
from fbreplay.replica import same_path
from fbreplay.steps.sql_file import Script, ScriptStatement, normal_form
from fbreplay.takeover.channel import statement
from fbreplay.takeover.checks import check_ddl
from fbreplay.takeover.takeover import Takeover
from fbreplay.takeover.writer import attempt

_ON_COPY = "--dry-run --on-copy can try it."


class ScriptError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class ScriptRun:
    def __init__(self, takeover: Takeover, script: Script) -> None:
        self._takeover, self._script = takeover, script
        earlier = [
            d.details for d in (*takeover.ledger.log, *takeover.ledger.unconfirmed) if d.action == Action.RUN_SQL
        ]
        same_text = [ran for ran in earlier if _is_same_text(ran, script)]
        done = {ran.get("step") for ran in same_text}
        self.steps = {number: step for number, step in enumerate(script.steps, 1) if number not in done}
        edited = (ran for ran in earlier if not _is_same_text(ran, script) and same_path(ran["file"], script.path))
        self._refuse_repeats({normal_form(text) for ran in edited for text in ran["sql"]})
        if takeover.write and any(item.is_ddl or "STATEMENT" in item.words for item in self.statements()):
            check_ddl(takeover.replica.need_login(), takeover.facts)

    def _refuse_repeats(self, committed: set[tuple[str, ...]]) -> None:
        """Correcting a statement that failed makes it another file, but the steps ahead of it are committed."""
        for item in self.statements():
            if normal_form(item.text) in committed:
                raise RefusedError(
                    f"{self._script.path}, line {item.line}: this statement was committed before the file was edited.",
                    "Take out what has run; `fbreplay decisions --action run_sql` lists it. To run it again on "
                    "purpose, give the file another name.",
                )

    def notes(self) -> list[str]:
        done = len(self._script.steps) - len(self.steps)
        text = (
            f"Steps of {self._script.path} that ran before, and are not repeated: {done} of {len(self._script.steps)}."
        )
        return [text] * bool(done)

    def statements(self) -> list[ScriptStatement]:
        return [item for step in self.steps.values() for item in step]

    def why_not_rehearsed(self) -> str | None:
        """Some effects outlive a rollback: sequence steps, autonomous transactions, the counters behind DDL."""
        active = objects.names_with_code(self._takeover.database)
        external = objects.names_that_reach_outside(self._takeover.database)
        counted = objects.tables_with_identity(self._takeover.database)
        for item in self.statements():
            words = set(item.words)
            if words & external:
                return f"The dry run stops at line {item.line} of {self._script.path}, which may write elsewhere."
            steps = words & {"GEN_ID", "NEXT"} or (words & {"INSERT", "DEFAULT"} and words & counted)
            if item.is_ddl or item.words[0] == "EXECUTE" or steps or words & active:
                what = "is DDL" if item.is_ddl else "can fire a trigger, call a routine or step a sequence"
                return f"The dry run stops at line {item.line} of {self._script.path}, which {what}. {_ON_COPY}"
        return None

    def rehearse(self) -> list[Decision]:
        """Send every step inside the rehearsal that is open."""
        return [self._send(number) for number in self.steps]

    def commit_step(self, number: int) -> Decision:
        takeover, step, ledger = self._takeover, self.steps[number], self._takeover.ledger
        ledger.protect_sequence()
        takeover.channel.begin()
        decision = self._send(number)
        if error := refusal(lambda: ledger.commit(takeover.channel, ledger.checkpoint, [decision], [])):
            raise self._failed(step[-1], error)
        if step[0].is_ddl:
            takeover.reconnect()
        return decision

    def _send(self, number: int) -> Decision:
        database, rows = self._takeover.database, []
        for item in self.steps[number]:
            before = database.rows_changed()
            if error := attempt(self._takeover, [replace(statement(""), charset=item.charset, text=item.data)]):
                self._takeover.channel.abandon()
                raise self._failed(item, error)
            rows.append(database.rows_changed() - before)
        return self._decision(number, rows)

    def _decision(self, number: int, rows: list[int]) -> Decision:
        step, script = self.steps[number], self._script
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

    def _failed(self, item: ScriptStatement, error: EngineError) -> ScriptError:
        cause = Cause.LOCAL_LOCK if isinstance(error, LockConflictError) else Cause.SQL_FAILED
        text = f"The statement at line {item.line} of {self._script.path} failed, so the backlog was not started."
        return ScriptError(
            Failure(cause=cause, transaction=None, operation=None, message=error.message, explanation=text)
        )


def _is_same_text(ran: Mapping[str, Any], script: Script) -> bool:
    """A decision from before fingerprints has only the hash of the file's bytes."""
    return ran.get("sha256") == script.sha256 or ran.get("fingerprint") == script.fingerprint
