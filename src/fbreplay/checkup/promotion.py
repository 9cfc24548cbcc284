"""May this replica take over? Only if it provably has all that the primary has committed."""

from collections.abc import Iterator

from fbreplay import sql
from fbreplay.checkup.report import Checkup, Risk, RiskKind
from fbreplay.checkup.sides import Side, Sides
from fbreplay.diagnosis.report import Diagnosis
from fbreplay.engine import monitor
from fbreplay.errors import FbreplayError
from fbreplay.model.words import count, first_few
from fbreplay.replica import Replica
from fbreplay.state.quarantine import REPLACED, Quarantine
from fbreplay.verification.api import verify
from fbreplay.verification.check import Status
from fbreplay.verification.report import Findings, VerifyOptions
from fbreplay.verification.sequences import Sequences, overtaken_sequences

_STOP_CLIENTS = "Disconnect the primary's clients, wait until the last segment is applied, and check again."
_SET_SEQUENCE = "Run this on the replica just after the promotion, before any client connects."
_MOST_NUMBERS = 10


def judge_promotion(sides: Sides, diagnosis: Diagnosis, found: Checkup, wait: float, status: Status | None) -> None:
    waiting = list(_still_to_come(diagnosis))
    found.findings += [*waiting, *_open_transactions(sides), *_held(sides.replica)]
    primary = sides.theirs
    if primary is None:
        found.findings += _without_the_primary(sides)
        return
    if waiting:
        found.unchecked.append("Rows and sequences are compared only when all segments are delivered and applied.")
        return
    found.findings += _sequences(sides, primary)
    found.findings += _rows(sides, primary, wait, status)
    database = primary.catalog.database
    if monitor.replication_sequence(database) != primary.facts.sequence:
        found.findings.append(
            Risk(RiskKind.NOT_DELIVERED, None, "The primary has written during this check.", _STOP_CLIENTS)
        )
    if clients := len(monitor.other_clients(database)):
        found.notes.append(
            f"The primary has {count(clients, 'client')}. What a client commits after this check is lost."
        )
    if sides.situation.other_feeds:
        found.unchecked.append(f"The replica's other feeds: {', '.join(sides.situation.other_feeds)}. Check each one.")


def _still_to_come(diagnosis: Diagnosis) -> Iterator[Risk]:
    lag = diagnosis.lag
    if lag is None:
        text = "A folder of segments could not be read, so it is not known what the replica still lacks."
        yield Risk(RiskKind.NOT_DELIVERED, None, text, "Run `fbreplay diagnose`, which names the obstacle.")
        return
    if undelivered := lag.segments - lag.not_applied.segments:
        text = f"The replica has not received {count(undelivered, 'segment')} that the primary has written."
        fix = f"{_STOP_CLIENTS} If the primary is down, copy them from its archive and from its journal directory."
        yield Risk(RiskKind.NOT_DELIVERED, None, text, fix)
    if lag.not_applied.segments:
        text = f"The replica has not applied {count(lag.not_applied.segments, 'segment')} that it has received."
        yield Risk(RiskKind.NOT_APPLIED, None, text, "Wait for the server, or run `fbreplay apply`.")


def _open_transactions(sides: Sides) -> Iterator[Risk]:
    """A transaction's first changes stay in the primary's memory, so the journal does not show all that are open."""
    numbers = set(sides.files.control.checkpoint.open if sides.files else ())
    if sides.theirs:
        numbers.update(monitor.writing_transactions(sides.theirs.catalog.database))
        if "MONITOR_ANY_ATTACHMENT" in sides.theirs.facts.missing_privileges:
            text = "This user cannot see the primary's open transactions."
            yield Risk(
                RiskKind.NOT_PROVED, None, text, "Check as SYSDBA, or with the privilege MONITOR_ANY_ATTACHMENT."
            )
    if numbers:
        text = (
            f"The replica has not seen the end of {count(len(numbers), 'transaction')} of the primary, with changes: "
            f"{first_few(sorted(numbers), _MOST_NUMBERS)}."
        )
        yield Risk(RiskKind.OPEN_TRANSACTION, None, text, f"Commit or roll back on the primary. {_STOP_CLIENTS}")


def _held(replica: Replica) -> Iterator[Risk]:
    """Rows that `verify --fix` has replaced are not the primary's, so they are no obstacle."""
    try:
        held = [entry.id for entry in Quarantine(replica.need_state_dir()).held() if entry.kind != REPLACED]
    except FbreplayError as error:
        yield Risk(RiskKind.NOT_PROVED, None, f"The quarantine cannot be read. {error.message}", error.hint)
        return
    if held:
        text = f"The quarantine holds changes that the replica lacks, in entry {first_few(held, _MOST_NUMBERS)}."
        fix = "See `fbreplay quarantine list`. Apply each entry with `quarantine retry`, or drop it."
        yield Risk(RiskKind.HELD_ENTRIES, None, text, fix)


def _without_the_primary(sides: Sides) -> Iterator[Risk]:
    text = "Without the primary, nothing proves that the replica has its last commits, its rows and its sequences."
    fix = (
        "Give --primary. If the primary is lost, copy every segment that is left in its archive and its journal "
        "directory into the source directory, and mend the other findings. Its last commits may still be lost."
    )
    yield Risk(RiskKind.NOT_PROVED, None, text, fix)
    for name, table, column, highest in overtaken_sequences(sides.ours.catalog):
        text = f"Sequence {name} would give out numbers that {table}.{column} holds already."
        yield Risk(RiskKind.SEQUENCE_BEHIND, table, text, _SET_SEQUENCE, [_setting(sides, name, highest)])


def _setting(sides: Sides, sequence: str, value: int) -> str:
    name = sql.quote(sequence, sides.ours.catalog.dialect)
    return f"SET GENERATOR {name} TO {value}"


def _sequences(sides: Sides, primary: Side) -> Iterator[Risk]:
    """Any number that the primary has given out may be in use somewhere, so none is excused."""
    for lag in Sequences(primary.catalog, sides.ours.catalog, (), all=True).open:
        if lag.own and lag.held is not None:  # one that the replica lacks is a finding of its own
            text = f"Sequence {lag.name} is {lag.wanted} on the primary, but {lag.held} on the replica."
            backfill = () if lag.falls else sides.backfill()
            fix = _SET_SEQUENCE if lag.falls else f"{_SET_SEQUENCE} Or run the command now, which raises it."
            yield Risk(
                RiskKind.SEQUENCE_BEHIND, None, text, fix, [_setting(sides, lag.own, lag.wanted)], backfill=backfill
            )


def _rows(sides: Sides, primary: Side, wait: float, status: Status | None) -> Iterator[Risk]:
    """Unpublished tables count too: their rows would be lost just the same."""
    if not sides.stored:
        return
    options = VerifyOptions(primary=primary.catalog.database.login, tables=list(sides.stored), wait=wait, limit=1)
    compared = verify(sides.replica, options, status)
    for table, kinds in _by_table(compared.differences).items():
        text = f"{table} differs from the primary's: {kinds}."
        if not sides.stored.get(table):
            text += " The table is not published."
        yield Risk(RiskKind.ROWS_DIFFER, table, text, "Copy the primary's rows.", backfill=sides.backfill(table))
    for table, kinds in _by_table(compared.undecided).items():
        text = f"{table} is not proved equal to the primary's: {kinds}."
        yield Risk(RiskKind.NOT_PROVED, table, text, "`fbreplay verify --table NAME` gives the reason.")
    if compared.on_their_way:
        text = f"The replica does not have {count(compared.on_their_way, 'changed row')} of the primary yet."
        yield Risk(RiskKind.NOT_APPLIED, None, text, _STOP_CLIENTS)


def _by_table(findings: Findings) -> dict[str, str]:
    tables: dict[str, list[str]] = {}
    for (table, kind), number in findings.counts.items():
        if table:
            tables.setdefault(table, []).append(f"{number:,} {kind}")
    return {table: ", ".join(kinds) for table, kinds in tables.items()}
