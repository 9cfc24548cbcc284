"""Where a failure comes from, as far as the replica, the quarantine and the primary show."""

import re

from fbreplay import sql
from fbreplay.engine import objects
from fbreplay.errors import FbreplayError
from fbreplay.journal.operations import Row
from fbreplay.journal.position import position
from fbreplay.model.results import Failure
from fbreplay.takeover.takeover import Takeover

LACKS_ROLE = re.compile(r"^no (permission for|.*privilege)", re.M | re.I)
_PREVENTION = {
    "parent_out_of_order": "The primary accepts this order, so it lacks {constraint}. Add it there, or drop it here.",
    "missing_parent": "Publish every table that a foreign key refers to, and write nothing while publication is off.",
    "transient_row": "Keep transactions on the primary short: this comes from those that overlap.",
    "journal_order": "The primary journalled a transaction's end late. Upgrade it to the newest point release.",
    "duplicate_key": "Keep the replica read-only (gfix -replica read_only), so that it has no rows of its own.",
    "no_key": "Give {table} a primary key on the primary. Until then, each update or delete in it stops the server.",
    "ddl_failed": "Run DDL on the primary only, and keep the replica read-only.",
    "missing_table": "Run no DDL while publication is off. If {table} is not wanted here, stop publishing it.",
    "missing_sequence": "Run no DDL while publication is off, and make replicas with nbackup, never with gbak.",
    "format_mismatch": "Run no DDL while publication is off, and make replicas with nbackup, never with gbak.",
    "blob_error": "Older engines journal some blobs wrongly. Upgrade the primary to the newest point release.",
    "missing_start": "Keep archived segments until the replica is past every transaction that began in them.",
    "local_lock": "Keep transactions on the replica short and read-only.",
}


def _lacks_role(failure: Failure) -> bool:
    return failure.cause == "ddl_failed" and bool(LACKS_ROLE.search(failure.message or ""))


def prevention(failure: Failure) -> str | None:
    if _lacks_role(failure):
        return "On the primary, run DDL as the object's owner or as SYSDBA, or upgrade to the newest point release."
    text = _PREVENTION.get(failure.cause)
    return text and text.format(constraint=failure.constraint, table=failure.operation and failure.operation.table)


def origin(takeover: Takeover, failure: Failure, published: set[str] | None) -> str | None:
    """`published` are the tables that the primary publishes, if it is at hand."""
    if failure.cause == "local_lock":
        number = re.search(r"concurrent transaction number is (\d+)", failure.message or "")
        holders = objects.lock_holders(takeover.live, int(number[1]) if number else None)
        return (
            f"It clears when this ends its transaction or detaches: {'; or '.join(holders[:5])}." if holders else None
        )
    if _lacks_role(failure):
        return "Its user may have run it under a role, such as RDB$ADMIN, which the journal does not carry."
    if failure.cause == "duplicate_key" and (entry := earlier_skip(takeover, failure)):
        return f"A change that frees this value was left out earlier: quarantine entry {entry}."
    if failure.cause != "missing_parent" or failure.parent is None:
        return None
    table = failure.parent.table
    if entry := earlier_skip(takeover, failure):
        return (
            f"The parent was left out earlier: quarantine entry {entry}. Each new child of it stops the server again."
        )
    if published is None:  # a physical copy has the primary's list
        published = objects.published_tables(takeover.database) or None
    if published is not None and table not in published:
        return (
            f"{table} is not published, so none of its rows ever arrive. On the primary, run: "
            f"ALTER DATABASE INCLUDE TABLE {sql.quote(table)} TO PUBLICATION"
        )
    return None


def failing_row(takeover: Takeover, failure: Failure) -> Row | None:
    if failure.operation is None:
        return None
    at = position(failure.operation.segment, failure.operation.offset)
    *_, block = takeover.journal.blocks(position(failure.operation.segment, 0), at)
    return next((row for row in takeover.journal.operations(block) if row.at == at and isinstance(row, Row)), None)


def earlier_skip(takeover: Takeover, failure: Failure) -> int | None:
    """The quarantine entry with the change that this row lacks: its parent's insert, or its unique value's release."""
    row, keys, quarantine = failing_row(takeover, failure), takeover.keys, takeover.ledger.quarantine
    if row is None:
        return None
    table, footprint = failure.parent.table if failure.parent else row.table, keys.footprint(row)
    try:
        for entry in (entry for entry in reversed(quarantine.entries()) if table in entry.tables):
            with quarantine.journal(entry.id) as journal:
                for kept in (item for block in journal.blocks() for item in journal.operations(block)):
                    if isinstance(kept, Row) and kept.table == table:
                        left = keys.footprint(kept)
                        if left.takes & footprint.needs if failure.parent else left.frees & footprint.takes:
                            return entry.id
    except FbreplayError:  # an unreadable quarantine must not stand in the way of a diagnosis
        return None
    return None
