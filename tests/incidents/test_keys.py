"""A unique value that is taken, and rows that no key tells apart."""

import pytest

from shop import FOREIGN_KEY, SCHEMA, actions, evidence, item, numbers, order, orphan, stick, strict_shop, tally


def mend(lab, cause, *options):
    before = evidence(lab)
    found = lab.json("diagnose", *options, expect=1)
    remedy = found["remedies"][0]
    rehearsed = lab.json(*remedy["command"][1:], "--dry-run", where=False)

    assert (found["state"], found["cause"], remedy["lossless"]) == ("stuck", cause, True)
    assert (rehearsed["outcome"], evidence(lab)) == ("would_apply", before)
    assert lab.run_remedy(remedy)["outcome"] == "applied"
    lab.assert_resumed()
    return found


def collide(lab):
    strict_shop(lab, order(1, 1), replica_only=[order(77, 9)])
    number = lab.commit(tally(1), "UPDATE ORDERS SET NUM = 9", tally(2))
    stick(lab)
    return number


def test_both_rows_are_shown_and_the_local_one_is_removed(lab):
    collide(lab)

    unsure = lab.json("diagnose", expect=1)["remedies"][0]
    found = mend(lab, "duplicate_key", "--primary", lab.primary_dsn)

    assert (unsure["lossless"], "--delete-in-the-way" in unsure["command"]) == (False, True)
    assert (found["operation"]["row"]["ID"], found["operation"]["row"]["NUM"]) == (1, 9)
    assert any("ID = 77, NUM = 9" in note for note in found["notes"])


def test_a_row_that_the_primary_has_too_is_not_offered_for_deletion(lab5):
    lab = strict_shop(lab5, order(1, 1), order(2, 9))
    lab.unpublished("UPDATE ORDERS SET NUM = 2 WHERE ID = 2")
    lab.commit("UPDATE ORDERS SET NUM = 9 WHERE ID = 1")
    stick(lab)

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

    assert (found["cause"], [remedy["lossless"] for remedy in found["remedies"]]) == ("duplicate_key", [False, False])


def test_a_row_whose_delete_was_skipped_is_deleted(lab5):
    lab = strict_shop(lab5, order(1, 1), order(2, 9))
    lab.unpublished(order(812))
    skipped = lab.commit(item(1, 812), "DELETE FROM ORDERS WHERE ID = 2")
    lab.unpublished("DELETE FROM ITEM", "DELETE FROM ORDERS WHERE ID = 812")
    lab.commit("UPDATE ORDERS SET NUM = 9")
    stick(lab)
    lab.json("skip", skipped, "--yes")
    lab.wait_stuck('"NUM" = 9')

    assert "quarantine entry 1" in mend(lab, "duplicate_key", "--primary", lab.primary_dsn)["origin"]


def test_a_thousand_rows_in_the_way_take_one_command(lab5):
    def thousand(first):
        return f"""EXECUTE BLOCK AS DECLARE I INTEGER = {first}; BEGIN
                   WHILE (I < {first + 1000}) DO BEGIN {order(":I", ":I")}; I = I + 1; END END"""

    lab = strict_shop(lab5, thousand(0), replica_only=[thousand(5000)])
    lab.commit("UPDATE ORDERS SET NUM = NUM + 5000")
    stick(lab)

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

    assert [(group["cause"], group["count"]) for group in found["ahead"]] == [("duplicate_key", 999)]
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_keys_that_only_the_replica_has_are_dropped(lab5):
    own = ["CREATE UNIQUE INDEX BY_NAME ON ITEM (NAME)", FOREIGN_KEY]
    lab = lab5.create(*SCHEMA, order(1), item(1, 1), item(2, 1), replica_only=own)
    lab.commit("UPDATE ITEM SET NAME = 'twin'")
    lab.commit(item(3, 404))
    stick(lab)

    found = lab.json("diagnose", "--primary", lab.primary_dsn, expect=1)

    assert (found["cause"], found["remedies"][0]["lossless"]) == ("duplicate_key", True)
    lab.run_remedy(found["remedies"][0])
    lab.assert_resumed()


def test_own_rows_that_would_cascade_are_named_and_deleted_too(lab5):
    cascade = "ALTER TABLE TALLY ADD FOREIGN KEY (N) REFERENCES ORDERS ON DELETE CASCADE"
    lab = strict_shop(lab5, order(1, 1), cascade, replica_only=[order(77, 9), tally(77)])
    lab.commit("UPDATE ORDERS SET NUM = 9")
    stick(lab)

    found = mend(lab, "duplicate_key", "--primary", lab.primary_dsn)

    assert "and 1 such row in other tables" in found["remedies"][0]["summary"]


def test_skip_op_leaves_out_just_that_operation(lab):
    number = collide(lab)
    found, before = lab.json("diagnose", expect=1), evidence(lab)
    remedy, block = found["remedies"][1], "{segment}:{offset}".format(**found["logged"])

    lab.fbreplay("apply", "--skip-op", block, "--yes", expect=4)
    rehearsed = lab.json(*remedy["command"][1:], "--dry-run", where=False)
    assert (rehearsed["outcome"], evidence(lab)) == ("would_apply", before)
    assert ("--skip-op" in remedy["command"], remedy["lossless"]) == (True, False)
    assert lab.run_remedy(remedy)["quarantined"] == [1]
    assert lab.run_remedy(remedy)["outcome"] == "nothing_to_do"

    lab.assert_resumed(equal=False)
    assert (numbers(lab), numbers(lab, "SELECT NUM FROM ORDERS")) == ([1, 2], [1, 9])
    (entry,) = lab.json("quarantine", "list")["entries"]
    assert (entry["transaction"], entry["operations"], entry["tables"]) == (number, 1, ["ORDERS"])


def test_exactly_one_of_equal_rows_is_changed(lab):
    strict_shop(lab, *map(tally, [1, 1, 1, 2, 2, "NULL", "NULL"]))
    lab.commit("UPDATE TALLY SET N = 5 WHERE N = 1 ROWS 1", "DELETE FROM TALLY WHERE N = 2 ROWS 1")
    lab.commit(tally(7), tally(7), "UPDATE TALLY SET N = 8 WHERE N = 7", "DELETE FROM TALLY WHERE N = 8 ROWS 1")
    lab.commit("UPDATE TALLY SET N = N + 1", "DELETE FROM TALLY WHERE N IS NULL ROWS 1")
    stick(lab)

    mend(lab, "no_key")

    assert actions(lab, "match")


def test_a_key_that_is_null_in_two_rows(lab):
    lab.create("CREATE TABLE T (K INTEGER UNIQUE, V INTEGER)", *(f"INSERT INTO T VALUES (NULL, {v})" for v in range(4)))
    lab.commit("UPDATE T SET V = 10 WHERE V = 1", "DELETE FROM T WHERE V = 2", "UPDATE T SET K = 1 WHERE V = 3")
    lab.commit("UPDATE T SET V = 30 WHERE K = 1")
    stick(lab)

    mend(lab, "no_key")


def test_rows_that_sql_takes_for_equal_are_told_apart(lab):
    twins = {
        "VARCHAR(5)": ("'a'", "'a '"),
        "VARCHAR(5) COLLATE UNICODE_CI": ("'ж'", "'Ж'"),
        "CHAR(5) COLLATE UNICODE_CI": ("'a'", "'A'"),
        "DECFLOAT(16)": ("'1.1'", "'1.10'"),
        "TIMESTAMP WITH TIME ZONE": ("'2024-01-01 12:00 +00:00'", "'2024-01-01 13:00 +01:00'"),
        "TIME WITH TIME ZONE": ("'12:00 +00:00'", "'13:00 +01:00'"),
    }
    tables = [f"CREATE TABLE T{n} (V {kind})" for n, kind in enumerate(twins)]
    lab.create(*tables, *(f"INSERT INTO T{n} VALUES ({v})" for n, pair in enumerate(twins.values()) for v in pair))
    lab.commit(*(f"DELETE FROM T{n} ROWS 2 TO 2" for n in range(len(twins))))
    stick(lab)

    mend(lab, "no_key")

    as_text = " UNION ALL ".join(f"SELECT CAST(V AS VARCHAR(60)) FROM T{n}" for n in range(len(twins)))
    assert lab.rows(as_text) == lab.rows(as_text, on="primary")


def test_a_keyless_row_keeps_the_blob_that_its_update_leaves_alone(lab):
    lab.create(
        "CREATE TABLE T (N INTEGER, A BLOB SUB_TYPE TEXT, B BLOB SUB_TYPE BINARY)",
        *(f"INSERT INTO T VALUES ({n}, 'Ж{n}', x'00FF0{n}')" for n in range(3)),
    )
    lab.commit("UPDATE T SET N = 10 WHERE N = 0", "UPDATE T SET A = 'new' WHERE N = 1", "DELETE FROM T WHERE N = 2")
    lab.commit("UPDATE T SET N = N + 1, A = NULL")
    stick(lab)

    mend(lab, "no_key")


@pytest.mark.parametrize("obstacle", ["trigger", "blobs"])
def test_matching_is_refused_where_it_could_do_harm(lab, obstacle):
    strict_shop(lab, "CREATE TABLE T (N INTEGER, NOTE BLOB)", *(f"INSERT INTO T VALUES (1, '{x}')" for x in "ab"))
    if obstacle == "trigger":
        lab.commit(
            "CREATE TRIGGER AUDIT FOR T AFTER INSERT OR UPDATE OR DELETE AS BEGIN INSERT INTO TALLY VALUES (1); END"
        )
        lab.wait_caught_up()
    lab.commit("DELETE FROM T WHERE NOTE = 'b'")
    stick(lab)
    before = lab.contents()

    found = lab.json("diagnose", expect=1)
    result = lab.json("apply", "--match-all-columns", "--yes", expect=1)

    assert (found["cause"], found["remedies"][0]["lossless"]) == ("no_key", False)
    assert obstacle in result["failures"][0]["explanation"]
    assert lab.contents() == before


def test_an_update_trigger_does_not_fire_again(lab):
    strict_shop(lab, tally(1), "CREATE TABLE LOG (N INTEGER)")
    lab.commit("CREATE TRIGGER AUDIT FOR TALLY AFTER INSERT OR UPDATE AS BEGIN INSERT INTO LOG VALUES (NEW.N); END")
    lab.wait_caught_up()
    lab.commit("UPDATE TALLY SET N = 2")
    stick(lab)

    mend(lab, "no_key")


def test_one_command_combines_the_remedies(lab):
    strict_shop(lab, order(1, 1), order(2, 2), replica_only=[order(77, 9), order(78, 10)])
    orphan(lab, tally(1))
    lab.commit("UPDATE TALLY SET N = 2")
    lab.commit("UPDATE ORDERS SET NUM = 9 WHERE ID = 1")
    lab.commit("UPDATE ORDERS SET NUM = 10 WHERE ID = 2")
    stick(lab)

    found = mend(lab, "missing_parent", "--primary", lab.primary_dsn)

    assert {"--fetch-parents", "--match-all-columns", "--delete-own-rows"} <= set(found["remedies"][0]["command"])
