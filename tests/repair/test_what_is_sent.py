"""Replays that go wrong, mostly in silence, if the journal is sent as it stands."""

import pytest
from firebird.driver import Isolation, tpb

from lab import run
from lab.files import split_segment
from shop import actions, flushed, item, numbers, order, orphan, stick, strict_shop, tally


def replay_all(lab, *options):
    """Have fbreplay, not the server, apply all that the primary has written."""
    with lab.paused():
        lab.ship()
        result = lab.json("apply", "--yes", *options)
        assert result["outcome"] == "applied"
        assert lab.contents() == lab.contents("primary")
    lab.assert_resumed()


def started(lab, *more, **options):
    strict_shop(lab, *more, **options).assert_resumed()
    return lab


def test_undone_and_rolled_back_work_stays_out_but_its_sequence_values_go_in(lab):
    writer = started(lab).primary()
    kept = run(writer, tally(1), "SAVEPOINT A", tally(2), "SAVEPOINT B", order(1), "ROLLBACK TO SAVEPOINT A", tally(3))
    run(writer, order(2), "DELETE FROM ORDERS", order(3, note="'x'"), "UPDATE ORDERS SET NOTE = 'y'")
    writer.commit()
    gone = flushed(writer, tally("GEN_ID(TICKET, 50)"))
    writer.rollback()
    run(writer, tally(4))  # engine 4.0 journals the sequence with the connection's next commit, 5.0 with the rollback
    writer.commit()

    replay_all(lab)

    assert (numbers(lab), lab.sequences(), set(actions(lab, "drop"))) == ([1, 3, 4], {"TICKET": 50}, {kept, gone})


@pytest.mark.parametrize("flush", [run, flushed], ids=["after", "around"])
def test_a_key_held_in_passing_does_not_touch_its_later_owner(lab, flush):
    slow = started(lab, order(1, 1), order(2, 2)).primary()
    flush(slow, order(8), order(20, 9), item(1, 20), "UPDATE ORDERS SET NUM = 7 WHERE ID = 1")
    run(slow, "UPDATE ORDERS SET NUM = 1 WHERE ID = 2", "UPDATE ORDERS SET NUM = 2, NOTE = 'swapped' WHERE ID = 1")
    run(slow, "DELETE FROM ORDERS WHERE ID = 8", "UPDATE ORDERS SET NUM = 10, NOTE = 'final' WHERE ID = 20")
    other = lab.primary()
    other.main_transaction.default_tpb = tpb(Isolation.SNAPSHOT, 0)
    run(other, order(8, note="'mine'"), order(30, 9), order(31, 7))
    other.commit()
    slow.commit()

    replay_all(lab, "--batch-size", 1)


def test_rows_that_refer_to_each_other_and_hold_a_key_in_passing(lab):
    started(lab, "ALTER TABLE ORDERS ADD LAST_ITEM INTEGER REFERENCES ITEM")
    lab.commit(order(1, 9), item(1, 1), "UPDATE ORDERS SET NUM = 10, LAST_ITEM = 1")

    replay_all(lab)


def test_a_large_transaction_with_large_blobs(lab):
    started(lab, buffer_size=20_000, segment_size=300_000)
    lab.commit(
        """EXECUTE BLOCK AS DECLARE I INTEGER = 0; DECLARE B BLOB SUB_TYPE TEXT = 'seed'; BEGIN
           WHILE (I < 19) DO BEGIN B = B || B; I = I + 1; END
           INSERT INTO ORDERS VALUES (0, 0, :B); INSERT INTO ORDERS VALUES (1, 1, '');
           WHILE (I < 2500) DO BEGIN INSERT INTO ITEM VALUES (:I, 0, 'x', :I); I = I + 1; END END""",
        "UPDATE ITEM SET NAME = 'y' WHERE MOD(ID, 3) = 0",
        "UPDATE ORDERS SET NUM = 5 WHERE ID = 0",
    )

    replay_all(lab)


def test_a_commit_that_is_journalled_late_keeps_its_place(lab):
    """The primary writes a commit block after the commit, so a dependent transaction's can come first."""
    started(lab)
    lab.commit(order(1, 1))
    lab.commit("UPDATE ORDERS SET NUM = 2")
    lab.commit(tally(1))
    (path,) = lab.cut()
    header, blocks = split_segment(path)
    assert len(blocks) == 6
    path.write_bytes(header + b"".join(blocks[index] for index in (0, 2, 3, 4, 5, 1)))

    replay_all(lab, "--batch-size", 1)


def test_the_server_is_kept_from_a_replay_that_would_remove_a_row(lab):
    strict_shop(lab)
    number = orphan(lab, tally(1))
    slow = lab.primary()
    passing = flushed(slow, order(8), "DELETE FROM ORDERS WHERE ID = 8")
    lab.commit(order(8, note="'mine'"))
    stick(lab)

    result = lab.json("apply", "--skip", number, "--yes", expect=1)

    assert (result["outcome"], result["waiting_for"], result["handed_back"]) == ("incomplete", [passing], False)
    slow.commit()
    stick(lab, "appears corrupted")
    found = lab.json("diagnose", expect=1)
    assert found["state"] == "waiting"
    assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT ID, NOTE FROM ORDERS") == [(8, "mine")]


def test_a_sequence_made_again_under_its_old_name(lab):
    started(lab)
    lab.commit(tally("GEN_ID(TICKET, 5)"))
    lab.commit("DROP SEQUENCE TICKET")
    lab.commit("CREATE SEQUENCE OTHER", "CREATE SEQUENCE TICKET")
    run(fresh := lab.primary(), tally("GEN_ID(TICKET, 70)"))
    fresh.commit()

    replay_all(lab)

    assert lab.sequences() == {"TICKET": 70, "OTHER": 0}


_KEYS = {
    "SMALLINT": "-32768",
    "NUMERIC(9, 2)": "-0.05",
    "NUMERIC(15, 4)": "12345.6789",
    "DOUBLE PRECISION": "1e300",
    "DATE": "'0001-01-01'",
    "TIMESTAMP": "'9999-12-31 23:59:59.9999'",
    "CHAR(16) CHARACTER SET OCTETS": "x'0027FF20'",
    "CHAR(3) CHARACTER SET NONE": "x'FF27'",
    "VARCHAR(9) CHARACTER SET WIN1251 COLLATE PXW_CYRL": "'Жук'",
    "VARCHAR(9) CHARACTER SET SJIS_0208": "'日本'",
    "VARCHAR(300)": "LPAD('', 300, 'ж')",
}
_NEWER_KEYS = {
    "INT128": "-170141183460469231731687303715884105727",
    "DECFLOAT": "'1.50'",
    "TIME": "'00:00:00'",
    "TIMESTAMP WITH TIME ZONE": "'2024-10-27 02:30 Europe/Berlin'",
    "BOOLEAN": "FALSE",
}


@pytest.mark.parametrize("dialect", [1, 3])
def test_a_key_of_any_type_finds_its_row(lab, dialect):
    keys = _KEYS | (_NEWER_KEYS if dialect == 3 else {})
    lab.create(
        *(f"CREATE TABLE T{n} (N INTEGER, K {kind}, UNIQUE (K))" for n, kind in enumerate(keys)), dialect=dialect
    )
    lab.commit(
        *(f"INSERT INTO T{n} VALUES (1, {key})" for n, value in enumerate(keys.values()) for key in (value, "NULL"))
    )
    lab.wait_caught_up()
    with lab.paused():
        lab.commit(*(f"UPDATE T{n} SET N = 2" for n in range(len(keys))))
        lab.ship()
        lab.json("apply", "--yes")
    lab.assert_resumed(equal=False)
    assert [lab.rows(f"SELECT N FROM T{n}") for n in range(len(keys))] == [[(2,), (2,)]] * len(keys)
