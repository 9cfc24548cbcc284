"""Each change reaches its own row, through whatever index the engine looks in."""

import pytest

import fbreplay
from fbreplay.engine.monitor import DatabaseFacts
from harm.steps import causes, fetching, gate, gated, with_primary
from lab import run
from lab.sql import PASSWORD
from shop import evidence, stick

ROWS = "SELECT N, VISITS FROM T ORDER BY N"
KEYS = {
    "expression": ("VARCHAR(9)", "CREATE UNIQUE INDEX UX ON T COMPUTED BY (UPPER(K))", ("'a'", "'b'", "'c'")),
    "descending": ("INTEGER", "CREATE UNIQUE DESC INDEX UX ON T (K)", ("1", "2", "3")),
    "partial": ("INTEGER", "CREATE UNIQUE INDEX UX ON T (K) WHERE VISITS >= 0", ("1", "2", "3")),
    "float": ("FLOAT", "CREATE UNIQUE INDEX UX ON T (K)", ("0.1", "0.2", "3e38")),
    "decfloat": ("DECFLOAT(16)", "CREATE UNIQUE INDEX UX ON T (K)", ("1.10", "2", "3")),
    "with a null": ("INTEGER", "CREATE UNIQUE INDEX UX ON T (SPARE, K)", ("1", "2", "3")),
    "time zone": (
        "TIMESTAMP WITH TIME ZONE",
        "CREATE UNIQUE INDEX UX ON T (K)",
        tuple(f"'2024-01-0{day} 12:00 Europe/Berlin'" for day in (1, 2, 3)),
    ),
}


def hand_down(lab, kind, *more):
    """The server gives row 2's key to row 1, while a reader keeps the index entry that still leads to row 2."""
    type, index, (handed, first, spare) = KEYS[kind]
    rows = (f"INSERT INTO T (K, N, VISITS) VALUES ({key}, {n}, 0)" for n, key in ((1, first), (2, handed)))
    gated(lab, f"CREATE TABLE T (K {type}, N INTEGER NOT NULL, VISITS INTEGER, SPARE INTEGER)", *more, index, *rows)
    reader = lab.replica()
    run(reader)
    lab.commit(f"UPDATE T SET K = {spare} WHERE N = 2")
    lab.commit(f"UPDATE T SET K = {handed} WHERE N = 1")
    lab.wait_caught_up()
    return reader


@pytest.mark.parametrize("kind", KEYS)
def test_a_stale_entry_in_any_kind_of_key_is_not_touched(lab5, kind):
    lab = lab5
    reader = hand_down(lab, kind)
    gate(lab)
    lab.commit("UPDATE T SET VISITS = 7 WHERE N = 1")
    lab.commit("UPDATE T SET VISITS = VISITS + 1")
    stick(lab)
    before = evidence(lab)

    found = lab.json("diagnose", expect=1)

    assert ([group["cause"] for group in found["ahead"]], evidence(lab)) == (["local_lock"], before)
    reader.close()
    with lab.paused():
        lab.fbreplay(*fetching(lab), "--yes")
    lab.assert_resumed()


def test_a_probe_does_not_touch_a_stale_entry(lab4):
    hand_down(lab4, "expression")
    with lab4.replica() as holder:  # the server must fail in the first block, without sending the update itself
        run(holder)
        lab4.unpublished("INSERT INTO GATE_PARENT VALUES (1)")
        lab4.commit("INSERT INTO GATE_CHILD VALUES (1, 1)", "UPDATE T SET VISITS = 7 WHERE N = 1")
        stick(lab4)
        lab4.json("diagnose", *with_primary(lab4), expect=1)
        assert lab4.rows(ROWS) == [(1, 0), (2, 0)]


def test_an_insert_that_meets_a_stale_entry_in_another_index_changes_nothing(lab):
    hand_down(lab, "expression", "ALTER TABLE T ADD PRIMARY KEY (N)")
    lab.unpublished("DELETE FROM T WHERE N = 1")
    gate(lab)
    lab.commit("INSERT INTO T (K, N, VISITS) VALUES ('A', 3, 0)")
    stick(lab)
    before = evidence(lab)

    found = lab.json("diagnose", expect=1)

    assert ([group["cause"] for group in found["ahead"]], evidence(lab)) == (["duplicate_key"], before)


@pytest.mark.parametrize(
    "index",
    [
        "CREATE UNIQUE INDEX UX ON T (EMAIL)",
        "CREATE UNIQUE INDEX UX ON T COMPUTED BY (LOWER(EMAIL))",
        "CREATE UNIQUE INDEX UX ON T (EMAIL) WHERE ID > 0",
    ],
    ids=["plain", "expression", "partial"],
)
def test_an_insert_overwrites_no_other_row_and_the_server_is_kept_from_it(lab5, index):
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, EMAIL VARCHAR(9) COLLATE UNICODE_CI)"
    lab = gated(lab5, table, replica_only=[index])
    gate(lab)
    lab.commit(*(f"INSERT INTO T VALUES ({id}, '{email}')" for id, email in enumerate(("ж", "b", "Ж", "c"), 1)))
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    overwrites = "COMPUTED" not in index  # with an expression, the engine compares the IDs too, and fails
    assert (causes(result), result["failures"][0]["server_passes"]) == (["duplicate_key"], overwrites)
    assert (result["handed_back"], lab.rows("SELECT ID FROM T")) == (not overwrites, [])
    found = lab.json("diagnose", *with_primary(lab), expect=1)
    assert (found["cause"], found["remedies"][0]["lossless"]) == ("duplicate_key", True)
    assert ("T=overwrite" in found["remedies"][-2]["command"]) == overwrites
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_a_unique_index_is_not_taken_for_a_rows_identity_in_an_insert(lab):
    """The primary has no key, and two equal rows."""
    gated(lab, "CREATE TABLE T (V INTEGER)", replica_only=["CREATE UNIQUE INDEX UX ON T (V)"])
    gate(lab)
    lab.commit(*["INSERT INTO T VALUES (1)"] * 2)
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    assert (causes(result), result["handed_back"]) == (["duplicate_key"], False)
    lab.run_remedy(lab.json("diagnose", *with_primary(lab), expect=1)["remedies"][0])
    lab.assert_resumed()


@pytest.mark.parametrize("shared", [True, False], ids=["the primary's key", "the replica's key"])
def test_an_insert_that_replaces_the_row_with_its_primary_key_says_so(lab5, shared):
    key, own_row = "ALTER TABLE T ADD CONSTRAINT PK PRIMARY KEY (ID)", "INSERT INTO T VALUES (1, 'own')"
    table = "CREATE TABLE T (ID INTEGER NOT NULL, V VARCHAR(9))"
    lab = gated(lab5, table, *[key] * shared, replica_only=[*[key] * (not shared), own_row])
    gate(lab)
    lab.commit("INSERT INTO T VALUES (1, 'new')", "INSERT INTO T VALUES (2, 'new')")
    stick(lab)

    remedy = lab.json("diagnose", *with_primary(lab), expect=1)["remedies"][0]

    assert remedy["lossless"] == shared
    (replaced,) = (decision for decision in lab.run_remedy(remedy)["decisions"] if decision["action"] == "overwrite")
    assert replaced["details"]["replica"] == {"ID": 1, "V": "own"}
    lab.assert_resumed()


def test_inserts_that_start_at_the_smallest_bigint_overwrite_nothing(lab5):
    own = "CREATE UNIQUE INDEX UX ON T (V)", "INSERT INTO T VALUES (-5, 0)"
    lab = gated(lab5, "CREATE TABLE T (V BIGINT, N INTEGER)", replica_only=own)
    skipped = gate(lab)
    lab.commit(f"INSERT INTO T VALUES ({-(2**63)}, 1)", "INSERT INTO T VALUES (-5, 2)")
    stick(lab)

    assert causes(lab.json("apply", "--skip", skipped, "--yes", expect=1)) == ["duplicate_key"]
    assert lab.rows("SELECT V, N FROM T") == [(-5, 0)]


def test_a_key_that_is_deleted_and_inserted_by_turns_overwrites_nothing(lab5):
    lab = gated(lab5, "CREATE TABLE T (V INTEGER, N INTEGER)", replica_only=["CREATE UNIQUE INDEX UX ON T (V)"])
    skipped = gate(lab)  # after a failure in a batch, its rows would go singly
    for n in range(3):
        lab.commit("DELETE FROM T")
        lab.commit(f"INSERT INTO T VALUES (1, {n})")
    last = lab.commit("INSERT INTO T VALUES (1, 9)")
    stick(lab)

    result = lab.json("apply", "--skip", skipped, "--yes", expect=1)

    assert ([failure["transaction"] for failure in result["failures"]], lab.rows("SELECT N FROM T")) == ([last], [(2,)])


def test_a_key_that_only_the_replica_has_does_not_make_two_rows_one_in_passing(lab5):
    own_key = "CREATE UNIQUE INDEX UX ON T (V)"
    lab = gated(lab5, "CREATE TABLE T (V INTEGER, N INTEGER)", "INSERT INTO T VALUES (1, 1)", replica_only=[own_key])
    gate(lab)
    lab.commit("INSERT INTO T VALUES (1, 2)", "DELETE FROM T WHERE N = 1")
    stick(lab)

    assert causes(lab.json(*fetching(lab), "--yes", expect=1)) == ["duplicate_key"]


def test_a_row_that_a_partial_index_leaves_out_is_not_taken_for_another(lab5):
    indexes = ["CREATE UNIQUE INDEX UX ON T (K) WHERE N > 5", "CREATE UNIQUE INDEX OWN ON T (V)"]
    lab = gated(lab5, "CREATE TABLE T (K INTEGER, V INTEGER, N INTEGER)", indexes[0], replica_only=indexes[1:])
    lab.unpublished("INSERT INTO T VALUES (1, 0, 1)")
    lab.commit("INSERT INTO T VALUES (2, 0, 2)")
    gate(lab)
    lab.commit("DELETE FROM T WHERE K = 1")
    stick(lab)

    assert causes(lab.json(*fetching(lab), "--yes", expect=1)) == ["no_key"]
    assert lab.rows("SELECT K FROM T") == [(2,)]


def test_an_insert_overwrites_another_row_on_request(lab5):
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, U INTEGER CONSTRAINT ONE_U UNIQUE)"
    lab = gated(lab5, table, "INSERT INTO T VALUES (1, 5)")
    lab.unpublished("DELETE FROM T")
    gate(lab)
    lab.commit("INSERT INTO T VALUES (2, 5)")
    stick(lab)
    lab.fbreplay(*fetching(lab), "--yes", expect=1)

    lab.fbreplay("apply", "--on-conflict", "T=overwrite", "--yes")

    lab.assert_resumed()


def test_rows_that_a_partial_index_leaves_out_are_found(lab5):
    rows = ("1, 1, 'a', 'closed'", "1, 2, 'a', 'open'", "1, 3, 'b', 'closed'", "1, 4, 'c', 'open'")
    lab = lab5.create(
        "CREATE TABLE T (SHOP INTEGER, N INTEGER, EMAIL VARCHAR(9), STATUS VARCHAR(9), NOTE BLOB, UNIQUE (SHOP, N))",
        "CREATE UNIQUE INDEX UX ON T (EMAIL) WHERE STATUS = 'open'",
        *(f"INSERT INTO T VALUES ({row}, 'note')" for row in rows),
    )
    lab.commit("UPDATE T SET NOTE = 'the server fails here' WHERE N = 3")
    lab.commit("UPDATE T SET NOTE = 'not the note of row 2' WHERE N = 1", "UPDATE T SET STATUS = 'closed' WHERE N = 4")
    lab.commit("UPDATE T SET EMAIL = 'c', STATUS = 'open' WHERE N = 3", "DELETE FROM T WHERE N = 1")
    lab.commit("UPDATE T SET NOTE = 'last' WHERE N = 3")
    stick(lab)
    before = evidence(lab)

    found = lab.json("diagnose", expect=1)

    remedy = found["remedies"][0]
    assert (found["cause"], remedy["lossless"], remedy["rehearsed"], evidence(lab)) == ("no_key", True, True, before)
    lab.run_remedy(remedy)
    lab.assert_resumed()


@pytest.mark.parametrize("first_column", [(1, 2, 3), (0, 0, 0)], ids=["told apart", "alike"])
def test_rows_whose_expression_is_null_are_found(lab, first_column):
    rows = (f"INSERT INTO T VALUES ({first}, NULL, {n}, 'note {n}')" for n, first in enumerate(first_column))
    table = "CREATE TABLE T (FIRST_ONE INTEGER, EMAIL VARCHAR(9), N INTEGER, NOTE BLOB SUB_TYPE TEXT)"
    gated(lab, table, "CREATE UNIQUE INDEX UX ON T COMPUTED BY (UPPER(EMAIL))", *rows)
    gate(lab)
    lab.commit("UPDATE T SET N = 10 WHERE N = 0", "DELETE FROM T WHERE N = 1", "UPDATE T SET EMAIL = 'a' WHERE N = 10")
    lab.commit(
        "UPDATE T SET EMAIL = 'b' WHERE N = 10", "UPDATE T SET EMAIL = 'A' WHERE N = 2", "UPDATE T SET N = N + 1"
    )
    stick(lab)
    before = evidence(lab)

    remedy = lab.json("diagnose", *with_primary(lab), expect=1)["remedies"][0]

    assert (remedy["lossless"], remedy["rehearsed"], evidence(lab)) == (True, True, before)
    lab.run_remedy(remedy)
    lab.assert_resumed()


def test_an_index_on_an_expression_compares_the_first_column_too(lab):
    """The engine would miss a row that differs there, and leave it undeleted."""
    table = "CREATE TABLE T (FIRST_ONE INTEGER, EMAIL VARCHAR(9))"
    gated(lab, table, "CREATE UNIQUE INDEX UX ON T COMPUTED BY (UPPER(EMAIL))", "INSERT INTO T VALUES (1, 'a')")
    lab.unpublished("UPDATE T SET FIRST_ONE = 2")
    gate(lab)
    lab.commit("DELETE FROM T")
    stick(lab)

    lab.fbreplay(*fetching(lab), "--yes")

    lab.assert_resumed()


def test_a_row_that_only_a_delete_with_a_trigger_can_reach_keeps_the_server_out(lab5):
    lab = gated(
        lab5,
        "CREATE TABLE T (K INTEGER, V INTEGER)",
        "CREATE UNIQUE INDEX UX ON T (K) WHERE V > 0",
        "CREATE TRIGGER AUDIT FOR T AFTER DELETE AS BEGIN END",
        "INSERT INTO T VALUES (1, 0)",
    )
    gate(lab)
    number = lab.commit("UPDATE T SET V = -1")
    stick(lab)

    result = lab.json(*fetching(lab), "--yes", expect=1)

    assert (causes(result), result["handed_back"]) == (["no_key"], False)
    assert lab.run_remedy(lab.json("diagnose", expect=1)["remedies"][0])["skipped"] == [number]
    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT V FROM T") == [(0,)]


def test_an_index_whose_key_cannot_be_worked_out_overwrites_nothing(lab):
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, EMAIL VARCHAR(9), LOUD COMPUTED BY (UPPER(EMAIL)))"
    index = "CREATE UNIQUE INDEX UX ON T COMPUTED BY (LOUD)"
    gated(lab, table, index, replica_only=["INSERT INTO T (ID, EMAIL) VALUES (9, 'B')"])
    gate(lab)
    lab.commit("INSERT INTO T (ID, EMAIL) VALUES (1, 'a')")
    lab.commit("INSERT INTO T (ID, EMAIL) VALUES (2, 'b')")
    stick(lab)

    with lab.paused():
        assert causes(lab.json(*fetching(lab), "--yes", expect=1)) == ["duplicate_key"]
        assert lab.rows("SELECT ID FROM T ORDER BY ID") == [(1,), (9,)]


def test_on_an_engine_that_can_bugcheck_no_insert_meets_a_unique_value(lab4, monkeypatch):
    """No such engine is packaged. This one logs each insert that meets a value, where an older one can bugcheck."""
    table = "CREATE TABLE T (ID INTEGER PRIMARY KEY, U INTEGER CONSTRAINT ONE_U UNIQUE)"
    lab = gated(lab4, table, replica_only=["INSERT INTO T VALUES (1, 0)", "INSERT INTO T VALUES (9, 2)"])
    monkeypatch.setattr(DatabaseFacts, "can_bugcheck", True)
    replica = fbreplay.find_replica(config=lab.config, password=PASSWORD)
    with lab.paused():
        lab.commit("INSERT INTO HEARTBEAT VALUES (-1)")
    lab.wait_caught_up()
    with lab.paused():
        lab.commit("INSERT INTO T VALUES (1, 1)")
        lab.commit("INSERT INTO T VALUES (2, 2)")
        lab.ship()

        found = fbreplay.diagnose(replica)
        result = fbreplay.apply(replica)

        assert any("bugcheck" in note for note in found.notes)
        assert [failure.cause for failure in result.failures] == ["duplicate_key"]
        assert lab.rows("SELECT * FROM T ORDER BY ID") == [(1, 1), (9, 2)]
        assert "already exists" not in (lab.log.read_text() if lab.log.exists() else "")
