"""The remedies for a replica that the journal cannot bring into step: `resync` and `seed`."""

from pathlib import Path

from fbreplay.diagnosis.report import Diagnosis, Remedy
from fbreplay.engine.login import Login
from fbreplay.model.causes import Cause
from fbreplay.model.messages import RESYNC, SEED
from fbreplay.model.step_kinds import CAUSES_OF, StepKind
from fbreplay.replica import Replica
from fbreplay.steps.plan import OnSnapshot, PrimaryName, RepairPlan

RESYNC_SUMMARY = "Take a new position, and mend the rows that differ from the primary's"
RESYNC_DOUBT = "Rows that differ are replaced or deleted, and kept in the quarantine. Add --dry-run to see them."
_SEED_DOUBT = "This prints the steps, and changes nothing. The old database is kept."


def resync_plan(primary: Login, archive: Path | None, excluded_tables: tuple[str, ...] = ()) -> RepairPlan:
    work = OnSnapshot(str(archive.absolute()) if archive else None, excluded_tables)
    return RepairPlan(work=work, primary=PrimaryName.of(primary))


def cause_for_resync(found: Diagnosis) -> Cause | None:
    """That of the worst finding which a resync would end, unless a remedy that loses nothing does so too."""
    kinds = {remedy.kind for remedy in found.remedies if remedy.lossless}
    if kinds - {StepKind.FINISH_RUN} or any(finding.next_step == SEED for finding in found.findings):
        return None
    causes = set(CAUSES_OF[StepKind.RESYNC])
    if any(remedy.kind not in (None, StepKind.RESYNC) for remedy in found.remedies):
        causes.remove(Cause.CONTROL_FILE)  # a run can go on from this position
    return next((finding.cause for finding in found.findings if finding.cause in causes), None)


def may_still_arrive(found: Diagnosis, stalled_after: float) -> bool:
    """Is a segment missing or cut short, and have the later ones waited only briefly? It may be on its way."""
    has_a_gap = any(finding.cause in (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT) for finding in found.findings)
    return has_a_gap and (found.lag is None or found.lag.not_applied.seconds < stalled_after)


def offer(replica: Replica, primary: Login | None, archive: Path | None, found: Diagnosis) -> None:
    """Add the remedies to a diagnosis that is otherwise complete."""
    needs_a_copy = any(finding.next_step == SEED for finding in found.findings)
    if not (needs_a_copy or cause_for_resync(found)):
        return
    if not (needs_a_copy or primary):
        is_offered = any(remedy.kind is StepKind.RESYNC for remedy in found.remedies)
        if not (is_offered or any(RESYNC in (finding.next_step or "") for finding in found.findings)):
            found.notes.append(f"If the journal cannot bring the replica into step: {RESYNC}")
        return
    where = replica.arguments()
    if primary and not needs_a_copy and all(remedy.kind is not StepKind.RESYNC for remedy in found.remedies):
        command = ["fbreplay", *resync_plan(primary, archive).arguments(), *where]
        place = next((at for at, remedy in enumerate(found.remedies) if not remedy.lossless), len(found.remedies))
        remedy = Remedy(RESYNC_SUMMARY, False, command, doubts=[RESYNC_DOUBT], kind=StepKind.RESYNC)
        found.remedies.insert(place, remedy)
    named = ["--primary", primary.dsn, "--primary-username", primary.username] if primary else []
    summary = "Make the replica again from a new copy of the primary"
    found.remedies.append(Remedy(summary, False, ["fbreplay", "seed", *named, *where], doubts=[_SEED_DOUBT]))
