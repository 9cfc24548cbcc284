"""Runs the administrator's SQL through the replicator, ahead of the backlog, each step of it once."""

from fbreplay.applier.channel import refusal, statement
from fbreplay.applier.results import Failure
from fbreplay.applier.script import Script, ScriptStatement
from fbreplay.applier.sender import attempt
from fbreplay.applier.takeover import Takeover
from fbreplay.decisions import Decision
from fbreplay.engine import objects
from fbreplay.engine.failures import EngineError, LockConflictError
from fbreplay.errors import RefusedError
from fbreplay.journal.position import split

_ON_COPY = "--dry-run --on-copy can try it."


class ScriptError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class ScriptRun:
    def __init__(self, takeover: Takeover, script: Script) -> None:
        self._takeover, self._script = takeover, script
        earlier = [d.details for d in (*takeover.ledger.log, *takeover.ledger.unconfirmed) if d.action == "run_sql"]
        done = {ran.get("step") for ran in earlier if ran.get("sha256") == script.sha256}
        self.steps = {number: step for number, step in enumerate(script.steps, 1) if number not in done}
        self._refuse_repeats(
            {
                text
                for ran in earlier
                if ran.get("file") == str(script.path.absolute()) and ran.get("sha256") != script.sha256
                for text in ran.get("sql", ())
            }
        )

    def _refuse_repeats(self, committed: set[str]) -> None:
        """Correcting a statement that failed changes the file's hash, but those ahead of it are committed."""
        for item in self.statements():
            if item.text in committed:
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
        counted = objects.tables_with_identity(self._takeover.database)
        for item in self.statements():
            words = set(item.words)
            steps = words & {"GEN_ID", "NEXT"} or (words & {"INSERT", "DEFAULT"} and words & counted)
            if item.is_ddl or item.words[0] == "EXECUTE" or steps or words & active:
                what = "is DDL" if item.is_ddl else "can fire a trigger, call a routine or step a sequence"
                return f"The dry run stops at line {item.line} of {self._script.path}, which {what}. {_ON_COPY}"
        return None

    def rehearse(self) -> list[Decision]:
        """Send every step inside the rehearsal that is open."""
        for step in self.steps.values():
            self._send(step)
        return [self._decision(number) for number in self.steps]

    def commit_step(self, number: int) -> Decision:
        takeover, step, decision = self._takeover, self.steps[number], self._decision(number)
        takeover.channel.begin()
        self._send(step)
        ledger = takeover.ledger
        if error := refusal(lambda: ledger.commit(takeover.channel, ledger.checkpoint, [decision], [])):
            raise self._failed(step[-1], error)
        if step[0].is_ddl:
            takeover.reconnect()
        return decision

    def _send(self, step: list[ScriptStatement]) -> None:
        for item in step:
            if error := attempt(self._takeover, [statement(item.text)]):
                self._takeover.channel.abandon()
                raise self._failed(item, error)

    def _decision(self, number: int) -> Decision:
        step, script = self.steps[number], self._script
        texts = [item.text for item in step]
        details = {"file": str(script.path.absolute()), "sha256": script.sha256, "step": number, "sql": texts}
        reason = f"On request: {len(step)} statement(s) from line {step[0].line} of {script.path}."
        return Decision("run_sql", reason, None, *split(self._takeover.ledger.checkpoint.at), details)

    def _failed(self, item: ScriptStatement, error: EngineError) -> ScriptError:
        cause = "local_lock" if isinstance(error, LockConflictError) else "sql_failed"
        text = f"The statement at line {item.line} of {self._script.path} failed, so the backlog was not started."
        return ScriptError(
            Failure(cause=cause, transaction=None, operation=None, message=error.message, explanation=text)
        )
