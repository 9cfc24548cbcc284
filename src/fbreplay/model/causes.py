"""Why a replica stops, and what is known of each cause. `model.messages` has the messages that name one."""

from dataclasses import dataclass
from enum import StrEnum, auto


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
    UPDATE_CONFLICT = auto()
    BAD_VALUE = auto()
    CONFIGURATION = auto()
    FILE_ACCESS = auto()
    JOURNAL_STOPPED = auto()
    SYNC_REPLICA = auto()
    NOT_ARCHIVED = auto()
    NOT_DELIVERED = auto()
    NOT_APPLIED = auto()
    SEGMENT_OVERWRITTEN = auto()
    FAST_FORWARD = auto()
    CONFLICT_RESOLVED = auto()
    PRIMARY_UNAVAILABLE = auto()
    RUN_IN_PROGRESS = auto()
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

_FACTS = {
    Cause.MISSING_TABLE: CauseFacts(
        explanation="The replica has no table {table}.",
        prevention="Run no DDL while publication is off. If {table} is not wanted here, stop publishing it.",
        is_in_the_data=True,
    ),
    Cause.MISSING_SEQUENCE: CauseFacts(
        explanation="The replica has no sequence {sequence}.",
        prevention=_USE_NBACKUP,
    ),
    Cause.FORMAT_MISMATCH: CauseFacts(
        explanation="The row fits no layout that the replica's {table} has ever had, so the two tables differ.",
        prevention=_USE_NBACKUP,
        is_in_the_data=True,
    ),
    Cause.NO_KEY: CauseFacts(
        explanation="{table} has no key that tells this row from the others, so the engine cannot find it.",
        prevention="Give {table} a primary key on the primary. Until then, each update or delete in it stops the "
        "server.",
        is_in_the_data=True,
    ),
    Cause.BLOB_ERROR: CauseFacts(
        explanation="The primary did not journal a blob of this row, so the journal cannot supply its content.",
        prevention="Older engines journal some blobs wrongly. Upgrade the primary to the newest point release.",
        is_in_the_data=True,
    ),
    Cause.MISSING_START: CauseFacts(
        explanation="The segment in which this transaction starts is gone.",
        prevention="Keep archived segments until the replica is past every transaction that began in them.",
        is_in_the_data=True,
    ),
    Cause.MISSING_SEGMENT: CauseFacts(prevention=_DELIVER_WHOLE),
    Cause.LOCAL_LOCK: CauseFacts(
        explanation="A transaction on the replica holds a lock that this change needs.",
        prevention="Keep transactions on the replica short and read-only.",
    ),
    Cause.DAMAGED_SEGMENT: CauseFacts(prevention=_DELIVER_WHOLE),
    Cause.DUPLICATE_KEY: CauseFacts(
        explanation="Another {table} row on the replica has this value in unique key {constraint}.",
        prevention="Keep the replica read-only (gfix -replica read_only), so that it has no rows of its own.",
        is_in_the_data=True,
    ),
    Cause.DDL_FAILED: CauseFacts(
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
