"""A small schema, and ways to get its replica stuck."""

from lab import run

SCHEMA = (
    "CREATE TABLE ORDERS (ID INTEGER PRIMARY KEY, NUM INTEGER UNIQUE, NOTE BLOB SUB_TYPE TEXT)",
    "CREATE TABLE ITEM (ID INTEGER PRIMARY KEY, ORDER_ID INTEGER, NAME VARCHAR(20), NOTE BLOB SUB_TYPE TEXT)",
    "CREATE TABLE TALLY (N INTEGER)",  # no key, so a double apply shows
    "CREATE SEQUENCE TICKET",
)
FOREIGN_KEY = "ALTER TABLE ITEM ADD CONSTRAINT FK_ITEM_ORDER FOREIGN KEY (ORDER_ID) REFERENCES ORDERS"


def strict_shop(lab, *more, **options):
    return lab.create(*SCHEMA, FOREIGN_KEY, *more, **options)


def lax_shop(lab, *more, **options):
    """Only the replica has the foreign key."""
    return lab.create(*SCHEMA, *more, replica_only=[FOREIGN_KEY], **options)


def order(id, num="NULL", note="NULL"):
    return f"INSERT INTO ORDERS (ID, NUM, NOTE) VALUES ({id}, {num}, {note})"


def item(id, parent, note="NULL"):
    return f"INSERT INTO ITEM (ID, ORDER_ID, NAME, NOTE) VALUES ({id}, {parent}, 'item {id}', {note})"


def tally(n):
    return f"INSERT INTO TALLY VALUES ({n})"


def loop(first, last, body):
    return (
        f"EXECUTE BLOCK AS DECLARE N INTEGER = {first}; BEGIN WHILE (N <= {last}) DO BEGIN {body}; N = N + 1; END END"
    )


def orphan(lab, *more, id=1, parent=812):
    """Commit a child whose parent the journal never carries. Returns the transaction's number."""
    lab.unpublished(order(parent))
    return lab.commit(*more, item(id, parent))


def flushed(connection, *statements):
    """Run statements, and get them into the journal while their transaction stays open: an undo flushes at once."""
    return run(
        connection, *statements, "SAVEPOINT FLUSH", tally(-1), "ROLLBACK TO SAVEPOINT FLUSH", "RELEASE SAVEPOINT FLUSH"
    )


def stick(lab, text="At segment"):
    lab.ship()
    return lab.wait_stuck(text)


def numbers(lab, sql="SELECT N FROM TALLY"):
    return sorted(value for (value,) in lab.rows(sql))


def evidence(lab):
    """All that a dry run must leave as it was."""
    files = {path.name: path.read_bytes() for path in lab.source.iterdir()}
    counters = lab.rows("SELECT GEN_ID(RDB$CONSTRAINT_NAME, 0), GEN_ID(RDB$FIELD_NAME, 0) FROM RDB$DATABASE")
    return lab.contents(), lab.sequences(), files, counters, lab.replication_sequence()


def actions(lab, action):
    return [decision["transaction"] for decision in lab.json("decisions", "--action", action)["decisions"]]
