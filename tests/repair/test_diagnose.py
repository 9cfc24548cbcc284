import fbreplay
from lab import run
from shop import evidence, flushed, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally


def test_names_the_operation_among_interleaved_blocks_and_segments(lab):
    strict_shop(lab, buffer_size=200, segment_size=1500)
    lab.unpublished(order(812))
    slow = lab.primary()
    number = run(slow, order(1), item(1, 1), item(2, 1))
    for n in range(20):
        lab.commit(tally(n))
    run(
        slow, item(3, 1), item(4, 812, "'a note'"), item(5, 1), "UPDATE TALLY SET N = NEXT VALUE FOR TICKET WHERE 1 = 0"
    )
    slow.commit()
    segment, offset = stick(lab)
    before = evidence(lab)

    found = lab.json("diagnose", expect=1)

    assert segment > 1
    assert (found["state"], found["cause"], found["transaction"]) == ("stuck", "missing_parent", number)
    assert (found["logged"]["segment"], found["logged"]["offset"]) == (segment, offset)
    operation = found["operation"]
    assert (operation["kind"], operation["table"], operation["segment"]) == ("insert", "ITEM", segment)
    assert (operation["row"]["ID"], operation["row"]["ORDER_ID"], operation["row"]["NAME"]) == (4, 812, "item 4")
    assert sorted(lab.archive.iterdir())[segment - 1].read_bytes()[operation["offset"]] == 9  # the insert's tag
    assert found["constraint"] == "FK_ITEM_ORDER"
    assert (found["parent"]["table"], found["parent"]["key"], found["parent"]["transaction"]) == (
        "ORDERS",
        {"ID": 812},
        None,
    )
    assert evidence(lab) == before

    assert lab.run_remedy(found["remedies"][-1])["skipped"] == [number]
    lab.assert_resumed(equal=False)
    assert numbers(lab) == list(range(20))
    assert lab.rows("SELECT ID FROM ITEM") == []
    assert lab.json("diagnose")["state"] == "healthy"


def test_a_parent_that_comes_later_is_found_and_its_remedy_runs_as_printed(lab):
    lax_shop(lab)
    child = lab.commit(tally(1), item(1, 812))
    parent = lab.commit(order(812), tally(2))
    stick(lab)

    found = lab.json("diagnose", expect=1)
    screen = lab.fbreplay("diagnose", expect=1).stdout

    assert (found["cause"], found["transaction"], found["parent"]["transaction"]) == (
        "parent_out_of_order",
        child,
        parent,
    )
    assert [remedy["lossless"] for remedy in found["remedies"]] == [True, False]
    places = [
        screen.index(text) for text in ("STUCK", "Where", "ORDER_ID = 812", "Why", "Ahead", "--reorder-fk", "Prevent")
    ]
    assert places == sorted(places)
    assert len(screen.splitlines()) <= 24
    assert lab.run_remedy(found["remedies"][0])["outcome"] == "applied"
    lab.assert_resumed()


def test_the_probe_moves_no_sequence(lab):
    strict_shop(lab)
    lab.unpublished("CREATE SEQUENCE UNKNOWN_HERE")
    number = lab.commit(tally("NEXT VALUE FOR TICKET"), tally("NEXT VALUE FOR UNKNOWN_HERE"))
    stick(lab)

    with lab.paused():
        lab.on_replica("ALTER SEQUENCE TICKET RESTART WITH -5")
        before = evidence(lab)
        found = lab.json("diagnose", expect=1)
        assert evidence(lab) == before

    assert (found["cause"], found["transaction"]) == ("missing_sequence", number)
    assert found["operation"]["sequence"] == "UNKNOWN_HERE"
    assert "UNKNOWN_HERE is not found" in found["message"]


def test_an_error_that_has_cleared_is_healthy(lab):
    strict_shop(lab)
    orphan(lab)
    stick(lab)
    lab.on_replica(order(812))
    lab.wait_caught_up()

    found = lab.json("diagnose")

    assert (found["state"], found["cause"], found["remedies"]) == ("healthy", None, [])
    assert "FK_ITEM_ORDER" in found["logged"]["message"]


def test_it_does_what_it_can_with_less(lab4):
    lab = strict_shop(lab4)
    number = orphan(lab)
    segment, offset = stick(lab)

    from_log = lab.json("diagnose", "--log", lab.log, where=False, expect=1)
    from_files = lab.json("diagnose", "--log", lab.log, "--source-dir", lab.source, where=False, expect=1)
    no_log = lab.json("diagnose", "--source-dir", lab.source, "-d", lab.replica_dsn, where=False, expect=1)
    bare = lab.json("diagnose", where=False, expect=1, env={"FIREBIRD": str(lab.root)})

    assert (from_log["state"], from_log["logged"]["segment"], from_log["logged"]["offset"]) == (
        "unknown",
        segment,
        offset,
    )
    assert (from_files["state"], from_files["transaction"], from_files["operation"]) == ("stuck", number, None)
    assert (no_log["cause"], no_log["logged"]) == ("missing_parent", None)
    assert all(found["unchecked"] for found in (from_log, from_files, no_log))
    assert (bare["cause"], bare["unchecked"]) == ("missing_parent", [])


def test_an_unfinished_failing_transaction_is_waited_for(lab):
    strict_shop(lab)
    lab.unpublished(order(812))
    slow = lab.primary()
    number = flushed(slow, item(1, 812))
    stick(lab)

    found = lab.json("diagnose", expect=1)
    refusal = lab.fbreplay("skip", number, "--yes", expect=4)

    assert (found["state"], found["transaction"], found["remedies"]) == ("waiting", number, [])
    assert "has not arrived" in refusal.stderr


def test_the_library_does_what_the_commands_do(lab5):
    lab = strict_shop(lab5)
    number = orphan(lab)
    stick(lab)
    replica = fbreplay.find_replica(config=lab.config, password="masterkey")

    assert fbreplay.diagnose(replica).transaction == number
    assert fbreplay.apply(replica, fbreplay.ApplyOptions(dry_run=True)).outcome == "failed"
    assert fbreplay.skip(replica, [number]).skipped == [number]
    assert "skip" in [decision.action for decision in fbreplay.read_decisions(replica)]
    assert all(getattr(fbreplay, name) for name in fbreplay.__all__)
    assert "masterkey" not in repr(replica)
    lab.assert_resumed(equal=False)
