"""The lab itself: Firebird replicates in it, and gets stuck in it, with no help from fbreplay."""

import struct

import pytest

from lab import run, wait_for

SCHEMA = (
    "CREATE TABLE PARENT (ID INTEGER PRIMARY KEY, NOTE BLOB SUB_TYPE TEXT)",
    "CREATE TABLE CHILD (ID INTEGER PRIMARY KEY, PARENT_ID INTEGER REFERENCES PARENT)",
    "CREATE SEQUENCE IDS",
)


@pytest.mark.parametrize("dialect", [1, 3])
def test_changes_replicate(lab, dialect):
    lab.create(*SCHEMA, dialect=dialect)
    assert lab.rows("SELECT RDB$GET_CONTEXT('SYSTEM', 'ENGINE_VERSION') FROM RDB$DATABASE")[0][0][:3] == lab.engine
    assert lab.rows("SELECT MON$SQL_DIALECT FROM MON$DATABASE") == [(dialect,)]
    lab.commit("INSERT INTO PARENT VALUES (GEN_ID(IDS, 1), 'één')")
    lab.wait_caught_up()
    assert lab.rows("SELECT * FROM PARENT") == [(1, "één")]
    lab.assert_resumed()
    lab.validate()


def test_a_missing_parent_stops_the_replica_until_it_is_put_there(lab):
    lab.create(*SCHEMA)
    lab.commit("INSERT INTO PARENT (ID) VALUES (1)")
    lab.unpublished("INSERT INTO PARENT (ID) VALUES (2)")
    lab.cut()
    lab.commit("INSERT INTO CHILD VALUES (1, 2)")
    lab.ship()
    assert lab.wait_stuck("FOREIGN KEY") == (2, 48)
    assert lab.rows("SELECT ID FROM PARENT") == [(1,)]
    lab.on_replica("INSERT INTO PARENT (ID) VALUES (2)")
    lab.assert_resumed()


def test_an_open_transaction_is_listed_in_the_control_file(lab):
    lab.create(*SCHEMA, buffer_size=100)
    writer = lab.primary()
    number = run(writer, *(f"INSERT INTO PARENT (ID) VALUES ({id})" for id in range(20)))
    wait_for(lab.cut, "the primary to write blocks that no commit has flushed")
    lab.wait_caught_up()
    assert lab.control().open == {number: 1}
    writer.commit()
    lab.assert_resumed()


def test_a_paused_server_applies_nothing_and_a_killed_one_comes_back(lab):
    lab.create(*SCHEMA)
    with lab.paused():
        lab.commit("INSERT INTO PARENT (ID) VALUES (1)")
        lab.ship()
        assert str(lab.source) in lab.config.read_text()
        with pytest.raises(AssertionError, match="Waited"):
            wait_for(lab.control_path.exists, "the apply loop's next round", seconds=2.5)
    lab.wait_caught_up()
    lab.kill()
    lab.start()
    lab.assert_resumed()


def test_validation_bears_an_orphan_back_version_but_no_other_finding(lab):
    updated_row = ("CREATE TABLE T (N INTEGER)", "INSERT INTO T VALUES (1)", "UPDATE T SET N = 2")
    lab.create(replica_only=updated_row)
    (found,) = lab.rows(
        "SELECT RDB$RELATION_ID, MON$PAGE_SIZE FROM RDB$RELATIONS, MON$DATABASE WHERE RDB$RELATION_NAME = 'T'"
    )
    table, size = found
    lab.stop()
    content = bytearray(lab.replica_path.read_bytes())
    (page,) = (
        start
        for start in range(0, len(content), size)
        if struct.unpack_from("<B19xHH", content, start) == (5, table, 2)  # a data page with the row's two versions
    )

    def start_with(place, layout, value):
        lab.stop()
        struct.pack_into(layout, content, place, value)
        lab.replica_path.write_bytes(content)
        lab.start()

    row = page + struct.unpack_from("<H", content, page + 24)[0]
    start_with(row + 4, "<I", 0)  # the link to the old version
    assert "record level warnings" in lab.gfix("-v", "-full").stdout
    lab.validate()

    start_with(page + 1, "<B", 2)  # the page says that it is full, and its pointer page does not
    with pytest.raises(AssertionError, match="pointer page warnings"):
        lab.validate()

    start_with(row, "<I", 1000)  # a transaction that never began
    with pytest.raises(AssertionError, match="record level errors"):
        lab.validate()
