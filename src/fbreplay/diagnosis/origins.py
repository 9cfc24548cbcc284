"""Where a failure comes from, as far as the replica, the quarantine and the primary show."""

from fbreplay import sql
from fbreplay.engine import objects
from fbreplay.engine.connection import Database
from fbreplay.errors import FbreplayError
from fbreplay.journal.operations import Row
from fbreplay.journal.position import position
from fbreplay.model.causes import Cause, facts_of
from fbreplay.model.messages import DdlRefusal, concurrent_transaction, ddl_refusal
from fbreplay.model.results import Failure
from fbreplay.takeover.takeover import Takeover


def _lacks_role(failure: Failure) -> bool:
    return failure.cause == Cause.DDL_FAILED and ddl_refusal(failure.message) is DdlRefusal.LACKS_PRIVILEGE


def prevention(failure: Failure) -> str | None:
    if _lacks_role(failure):
        return "On the primary, run DDL as the object's owner or as SYSDBA, or upgrade to the newest point release."
    text = facts_of(failure.cause).prevention
    return text and text.format(constraint=failure.constraint, table=failure.operation and failure.operation.table)


def origin(takeover: Takeover, failure: Failure, published: set[str] | None) -> str | None:
    """`published` are the tables that the primary publishes, if it is at hand."""
    if failure.cause == Cause.LOCAL_LOCK:
        return who_holds_the_lock(takeover.live, concurrent_transaction(failure.message))
    if _lacks_role(failure):
        return (
            "The user may have run this statement under a role, such as RDB$ADMIN. The journal does not record the "
            "role."
        )
    if failure.cause == Cause.DUPLICATE_KEY and (entry := earlier_skip(takeover, failure)):
        return f"A change that frees this value was left out earlier: quarantine entry {entry}."
    if failure.cause != Cause.MISSING_PARENT or failure.parent is None:
        return None
    table = failure.parent.table
    if entry := earlier_skip(takeover, failure):
        return (
            f"The parent was left out earlier: quarantine entry {entry}. Each new child row of that parent stops the "
            "server again."
        )
    if published is None:  # a physical copy has the primary's list
        published = objects.published_tables(takeover.database) or None
    if published is not None and table not in published:
        return (
            f"{table} is not published, so none of its rows ever arrive. On the primary, run: "
            f"ALTER DATABASE INCLUDE TABLE {sql.quote(table)} TO PUBLICATION"
        )
    return None


def who_holds_the_lock(database: Database, transaction: int | None) -> str | None:
    holders = objects.lock_holders(database, transaction)
    if not holders:
        return None
    return f"The lock clears when this user ends the transaction or detaches: {'; or '.join(holders[:5])}."


def failing_row(takeover: Takeover, failure: Failure) -> Row | None:
    if failure.operation is None:
        return None
    at = position(failure.operation.segment, failure.operation.offset)
    *_, block = takeover.journal.blocks(position(failure.operation.segment, 0), at)
    return next((row for row in takeover.journal.operations(block) if row.at == at and isinstance(row, Row)), None)


def earlier_skip(takeover: Takeover, failure: Failure) -> int | None:
    """The quarantine entry with the change that this row lacks: its parent's insert, or its unique value's release."""
    row = failing_row(takeover, failure)
    keys = takeover.keys
    quarantine = takeover.ledger.quarantine
    if row is None:
        return None
    table = failure.parent.table if failure.parent else row.table
    footprint = keys.footprint(row)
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


def key_columns(takeover: Takeover, failure: Failure) -> list[str]:
    """The columns that identify the failing row, then those of the key that it breaks."""
    table = takeover.catalog.table(failure.operation.table) if failure.operation and failure.operation.table else None
    if table is None or not table.formats:
        return []
    ids = list(table.identity.fields) if table.identity else []
    ids += [id for key in table.unique_keys if key.name == failure.constraint for id in key.fields]
    ids += [id for key in table.foreign_keys if key.constraint == failure.constraint for id in key.fields]
    return table.column_names(tuple(dict.fromkeys(ids)))
