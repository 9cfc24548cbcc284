"""Remedies for a statement that the replica refuses."""

from collections.abc import Iterator
from itertools import takewhile

from fbreplay import sql
from fbreplay.diagnosis import statements
from fbreplay.diagnosis.proposers.case import Case, Proposal
from fbreplay.diagnosis.proposers.deletions import delete_rows_that_break_ddl
from fbreplay.diagnosis.schema import CorrectiveSql
from fbreplay.engine import objects
from fbreplay.journal.position import split
from fbreplay.model.messages import DdlRefusal, ddl_refusal
from fbreplay.model.step_kinds import StepKind
from fbreplay.records.tables import Table
from fbreplay.records.typenames import format_differences
from fbreplay.sql.ddl import Ddl
from fbreplay.steps.skip_operations import SkipOperations

_NOT_COMPARED = (
    "The existing object on the replica was not compared with the primary's. To compare them, give --primary DSN."
)


def get_past_ddl(case: Case) -> Iterator[Proposal]:
    operation = case.failure.operation
    failing = Ddl(operation.sql or "" if operation else "")
    if _is_gone(case, failing):
        yield _leave_out_drop(case, failing)
        return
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
    there = statements.already_there(case.takeover, case.trial.start)
    left_out = case.trial.plan.exclusions.operations
    later = {split(each.at): Ddl.of(each) for each in there if each.at not in left_out}
    found |= {place: ddl for place, ddl in later.items() if not (case.is_one_of_many and _is_in_doubt(case, ddl))}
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
    return Proposal(
        StepKind.LEAVE_OUT_DDL, summary, not failed_before, [SkipOperations(places)], doubts=list(dict.fromkeys(doubts))
    )


def _is_in_doubt(case: Case, ddl: Ddl) -> bool:
    table = _table_of(case, ddl) if ddl.kind == "TABLE" else None
    return bool(_object_doubts(case, ddl) or (table and _differences(case, table)))


def _is_gone(case: Case, ddl: Ddl) -> bool:
    """Does the statement drop an object that the replica lacks, and that no statement ahead of it can have made?"""
    gone = ddl.dropped_object
    if not (gone and objects.is_known_kind(gone.kind)) or objects.exists(
        case.takeover.database, gone.kind, *gone.names
    ):
        return False
    backlog = statements.committed(case.takeover.journal, case.trial.start)
    ahead = takewhile(lambda statement: split(statement.at) != case.place, backlog)
    return not any(gone.names[-1] in Ddl.of(statement).names for statement in ahead)


def _leave_out_drop(case: Case, ddl: Ddl) -> Proposal:
    """The replica may have a constraint under another name, so that takes a comparison of the table."""
    assert ddl.dropped_object
    doubts = []
    if ddl.dropped_object.kind == "CONSTRAINT":
        table = [ddl.dropped_object.names[0]]
        doubts = case.comparison.object_doubts("TABLE", table) if case.comparison else [_NOT_COMPARED]
        later = (
            each
            for each in statements.committed(case.takeover.journal, case.trial.start)
            if split(each.at) > case.place
        )
        if any(Ddl.of(each).redefines(table[0]) for each in later):
            doubts.append(
                f"Later DDL changes {table[0]} again, so the replica may have this constraint under another name."
            )
    summary = "Leave out this statement, which drops an object that the replica does not have"
    places = tuple(dict.fromkeys([case.place, *case.failed_before()]))
    return Proposal(StepKind.LEAVE_OUT_DDL, summary, len(places) == 1, [SkipOperations(places)], doubts=doubts)


def _object_doubts(case: Case, ddl: Ddl) -> list[str]:
    if case.comparison is None:
        return [_NOT_COMPARED]
    if ddl.new_object is None and ddl.only_adds_to:
        return case.comparison.object_doubts("TABLE", [ddl.only_adds_to])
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
    correction = CorrectiveSql(summary, texts)
    yield Proposal(StepKind.GRANT_AS_SYSDBA, summary, lossless=True, steps=[SkipOperations(places)], sql=correction)
