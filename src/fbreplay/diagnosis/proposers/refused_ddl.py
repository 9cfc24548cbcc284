"""Remedies for a statement that the replica refuses."""

from collections.abc import Iterator

from fbreplay import sql
from fbreplay.diagnosis import statements
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.proposers.deletions import delete_rows_that_break_ddl
from fbreplay.diagnosis.schema import CorrectiveSql
from fbreplay.journal.position import split
from fbreplay.model.messages import DdlRefusal, ddl_refusal
from fbreplay.records.tables import Table
from fbreplay.records.typenames import format_differences
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.skip_operations import SkipOperations


def get_past_ddl(case: Case) -> Iterator[Proposal]:
    operation = case.failure.operation
    failing = Ddl(operation.sql or "" if operation else "")
    match ddl_refusal(case.failure.message):
        case DdlRefusal.ALREADY_THERE:
            yield _leave_out_what_exists(case, failing)
        case DdlRefusal.LACKS_PRIVILEGE:
            yield from _run_as_sysdba(case)
        case DdlRefusal.BROKEN_BY_ROWS:
            yield from delete_rows_that_break_ddl(case, _table_of(case, failing))


def _table_of(case: Case, ddl: Ddl) -> Table | None:
    return case.takeover.catalog.table(ddl.table) if ddl.table else None


def _leave_out_what_exists(case: Case, failing: Ddl) -> Proposal:
    """Leave out all such statements at once: a script that ran on both sides has many, often in one transaction."""
    found = {case.place: failing}
    found |= {split(each.at): Ddl.of(each) for each in statements.already_there(case.takeover, case.trial.start)}
    tables = filter(None, (_table_of(case, ddl) for ddl in found.values() if ddl.kind == "TABLE"))
    differences = [
        line for table in {each.name: each for each in tables}.values() for line in _differences(case, table)
    ]
    case.notes.extend(differences)

    places = tuple(dict.fromkeys([*found, *case.failed_before()]))
    failed_before = len(places) - len(found)
    what = "this statement, whose object" if len(found) == 1 else f"the {len(found):,} statements whose objects"
    summary = f"Leave out {what} the replica has already"
    if failed_before:
        summary += f", and {failed_before} that failed in an earlier run"
    doubts = differences[:1] + [doubt for ddl in found.values() for doubt in _object_doubts(case, ddl)]
    return Proposal(summary, not failed_before, [SkipOperations(places)], doubts=list(dict.fromkeys(doubts)))


def _object_doubts(case: Case, ddl: Ddl) -> list[str]:
    if case.comparison is None:
        return [
            "The existing object on the replica was not compared with the primary's. To compare them, diagnose with "
            "--primary DSN."
        ]
    if ddl.new_object is None:
        return [
            "The object that this statement creates was not compared with the primary's: "
            f"{' '.join(ddl.text.split())[:80]}"
        ]
    kind = ddl.new_object.kind
    names = list(ddl.new_object.names)
    if kind == "COLUMN" and ddl.has_keyword("PRIMARY", "UNIQUE", "REFERENCES", "CHECK"):
        kind = "TABLE"
        names = names[:1]
    doubts = case.comparison.object_doubts(kind, names)
    if kind == "TABLE" and ddl.verb == "CREATE":
        doubts += case.comparison.row_doubts(names[0])
    return doubts


def _differences(case: Case, ours: Table) -> list[str]:
    """How the replica's table differs from the primary's, if the primary's has never been like it."""
    theirs = case.comparison.table(ours.name) if case.comparison else None
    found = [format_differences(format, ours.formats[0]) for format in theirs.formats] if theirs else []
    if not (found and all(found)):
        return []
    return [f"The replica's {ours.name} differs from the primary's, so rows may fail or get wrong values.", *found[0]]


def _run_as_sysdba(case: Case) -> Iterator[Proposal]:
    grants = statements.leading_grants(case.takeover, case.trial.start)
    places = tuple(split(grant.at) for grant in grants)
    if case.place not in places:
        case.notes.append(
            "To apply this statement as SYSDBA, leave it out of the replay, put it into a file, and run `fbreplay "
            "apply --run-sql FILE`."
        )
        return
    what = "this statement" if len(grants) == 1 else f"the backlog's next {len(grants):,} grants and revokes"
    summary = f"Run {what} as SYSDBA, with the same grantor, then replay"
    dialect = case.takeover.catalog.dialect
    texts = [f"{Ddl.of(grant).text.strip()}\nGRANTED BY {sql.quote(grant.user, dialect)}" for grant in grants]
    yield Proposal(summary, lossless=True, steps=[SkipOperations(places)], sql=CorrectiveSql(summary, texts))
