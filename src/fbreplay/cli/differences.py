"""The screens of a comparison with the primary, for `verify` and `resync`."""

from typing import Annotated

from fbreplay.cli import describe
from fbreplay.cli.common import option
from fbreplay.cli.screen import Screen
from fbreplay.model.words import count, first_few
from fbreplay.records.values import show
from fbreplay.verification.report import Difference, Findings, Fix, Verification

Limit = Annotated[
    int,
    option(
        "--limit",
        metavar="N",
        min=1,
        show_default=True,
        help="How many rows to list for each table and kind of difference.",
    ),
]
_ROWS = ("missing", "extra", "changed")
_SENTENCES = ("definition", "transaction", "untried")
"""The kinds whose explanation says it all."""
_MOST_COLUMNS = 12
_COLOURS = {"different": "red"}
_STEPS = {
    "missing": "Copy {rows} of {table} from the primary.",
    "extra": "Delete {rows} of {table} that the primary does not have.",
    "changed": "Give {rows} of {table} the primary's values.",
}


def row_steps(found: Verification) -> list[str]:
    steps = [
        _STEPS[kind].format(rows=count(number, "row"), table=table)
        for (table, kind), number in found.differences.counts.items()
        if kind in _ROWS
    ]
    return [*steps, "Keep the rows that this replaces or deletes in the quarantine."] if steps else []


def show_verification(screen: Screen, found: Verification) -> None:
    facts = [f"{count(found.rows, 'row')} in {count(found.tables, 'table')}"]
    if found.differences:
        facts.append(count(len(found.differences), "difference"))
    if found.undecided:
        facts.append(f"{len(found.undecided):,} undecided")
    if found.on_their_way:
        facts.append(f"{found.on_their_way:,} on their way")
    colour = "green" if found.ok else _COLOURS.get(found.outcome, "yellow")
    screen.line(f"{found.outcome.replace('_', ' ').upper()}  {', '.join(facts)}", f"bold {colour}")
    if found.fix is None or found.fix.dry_run:
        show_findings(screen, "Differs", found.differences)
    show_findings(screen, "Undecided", found.undecided, rows_share_a_reason=True)
    if found.fix:
        _show_fix(screen, found.fix)
    screen.section("Note", found.notes)
    screen.section("Unchecked", found.unchecked)
    if found.fix is None and any(kind in _ROWS for _, kind in found.differences.counts):
        screen.section("Next", ["Add --fix --dry-run to test copying the primary's rows to the replica."])


def _amount(kind: str, number: int) -> str:
    if kind == "position":
        return "the position"
    if kind == "replayed":
        return f"{count(number, 'transaction')} replayed"
    return count(number, "DDL statement") if kind == "definition" else f"{number:,} {kind}"


def _show_fix(screen: Screen, fix: Fix) -> None:
    done = ", ".join(_amount(kind, number) for kind, number in fix.done.items())
    screen.section("Would fix" if fix.dry_run else "Fixed", [done])
    show_findings(screen, "Left", fix.left)
    has_kept_rows = not fix.dry_run and any(kind in fix.done for kind in _ROWS)
    screen.section("Run", describe.run_lines(fix.run, has_kept_rows=has_kept_rows))
    entries = first_few(fix.quarantined, 20)
    kept = entries and f"The replica's former rows are in quarantine entry {entries}."
    screen.section("Note", [kept, *(decision.reason for decision in fix.decisions)])


def show_findings(screen: Screen, label: str, findings: Findings, *, rows_share_a_reason: bool = False) -> None:
    lines = []
    shared = dict[str, None]()
    for (table, kind), number in findings.counts.items():
        listed = [each for each in findings.listed if (each.table, each.kind) == (table, kind)]
        for each in listed:
            once = rows_share_a_reason and kind in _ROWS  # that reason is given at the end
            if once and each.explanation:
                shared[each.explanation] = None
            if each.kind in _SENTENCES:
                lines.append(each.explanation or "")
            elif each.explanation and not once:
                lines.append(f"{_line(each)} {each.explanation}")
            else:
                lines.append(_line(each))
        if number > len(listed):
            lines.append(f"{table or 'Sequences'}: and {number - len(listed):,} more {kind}; --limit lists more.")
    screen.section(label, [*lines, *shared])


def _line(difference: Difference) -> str:
    def few(items: list[str]) -> str:
        if len(items) > _MOST_COLUMNS:
            items = [*items[:_MOST_COLUMNS], f"and {len(items) - _MOST_COLUMNS} more"]
        return ", ".join(items).replace("\n", "\\n")

    key = difference.key or {}
    theirs = difference.primary or {}
    ours = difference.replica or {}
    if difference.kind == "sequence":
        values = f" is {theirs['value']} on the primary, {ours['value']} on the replica" if ours else ""
        return f"Sequence {key['name']}{values}."
    head = f"{difference.table} {difference.kind}"
    if difference.copies > 1:
        head += f" ({difference.copies:,} times)"
    if difference.kind == "changed":
        rest = [
            f"{name} = {show(ours[name])} (primary: {show(value) if value != ours[name] else 'other content'})"
            for name, value in theirs.items()
            if name in ours
        ]
    else:
        rest = [f"{name} = {show(value)}" for name, value in (theirs or ours).items() if name not in key]
    named = few([f"{name} = {show(value)}" for name, value in key.items()])
    if not key:
        return f"{head}:"
    return f"{head}: {named}; {few(rest)}." if rest else f"{head}: {named}."
