"""The commands that mend a failure, best first."""

from dataclasses import replace

from fbreplay.applier.options import ApplyOptions
from fbreplay.applier.results import Failure
from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.diagnosis.trial import Trial, group_key

_PLAIN_APPLY = ("transient_row", "journal_order")
_PREVENTION = {
    "parent_out_of_order": "The primary accepts this order, so it lacks {constraint}. Add it there, or drop it here.",
    "missing_parent": "Publish every table that a foreign key refers to, and write nothing while publication is off.",
}


class Adviser:
    def __init__(self, trial: Trial, options: ApplyOptions, found: Diagnosis) -> None:
        self._trial, self._options, self._found = trial, options, found
        self._replica = trial.takeover.replica

    def _remedy(self, summary: str, options: ApplyOptions, *, lossless: bool) -> Remedy:
        return Remedy(summary, lossless, ["fbreplay", *options.arguments(), *self._replica.arguments()])

    def advise(self, failure: Failure) -> None:
        found, options = self._found, self._options
        failures = self._trial.rehearsal.failures
        if any(other.cause == "parent_out_of_order" for other in failures):
            options = replace(options, reorder_fk=True)
        if failure.cause in _PREVENTION:
            found.prevention = _PREVENTION[failure.cause].format(constraint=failure.constraint)
        if found.state != "stuck" or failure.transaction is None:
            return
        if failure.cause in _PLAIN_APPLY or (failure.cause == "blob_error" and not self._fails(failure, failures)):
            found.remedies.append(self._remedy("Replay just what the primary committed", options, lossless=True))
            return
        if failure.cause == "parent_out_of_order":
            if still := self._fails(failure, self._trial.rehearse(options).failures):
                found.notes.append(f"--reorder-fk does not help. {still.explanation}")
            else:
                found.remedies.append(self._remedy("Replay with parents before children", options, lossless=True))
        alike = [other.transaction for other in failures if group_key(other) == group_key(failure)]
        numbers = [number for number in dict.fromkeys([failure.transaction, *alike]) if number is not None]
        numbers = [number for number in numbers if number not in self._trial.rehearsal.waiting_for]
        what = f"transaction {numbers[0]}" if len(numbers) == 1 else f"the {len(numbers)} transactions that fail so"
        skip = replace(self._options, skip=numbers, only_past_skips=True)
        found.remedies.append(self._remedy(f"Leave out {what}; the quarantine keeps the rows", skip, lossless=False))

    def _fails(self, failure: Failure, failures: list[Failure]) -> Failure | None:
        return next((other for other in failures if other.operation == failure.operation), None)
