from shop import actions, evidence, item, lax_shop, order, orphan, stick, strict_shop, tally


def test_reports_every_failure_and_changes_nothing(lab):
    strict_shop(lab)
    lab.unpublished("CREATE TABLE SECRET (ID INTEGER, NOTE BLOB SUB_TYPE TEXT)")
    first = orphan(lab, tally("NEXT VALUE FOR TICKET"))
    lab.commit(order(1, note="'fine'"), item(2, 1, "'fine too'"), tally("NEXT VALUE FOR TICKET"))
    hidden = lab.commit(
        "INSERT INTO SECRET VALUES (1, 'x')", "INSERT INTO SECRET VALUES (2, 'y')", order(2, note="'z'")
    )
    second = orphan(lab, id=3, parent=813)
    stick(lab)
    before = evidence(lab)

    result = lab.json("apply", "--dry-run", expect=1)

    assert result["outcome"] == "failed"
    assert [(failure["cause"], failure["transaction"]) for failure in result["failures"]] == [
        ("missing_parent", first),
        ("missing_table", hidden),
        ("missing_table", hidden),
        ("missing_parent", second),
    ]
    skips = [word for number in (first, hidden, second) for word in ("--skip", number)]
    result = lab.json("apply", "--dry-run", *skips)
    assert (result["outcome"], result["transactions"], result["skipped"]) == ("would_apply", 1, [first, hidden, second])
    assert evidence(lab) == before
    assert lab.json("quarantine", "list")["entries"] == []
    assert actions(lab, "skip") == []


def test_stops_at_ddl_which_would_leave_a_mark_even_undone(lab):
    lax_shop(lab)
    lab.commit(item(1, 5), order(5))
    lab.commit("CREATE TABLE FRESH (ID INTEGER NOT NULL PRIMARY KEY)")
    lab.commit("INSERT INTO FRESH VALUES (1)")
    stick(lab)
    before = evidence(lab)

    result = lab.json("apply", "--dry-run", "--reorder-fk", expect=1)

    assert (result["outcome"], result["transactions"], result["failures"]) == ("incomplete", 1, [])
    assert evidence(lab) == before
    assert lab.json("apply", "--reorder-fk", "--yes")["transactions"] == 3
    lab.assert_resumed()
    lab.validate()
