"""Why a replica stops, and what is known of each cause. All patterns of the engine's errors are here.

The log has an error's text and none of its codes, so a pattern is all that can tell its cause.
"""

import re
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Cause(StrEnum):
    """The cause of a failure, a diagnosis or an error. Each value is the member's name in lower case."""

    MISSING_PARENT = auto()
    PARENT_OUT_OF_ORDER = auto()
    TRANSIENT_ROW = auto()
    JOURNAL_ORDER = auto()
    DUPLICATE_KEY = auto()
    NO_KEY = auto()
    BLOB_ERROR = auto()
    DDL_FAILED = auto()
    MISSING_TABLE = auto()
    MISSING_SEQUENCE = auto()
    FORMAT_MISMATCH = auto()
    MISSING_SEGMENT = auto()
    DAMAGED_SEGMENT = auto()
    MISSING_START = auto()
    FOREIGN_SEGMENT = auto()
    CONTROL_FILE = auto()
    LOCAL_LOCK = auto()
    NOT_A_REPLICA = auto()
    DATABASE_UNAVAILABLE = auto()
    NO_PRIVILEGE = auto()
    SQL_FAILED = auto()
    DEPENDS = auto()
    UNDECIDED = auto()
    INSERT_EXISTS = auto()
    UPDATE_MISSING = auto()
    UPDATE_DIFFERS = auto()
    DELETE_MISSING = auto()
    DELETE_DIFFERS = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class CauseFacts:
    """What is known of a cause. The texts may name `{table}`, `{sequence}` and `{constraint}`."""

    pattern: str | None = None
    """Matches the start of an engine's message that has this cause and no other."""
    explanation: str | None = None
    """For a failure whose message says all that there is to know."""
    prevention: str | None = None
    is_in_the_data: bool = False
    """One transaction's rows are at fault, so `--on-error quarantine` may set that transaction aside."""


_USE_NBACKUP = "Run no DDL while publication is off, and make replicas with nbackup, never with gbak."
_DELIVER_WHOLE = (
    "Deliver segments in order, each under a temporary name outside the source directory. Then rename each file into "
    "the source directory."
)
_NO_UNIQUE_KEY = r"Table .* has no unique key"

# The first pattern that matches wins. A foreign key's message fits several causes, so it has no pattern.
_FACTS = {
    Cause.MISSING_TABLE: CauseFacts(
        pattern=r"Table .* is not found",
        explanation="The replica has no table {table}.",
        prevention="Run no DDL while publication is off. If {table} is not wanted here, stop publishing it.",
        is_in_the_data=True,
    ),
    Cause.MISSING_SEQUENCE: CauseFacts(
        pattern=r"Generator .* is not found",
        explanation="The replica has no sequence {sequence}.",
        prevention=_USE_NBACKUP,
    ),
    Cause.FORMAT_MISMATCH: CauseFacts(
        pattern=r"Record format with length \d+ is not found",
        explanation="The row fits no layout that the replica's {table} has ever had, so the two tables differ.",
        prevention=_USE_NBACKUP,
        is_in_the_data=True,
    ),
    Cause.NO_KEY: CauseFacts(
        pattern=rf"{_NO_UNIQUE_KEY}|Record in table .* is ambiguously identified",
        explanation="{table} has no key that tells this row from the others, so the engine cannot find it.",
        prevention="Give {table} a primary key on the primary. Until then, each update or delete in it stops the "
        "server.",
        is_in_the_data=True,
    ),
    Cause.BLOB_ERROR: CauseFacts(
        pattern=r"cannot update old BLOB|Blob \d+\.\d+ is not found",
        explanation="The primary did not journal a blob of this row, so the journal cannot supply its content.",
        prevention="Older engines journal some blobs wrongly. Upgrade the primary to the newest point release.",
        is_in_the_data=True,
    ),
    Cause.MISSING_START: CauseFacts(
        pattern=r"Transaction \d+ is not found",
        explanation="The segment in which this transaction starts is gone.",
        prevention="Keep archived segments until the replica is past every transaction that began in them.",
        is_in_the_data=True,
    ),
    Cause.NOT_A_REPLICA: CauseFacts(pattern=r"Database is not in the replica mode"),
    Cause.DATABASE_UNAVAILABLE: CauseFacts(pattern=r"Replication is impossible for read-only|database .* shutdown"),
    Cause.MISSING_SEGMENT: CauseFacts(pattern=r"Required segment \d+ is missing", prevention=_DELIVER_WHOLE),
    Cause.LOCAL_LOCK: CauseFacts(
        pattern=r"(?s).*(lock time-out|lock conflict|is in use)",
        explanation="A transaction on the replica holds a lock that this change needs.",
        prevention="Keep transactions on the replica short and read-only.",
    ),
    Cause.CONTROL_FILE: CauseFacts(pattern=r"Control file .* appears corrupted"),
    Cause.DAMAGED_SEGMENT: CauseFacts(pattern=r"Journal file .* read failed", prevention=_DELIVER_WHOLE),
    Cause.DUPLICATE_KEY: CauseFacts(
        pattern=r"violation of PRIMARY or UNIQUE KEY|attempt to store duplicate value",
        explanation="Another {table} row on the replica has this value in unique key {constraint}.",
        prevention="Keep the replica read-only (gfix -replica read_only), so that it has no rows of its own.",
        is_in_the_data=True,
    ),
    Cause.DDL_FAILED: CauseFacts(
        pattern=r"unsuccessful metadata update|Cannot make field",
        explanation="The primary ran this statement, but the replica refuses it.",
        prevention="Run DDL on the primary only, and keep the replica read-only.",
    ),
    Cause.MISSING_PARENT: CauseFacts(
        explanation="The row's parent is not on the replica.",
        prevention="Publish every table that a foreign key refers to, and write nothing while publication is off.",
        is_in_the_data=True,
    ),
    Cause.PARENT_OUT_OF_ORDER: CauseFacts(
        prevention="The primary accepts a child before its parent, so the primary lacks {constraint}. Add that key on "
        "the primary, or drop it on the replica.",
        is_in_the_data=True,
    ),
    Cause.TRANSIENT_ROW: CauseFacts(
        prevention="Keep transactions on the primary short. This failure comes from transactions that overlap."
    ),
    Cause.JOURNAL_ORDER: CauseFacts(
        prevention="The primary journalled a transaction's end late. Upgrade the primary to the newest point release."
    ),
    Cause.FOREIGN_SEGMENT: CauseFacts(
        prevention="Keep only this primary's segments in the source directory, with one file for each segment; set "
        "source_guid in replication.conf."
    ),
    Cause.UNKNOWN: CauseFacts(explanation="fbreplay does not know this error, and makes no guess."),
}


def facts_of(cause: Cause) -> CauseFacts:
    return _FACTS.get(cause, CauseFacts())


def cause_of_message(message: str) -> Cause | None:
    """The cause that an engine's message names by itself, if it names one."""
    for cause, facts in _FACTS.items():
        if facts.pattern and re.match(facts.pattern, message):
            return cause
    return None


def fails_every_row_like_it(message: str) -> bool:
    """Will each row of the same table, kind and length fail with this message too?"""
    if cause_of_message(message) in (Cause.MISSING_TABLE, Cause.FORMAT_MISMATCH):
        return True
    return bool(re.match(_NO_UNIQUE_KEY, message))


def concurrent_transaction(message: str | None) -> int | None:
    """The number of the replica's transaction that a lock conflict names."""
    named = re.search(r"concurrent transaction number is (\d{1,18})", message or "")
    return int(named[1]) if named else None


def names_in_message(message: str) -> set[str]:
    """Each word in capitals, and each quoted text: the objects that the message may name."""
    return {*re.findall(r"[A-Z][A-Z0-9_$]*\b", message), *re.findall(r'"([^"]+)"', message)}


class DdlRefusal(Enum):
    """Why the replica refuses a DDL statement. Each value is the pattern of the engine's message."""

    ALREADY_THERE = r'already exists|violation of PRIMARY or UNIQUE KEY constraint "RDB\$INDEX'
    LACKS_PRIVILEGE = r"(?mi)^no (permission for|.*privilege)"
    BROKEN_BY_ROWS = r"NOT NULL|duplicate value|violation of (PRIMARY|FOREIGN)"


def ddl_refusal(message: str | None) -> DdlRefusal | None:
    return next((refusal for refusal in DdlRefusal if re.search(refusal.value, message or "")), None)
