"""The lab itself: Firebird replicates in it, and gets stuck in it, with no help from fbreplay."""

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
