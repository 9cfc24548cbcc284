"""One `repair` for a backlog with several faults, and what it does at a fault with no lossless step."""

import json

import pytest
from cli.running import failure, on_terminal

import fbreplay
from lab.server import CREDENTIALS
from shop import SCHEMA, evidence, flushed, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally
from whole.steps import kinds, mended, primary, repair


def weekend(lab):
    """Four different faults, with good rows between them."""
    strict_shop(lab, order(1, 1), tally(0), replica_only=[order(77, 9, "'own'")])
    orphan(lab, tally(1))
    lab.commit("UPDATE TALLY SET N = 10 WHERE N = 0")
    lab.commit("UPDATE ORDERS SET NUM = 9 WHERE ID = 1", tally(2))
    lab.unpublished("CREATE TABLE LATE (ID INTEGER PRIMARY KEY)")
    lab.commit("INSERT INTO LATE VALUES (1)", tally(3))
    stick(lab)


def test_four_faults_take_one_command(lab):
    weekend(lab)

    assert mended(lab, *primary(lab)) == ["fetch_parents", "match_all_columns", "delete_own_rows", "copy_definition"]
    assert lab.json("repair", "--yes", *primary(lab))["outcome"] == "nothing_to_do"


def test_the_plan_is_shown_and_asked_about_once(lab5):
    lab = lab5
    weekend(lab)
    words = ("repair", *primary(lab), *lab.where)
    before = evidence(lab)

    on_terminal(*words, env=lab.environment, expect=4, answers=[("Go ahead?", "n\n")])
    assert "no terminal" in lab.json("repair", *primary(lab), expect=4)["error"]["message"]
    assert evidence(lab) == before
    screen = on_terminal(*words, env=lab.environment, expect=0, answers=[("Go ahead?", "y\n")])

    plan, report = screen.split("Go ahead?")
    assert all(cause in plan for cause in ("missing_parent", "no_key", "duplicate_key", "missing_table"))
    assert "fbreplay verify" in " ".join(plan.split())
    (run,) = {each["run"] for each in lab.json("decisions", "--action", "apply")["decisions"]}
    assert f"fbreplay undo {run}" in " ".join(report.split())
    lab.assert_resumed()


def no_way_but_to_skip(lab):
    """A lossless fault, then a parent that neither side has, then another lossless fault."""
    strict_shop(lab, tally(0))
    orphan(lab, tally(1))
    lost = orphan(lab, tally(2), id=2, parent=404)
    lab.unpublished("DELETE FROM ITEM WHERE ID = 2", "DELETE FROM ORDERS WHERE ID = 404")
    lab.commit("UPDATE TALLY SET N = 20 WHERE N = 0")
    stick(lab)
    return lost


def test_at_a_fault_with_no_lossless_step_it_commits_what_came_before_and_lists_the_choices(lab):
    lost = no_way_but_to_skip(lab)

    result = repair(lab, *primary(lab), expect=1)

    assert (result["outcome"], result["handed_back"], kinds(result)) == ("failed", True, ["fetch_parents"])
    assert (result["failures"][0]["transaction"], result["quarantined"], numbers(lab)) == (lost, [], [0, 1])
    assert [(each["kind"], each["lossless"]) for each in result["choices"]] == [("quarantine", False), ("skip", False)]
    lab.wait_stuck('"ORDER_ID" = 404')
    again = lab.json("repair", *primary(lab), expect=1)  # it has nothing to write, and so asks nothing
    chosen = lab.run_remedy(again["choices"][1])
    assert [(step["kind"], step["lossless"]) for step in chosen["steps"]] == [
        ("match_all_columns", True),
        ("skip", False),
    ]
    assert chosen["skipped"] == [lost]
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [1, 20]


def test_an_allowed_skip_takes_only_the_faults_that_have_no_lossless_step(lab5):
    lab = strict_shop(lab5)
    lost = orphan(lab, tally(1), parent=404)
    lab.unpublished("DELETE FROM ITEM", "DELETE FROM ORDERS")
    orphan(lab, tally(2), id=2)
    stick(lab)

    result = repair(lab, "--allow", "skip", *primary(lab))

    assert (result["skipped"], sorted(kinds(result))) == ([lost], ["fetch_parents", "skip"])
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [2]


def test_the_choices_have_their_forecasts_and_quarantine_takes_the_dependents(lab5):
    lab = strict_shop(lab5)
    first = orphan(lab, order(5))
    second = lab.commit(item(2, 5), tally(2))
    lab.commit(tally(3))
    stick(lab)

    result = repair(lab, expect=1)
    screen = lab.fbreplay("repair", expect=1).stdout

    skip = next(each for each in result["choices"] if each["kind"] == "skip")
    assert any("--primary" in note for note in result["notes"])
    assert "--allow skip" in screen and skip["command"][:4] == ["fbreplay", "repair", "--allow", "skip"]
    assert repair(lab, "--allow", "Quarantine")["skipped"] == [first, second]
    lab.assert_resumed(equal=False)
    assert numbers(lab) == [3]


def test_a_skip_s_forecast_is_in_the_choice(lab5):
    lab = strict_shop(lab5, order(1, 1, "'old'"))
    orphan(lab, "UPDATE ORDERS SET NUM = 2 WHERE ID = 1")
    lab.commit(order(2, 1))
    stick(lab)

    result = lab.json("repair", "--dry-run", expect=1)

    skip = next(each for each in result["choices"] if each["kind"] == "skip")
    assert [each["result"] for each in skip["forecast"]] == ["overwritten"]
    assert "Then:" in lab.fbreplay("repair", "--dry-run", expect=1).stdout


def test_a_parent_is_not_fetched_without_proof(lab5):
    lab = strict_shop(lab5)
    orphan(lab)
    stick(lab)
    lab.commit(tally(1))  # it is not delivered, so the parent may have changed
    options = ("--primary", lab.primary_dsn, "--wait", 1)

    result = lab.json("repair", "--yes", *options, expect=1)

    assert lab.rows("SELECT ID FROM ORDERS") == []
    choice = result["choices"][0]
    assert (choice["kind"], choice["lossless"], bool(choice["doubts"])) == ("fetch_parents", False, True)
    (step,) = lab.run_remedy(choice)["steps"]
    assert (step["kind"], step["lossless"], step["doubts"]) == ("fetch_parents", False, choice["doubts"])
    lab.assert_resumed()


def test_steps_behind_the_fault_of_an_open_transaction_are_shown(lab5):
    lab = strict_shop(lab5, tally(0))
    lab.unpublished(order(404))
    with lab.primary() as slow:
        flushed(slow, item(9, 404))
        lab.commit("UPDATE TALLY SET N = 1")
        stick(lab)

        done = lab.fbreplay("repair", "--yes", "--json", expect=1)

        assert "no_key" in done.stderr and "match_all_columns" in kinds(json.loads(done.stdout))
        assert numbers(lab) == [1]


def test_a_backlog_that_the_replica_would_misread_is_not_replayed(lab5):
    lab = lax_shop(lab5)
    lab.unpublished("CREATE TABLE PAIR (ID INTEGER PRIMARY KEY, A INTEGER, B INTEGER)")
    lab.on_replica("CREATE TABLE PAIR (ID INTEGER PRIMARY KEY, B INTEGER, A INTEGER)")
    lab.commit(item(1, 812), order(812))
    lab.commit("INSERT INTO PAIR VALUES (1, 2, 3)")
    stick(lab)
    before = evidence(lab)

    result = lab.json("repair", "--yes", *primary(lab), expect=1)

    assert "Rows of PAIR can get wrong values" in result["failures"][0]["explanation"]
    assert ([each["kind"] for each in result["choices"]], result["steps"], evidence(lab)) == (["replay"], [], before)


def test_it_does_not_end_well_while_the_primary_journals_nothing(lab5):
    lab = lax_shop(lab5)
    lab.commit(item(1, 812), order(812))
    stick(lab)
    lab.commit("ALTER DATABASE DISABLE PUBLICATION")
    lab.ship()

    result = lab.json("repair", "--yes", *primary(lab), expect=1)

    assert (kinds(result), result["failures"][0]["cause"]) == (["reorder_fk"], "journal_stopped")


def test_a_lossy_run_that_was_left_unfinished_needs_a_decision(lab5):
    lab = lab5.create(*SCHEMA, order(1, 1), replica_only=["UPDATE ORDERS SET NUM = 5"])
    lab.restart(paused=True)
    lab.commit("UPDATE ORDERS SET NUM = 2")
    lab.ship()
    lab.restart(paused=False)
    lab.wait_caught_up()
    lab.on_replica("UPDATE ORDERS SET NUM = 6")
    with lab.paused():
        lab.commit("UPDATE ORDERS SET NUM = 3")
        lab.ship()
        assert not lab.json("apply", "--on-conflict", "stop", "--yes", expect=1)["handed_back"]

        result = lab.json("repair", "--yes", expect=1)

        assert ([each["kind"] for each in result["choices"]], result["handed_back"]) == (["finish_run"], False)
        assert lab.rows("SELECT NUM FROM ORDERS") == [(6,)]


def test_the_library(lab5):
    lab = lax_shop(lab5)
    lab.commit(item(1, 812), order(812))
    stick(lab)
    replica = fbreplay.find_replica(config=lab.config, password=CREDENTIALS["ISC_PASSWORD"])
    plans = []

    result = fbreplay.repair_replica(replica, fbreplay.RepairOptions(), approve=plans.append)

    assert ([step.kind for step in result.steps], result.steps) == ([fbreplay.StepKind.REORDER_FK], plans[0].steps)
    assert {decision.run for decision in result.decisions} == {result.run}
    lab.assert_resumed()


@pytest.mark.parametrize(("typed", "advice"), [("skipp", "Write skip."), ("all", "exclude_table"), ("", "skip")])
def test_a_kind_that_does_not_exist(typed, advice):
    assert advice in failure("repair", "--allow", typed, expect=2)
