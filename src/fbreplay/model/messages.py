"""Every error and warning that Firebird 4.0.0 to 5.0.4 writes to replication.log, and what each one means.

The log has an error's text and none of its codes, so a pattern is all that can tell its cause. The texts are those of
ReplServer.cpp and of the files in src/jrd/replication, followed by the engine's errors that those files pass on.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from fbreplay.model.causes import Cause


class Ending(Enum):
    """What shows that a message no longer holds."""

    PASSED = auto()
    """A block raised it, and the position has passed that block."""
    MOVED = auto()
    """No block raises it. The position has moved since."""
    SERVER_MOVED = auto()
    """The same, but a run of fbreplay proves nothing: the fault is in the server's own process or account."""
    VERIFIED = auto()
    """Changes may be lost for good. Only a later `verify` shows that none is."""
    HARMLESS = auto()
    """It does not keep changes from an asynchronous replica."""


@dataclass(frozen=True, slots=True)
class Message:
    """One kind of message. `pattern` matches the start of its text."""

    pattern: str
    cause: Cause
    meaning: str
    next_step: str
    ending: Ending = Ending.PASSED


_DIAGNOSE = "Run `fbreplay diagnose` on the replica's host, with a password and without --no-probe, for the remedies."
_WITH_PRIMARY = "Run `fbreplay diagnose --primary DSN` on the replica's host, without --no-probe, for the remedies."
_WITH_ARCHIVE = "Run `fbreplay diagnose --archive DIR` on the replica's host, with the primary's archive as DIR."
_VERIFY = "run `fbreplay verify --primary DSN` to compare the replica's rows with the primary's"
_ACCESS = "Give the account that runs Firebird read and write access to the source directory and the files in it."
_NO_TABLE = r"Table .* is not found"
_NO_FORMAT = r"Record format with length \d+ is not found"
_NO_UNIQUE_KEY = r"Table .* has no unique key"
RESYNC = "Run `fbreplay resync --primary DSN`, which takes a new position and mends the rows that differ."
DDL_WAS_OPEN = (
    "Whether both databases choose the same names, such as INTEG_7, for DDL that was under way on the primary. If they "
    "do not, the server stops when such a name is used, and `fbreplay diagnose --primary` has the remedy."
)
HELD_FROM_BEFORE = (
    "The quarantine holds entries from before this run. Do not retry them: the replica has the primary's rows now. "
    "See `fbreplay quarantine list`."
)
SEED = "Make the replica again from a new copy of the primary: `fbreplay seed` prints the steps."

CONFIGURATION_ERROR = Message(
    r"Incorrect entry in ",
    Cause.CONFIGURATION,
    "When the server started, it found an error in replication.conf, or could not use a directory that the file names. "
    "After that, the server does not feed the replica, and does not try again.",
    "Correct the file or the directory, and restart the server.",
    Ending.SERVER_MOVED,
)
FENCE_ERROR = Message(
    r"Control file .* appears corrupted",
    Cause.CONTROL_FILE,
    "The control file is damaged, or an fbreplay run has fenced it to keep the server out.",
    "Do not delete the control file. Run `fbreplay diagnose` on the replica's host, which tells the two apart.",
    Ending.MOVED,
)
TURNED_AWAY = Message(
    r"Control file .* open failed \(error: 32\)",  # ERROR_SHARING_VIOLATION
    Cause.FILE_ACCESS,
    "Another program had the control file open, so the server on Windows stepped back. That is how fbreplay keeps it "
    "out during a run, a dry run or a diagnosis, and it does no harm.",
    "Wait for the server's next try, after apply_error_timeout. If no fbreplay was running, keep backup programs and "
    "virus scanners out of the source directory.",
    Ending.MOVED,
)
MISSING_SEGMENT = Message(
    r"Required segment (\d{1,20}) is missing",
    Cause.MISSING_SEGMENT,
    "The server needs a segment that is not in the source directory, or that it cannot read there.",
    f"Copy that segment from the primary's archive, or check its owner and size. {_WITH_ARCHIVE}",
    Ending.MOVED,
)

# In each list, the first pattern that matches wins.
_OF_THE_LOOP = (
    CONFIGURATION_ERROR,
    FENCE_ERROR,
    TURNED_AWAY,
    MISSING_SEGMENT,
    Message(
        r"Control file (.* )?(cannot be written|write failed|open failed|lock failed)",
        Cause.FILE_ACCESS,
        "The server cannot open, lock or write its control file in the source directory.",
        f"Check that the disk is not full, and that the file system gives locks. {_ACCESS}",
        Ending.SERVER_MOVED,
    ),
    Message(
        r"Journal file .* (open|fstat|seek|unlink|rename) failed",
        Cause.FILE_ACCESS,
        "The server cannot open or delete a file in the source directory.",
        f"{_ACCESS} Check that no other program holds or removes the files there.",
        Ending.SERVER_MOVED,
    ),
    Message(
        r"operating system directive (opendir|readdir|Find\w+File\w*) failed",
        Cause.FILE_ACCESS,
        "The server cannot list the source directory.",
        f"Check that the directory exists, and that its share is mounted. {_ACCESS}",
        Ending.SERVER_MOVED,
    ),
    Message(
        r"Journal file .* read failed",
        Cause.DAMAGED_SEGMENT,
        "A segment ends in the middle of a block, or the disk cannot read it.",
        _WITH_ARCHIVE,
        Ending.MOVED,
    ),
    Message(
        r"Journal file .* was unexpectedly changed",
        Cause.DAMAGED_SEGMENT,
        "A segment changed while the server was reading the source directory. The server tries again by itself.",
        "Copy each segment under a temporary name outside the source directory, and then rename it into place.",
        Ending.MOVED,
    ),
    Message(
        r"Replica database was replaced but found to have zero",
        Cause.CONTROL_FILE,
        "The replica's file was replaced by a copy with no replication sequence: one that was restored by gbak, or "
        "fixed up by nbackup without -SEQ. The control file does not belong to that copy.",
        RESYNC,
        Ending.MOVED,
    ),
    Message(
        r"Replica database was replaced",
        Cause.CONTROL_FILE,
        "The replica's file was replaced by an older copy. It lacks changes that the control file counts as applied.",
        RESYNC,
        Ending.MOVED,
    ),
    Message(
        r"Deleting segment \d+ due to fast forward|Segment \d+ \(\d+ bytes\) is scanned",
        Cause.FAST_FORWARD,
        "The server passed over segments without applying them, because the replica's sequence said that it had them. "
        "That is right for a fresh copy of the primary. In any other case, their changes are lost.",
        f"To be sure, {_VERIFY}.",
        Ending.VERIFIED,
    ),
)
CONFLICT = Message(
    r"Record being (?:inserted into|updated in|deleted from) table (.+) (?:already|does not) exist",
    Cause.CONFLICT_RESOLVED,
    "The replica's row was not as the primary had it. The engine overwrote, inserted or ignored the row, and went on.",
    f"Other rows may differ too, so {_VERIFY}.",
    Ending.HARMLESS,
)
_OF_THE_APPLIER = (
    CONFLICT,
    Message(_NO_TABLE, Cause.MISSING_TABLE, "The replica lacks a table.", _WITH_PRIMARY),
    Message(r"Generator .* is not found", Cause.MISSING_SEQUENCE, "The replica lacks a sequence.", _WITH_PRIMARY),
    Message(
        _NO_FORMAT,
        Cause.FORMAT_MISMATCH,
        "A table has other columns on the replica than on the primary.",
        _WITH_PRIMARY,
    ),
    Message(
        rf"{_NO_UNIQUE_KEY}|Record in table .* is ambiguously identified",
        Cause.NO_KEY,
        "No key tells the row that is to be updated or deleted from the other rows.",
        _DIAGNOSE,
    ),
    Message(
        r"Record in table .* cannot be located",
        Cause.UPDATE_MISSING,
        "The replica lacks a row that the primary has updated or deleted.",
        _WITH_PRIMARY,
    ),
    Message(
        r"cannot update old BLOB|Blob \d+\.\d+ is not found|invalid BLOB ID|BLOB not found",
        Cause.BLOB_ERROR,
        "The primary journalled a blob twice, or not at all.",
        _DIAGNOSE,
    ),
    Message(
        r"Transaction \d+ is not found",
        Cause.MISSING_START,
        "The server has not seen the start of this transaction. The segment that has the start may be gone.",
        _WITH_ARCHIVE,
    ),
    Message(
        r"Transaction \d+ already exists",
        Cause.FOREIGN_SEGMENT,
        "The server met the start of one transaction twice. A segment is there twice, or comes from another primary.",
        _DIAGNOSE,
    ),
    Message(
        r"Transaction \d+ has no savepoints|Replication block is malformed",
        Cause.DAMAGED_SEGMENT,
        "A block of the segment makes no sense to the engine, so the file may be damaged.",
        _WITH_ARCHIVE,
    ),
    Message(
        r"Unsupported replication protocol version",
        Cause.DAMAGED_SEGMENT,
        "A block has a protocol version that this server does not know. The primary runs a newer Firebird, or the "
        "segment is damaged.",
        f"Upgrade the replica's server to the primary's version. If the two are the same: {_WITH_ARCHIVE}",
    ),
    Message(
        r"Database is not in the replica mode",
        Cause.NOT_A_REPLICA,
        "The database is not in replica mode.",
        "Check that it is not the primary, nor a promoted replica. Then run gfix -replica read_only on it.",
        Ending.MOVED,
    ),
    Message(
        r"Replication is impossible for read-only|attempted update on read-only database",
        Cause.DATABASE_UNAVAILABLE,
        "The database file is in read-only mode, in which not even replication can write.",
        "Run gfix -mode read_write on it. Its replica mode keeps users from writing.",
    ),
    Message(
        r"(Missing system privilege|System privilege .* is missing|Unable to perform operation)",
        Cause.NO_PRIVILEGE,
        "The user who applies the changes lacks a system privilege, such as REPLICATE_INTO_DATABASE.",
        "Grant that privilege to the user on the replica, or replicate as SYSDBA.",
    ),
)
_OF_THE_ENGINE = (
    Message(
        r"(database .*|connection) shutdown",
        Cause.DATABASE_UNAVAILABLE,
        "The database was shut down, or someone ended the server's attachment to it.",
        "If the database is still shut down, run gfix -online on it. The server then tries again by itself.",
        Ending.MOVED,
    ),
    Message(
        r'I/O error during "(open|CreateFile|lock)|unavailable database|file .* is not a valid database'
        r"|unsupported on-disk structure|Database already opened|Use of database at location|Missing database encrypt",
        Cause.DATABASE_UNAVAILABLE,
        "The server cannot open the database that replication.conf names.",
        "Check the path in replication.conf, the file's owner, and that no other program has the file open.",
        Ending.SERVER_MOVED,
    ),
    Message(
        r"I/O error|No free space|unable to allocate memory|operating system directive",
        Cause.DATABASE_UNAVAILABLE,
        "The replica's host has run out of disk space or memory, or its disk has failed.",
        "Make room, and check the disk. The server then tries again by itself.",
    ),
    Message(
        r"internal Firebird consistency check|database file appears corrupt",
        Cause.DATABASE_UNAVAILABLE,
        "The engine has found the replica's database inconsistent, and has stopped working with it.",
        "Upgrade to the newest point release, restart the server, and check the replica with gfix -v -full.",
    ),
    Message(
        r"(?s).*(lock time-out|lock conflict|is in use)",
        Cause.LOCAL_LOCK,
        "A transaction on the replica holds a lock that this change needs.",
        "End that transaction. `fbreplay diagnose`, with a password, names who holds the lock.",
    ),
    Message(
        r"deadlock|update conflicts with concurrent update|read conflicts with concurrent update",
        Cause.UPDATE_CONFLICT,
        "The change collides with another transaction: one of a user of the replica, or one from the journal.",
        _DIAGNOSE,
    ),
    Message(
        r"violation of PRIMARY or UNIQUE KEY|attempt to store duplicate value",
        Cause.DUPLICATE_KEY,
        "Another row on the replica has this row's value in a unique key.",
        _WITH_PRIMARY,
    ),
    Message(
        r"violation of FOREIGN KEY",
        Cause.MISSING_PARENT,
        "A row's parent was not on the replica. The parent may come later in the journal, or not at all.",
        _WITH_PRIMARY,
    ),
    Message(
        r"unsuccessful metadata update|Cannot make field|Dynamic SQL Error|no permission for|invalid request BLR",
        Cause.DDL_FAILED,
        "The primary ran a statement that the replica refuses.",
        _WITH_PRIMARY,
    ),
    Message(
        r"arithmetic exception|conversion error|Malformed string|key size exceeds|Expression evaluation error",
        Cause.BAD_VALUE,
        "A value does not fit a column or an index, which may be defined otherwise on the replica than on the primary.",
        _WITH_PRIMARY,
    ),
)
_MEND_ARCHIVING = (
    "On the primary, check journal_archive_command, and that the archive directory is mounted, writable and not full."
)
_RECONNECT = f"Then reconnect the primary's clients, or restart its server, and {_VERIFY}."
_OF_THE_PRIMARY = (
    Message(
        r"Incorrect entry in .*(\n.* specifies (unknown key|empty value of key): .*)+\Z",
        Cause.CONFIGURATION,
        "The primary's section of replication.conf has a setting that the server ignores.",
        "Correct that setting. The server reads it when it next opens the database.",
        Ending.HARMLESS,
    ),
    Message(
        r"Incorrect entry in |Replication plugin .* is not found",
        Cause.CONFIGURATION,
        "The primary could not use its section of replication.conf, so it may have committed changes without "
        "journalling them.",
        f"Correct the file, or the directory or plugin that it names. {_RECONNECT}",
        Ending.VERIFIED,
    ),
    Message(
        r"Replication is stopped due to critical error",
        Cause.JOURNAL_STOPPED,
        "After an error, the primary stopped journalling for a connection. What that connection commits from then on "
        "never reaches the replica.",
        f"Correct the error that comes before this one in the primary's log. {_RECONNECT}",
        Ending.VERIFIED,
    ),
    Message(
        r"Cannot execute journal archive command|Unexpected result .* while executing|Cannot copy journal segment",
        Cause.NOT_ARCHIVED,
        "The primary cannot archive a segment. It tries again, and stops journalling once its journal is full.",
        _MEND_ARCHIVING,
        Ending.MOVED,
    ),
    Message(
        r"Out of available space in journal segments, waiting",
        Cause.NOT_ARCHIVED,
        "The primary's journal is full, because its segments are not archived. Commits wait for up to a minute.",
        f"{_MEND_ARCHIVING} If archiving is only slow, raise journal_segment_count.",
        Ending.MOVED,
    ),
    Message(
        r"Out of available space in journal segments",
        Cause.JOURNAL_STOPPED,
        "The primary's journal stayed full, so the primary could not journal a change.",
        f"{_MEND_ARCHIVING} {_RECONNECT}",
        Ending.VERIFIED,
    ),
    Message(
        r"Destination journal file .* exists, it will be overwritten",
        Cause.SEGMENT_OVERWRITTEN,
        "The primary has archived a segment over another one with the same number. The replica applies only one of "
        "the two, so it may lack changes.",
        f"Check that no other database uses this archive and file prefix, and {_VERIFY}.",
        Ending.VERIFIED,
    ),
    Message(
        r"Journal file .* rename to .* failed",
        Cause.FILE_ACCESS,
        "The primary could not reuse a file of its journal, and has made a new file instead.",
        "Keep other programs, such as virus scanners, out of the journal directory.",
        Ending.HARMLESS,
    ),
    Message(
        r"Multiple active journal segments found",
        Cause.JOURNAL_STOPPED,
        "The primary's journal directory has two segments that are both being written, so the primary cannot journal.",
        f"Stop the primary's server, and check that only this database uses the journal directory. {_RECONNECT}",
        Ending.VERIFIED,
    ),
    Message(
        r"Journal file .* (mapping|seek|truncate|write) failed|Shared memory locking failed|I/O error"
        r"|operating system directive|unable to allocate memory|Implementation limit exceeded",
        Cause.JOURNAL_STOPPED,
        "The primary could not write its journal, so the journal may lack changes.",
        f"On the primary, check the journal directory's free space and permissions. {_RECONNECT}",
        Ending.VERIFIED,
    ),
)
_FROM_A_SYNC_REPLICA = Message(
    r"Unable to complete network request|Error (reading|writing) data|Your user name and|connection (rejected|lost)",
    Cause.SYNC_REPLICA,
    "A synchronous replica or a replication plugin could not be reached, or refused a change. That replica may now "
    "lack changes.",
    "Check the host, the login and the replica mode of each sync_replica. fbreplay does not repair such replicas.",
    Ending.HARMLESS,
)
_UNKNOWN_OF_THE_PRIMARY = Message(
    "",
    Cause.UNKNOWN,
    "fbreplay does not know this message. The primary may have failed to journal a change.",
    f"Correct what the message names. {_RECONNECT}",
    Ending.VERIFIED,
)
_UNKNOWN = Message("", Cause.UNKNOWN, "fbreplay does not know this error, and makes no guess.", _DIAGNOSE)


def _first(messages: tuple[Message, ...], text: str) -> Message | None:
    return next((message for message in messages if re.match(message.pattern, text, re.I)), None)


def replica_message(text: str) -> Message:
    return _first((*_OF_THE_LOOP, *_OF_THE_APPLIER, *_OF_THE_ENGINE), text) or _UNKNOWN


def primary_message(text: str) -> Message:
    """The primary also logs whatever a synchronous replica answers. If that stops its journal, it says so next."""
    text = text.removeprefix("Replication error\n")
    if own := _first(_OF_THE_PRIMARY, text):
        return own
    is_an_answer = _first((_FROM_A_SYNC_REPLICA, *_OF_THE_APPLIER, *_OF_THE_ENGINE), text)
    return _FROM_A_SYNC_REPLICA if is_an_answer else _UNKNOWN_OF_THE_PRIMARY


def cause_of_message(message: str) -> Cause | None:
    """The cause that an engine's message names by itself, if it names one."""
    known = replica_message(message)
    return None if known is _UNKNOWN else known.cause


def without_secrets(text: str) -> str:
    """The server quotes lines of replication.conf, and the archive command. Either can hold a password."""
    text = re.sub(r"(?s)(illegal line <|journal archive command(?: \(error -?\d+\))?: ).*", r"\1...", text)
    return re.sub(r"(?m)^[^\s:@]+:\S+@(?=.* specifies )", "", text)


def fails_every_row_like_it(message: str) -> bool:
    """Will each row of the same table, kind and length fail with this message too?"""
    return bool(re.match("|".join((_NO_TABLE, _NO_FORMAT, _NO_UNIQUE_KEY)), message))


def concurrent_transaction(message: str | None) -> int | None:
    """The number of the replica's transaction that a lock conflict names."""
    named = re.search(r"concurrent transaction number is (\d{1,18})", message or "")
    return int(named[1]) if named else None


def names_in_message(message: str) -> set[str]:
    """Each word in capitals, and each quoted text: the objects that the message may name."""
    return {*re.findall(r"[A-Z][A-Z0-9_$]*\b", message), *re.findall(r'"([^"]+)"', message)}


class DdlRefusal(Enum):
    """Why the replica refuses a DDL statement. Each value is the pattern of the engine's message."""

    ALREADY_THERE = (
        r'already exists|violation of PRIMARY or UNIQUE KEY constraint "RDB\$INDEX'
        r"|define a second PRIMARY KEY|Same set of columns cannot be used"
    )
    LACKS_PRIVILEGE = r"(?mi)^no (permission for|.*privilege)"
    BROKEN_BY_ROWS = r"NOT NULL|duplicate value|violation of (PRIMARY|FOREIGN)"


def ddl_refusal(message: str | None) -> DdlRefusal | None:
    return next((refusal for refusal in DdlRefusal if re.search(refusal.value, message or "")), None)
