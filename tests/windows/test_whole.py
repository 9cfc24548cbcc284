"""`repair`, `undo` and `watch`, on Windows Python and the Windows engine."""

import json

from faults.harness import Run, at

from shop import item, lax_shop, order, orphan, stick, strict_shop, tally


def test_a_repair_gets_through_ddl_and_its_undo_is_undone(lab):
    index = "CREATE INDEX I ON TALLY (N)"
    strict_shop(lab, order(1, 1), replica_only=[order(77, 9, "'own'"), index])
    orphan(lab, tally(1))
    lab.commit(index)
    lab.commit("UPDATE ORDERS SET NUM = 9 WHERE ID = 1", tally(2))
    stick(lab)

    with lab.paused():
        repaired = lab.json("repair", "--primary", lab.primary_dsn, "--yes")
        refused = lab.json("undo", repaired["run"], "--yes", expect=1)
        undone = lab.json("undo", repaired["run"], "--displace", "--yes")
    assert [step["kind"] for step in repaired["steps"]] == ["fetch_parents", "leave_out_ddl", "delete_own_rows"]
    assert {failure["cause"] for failure in refused["failures"]} == {"depends", "duplicate_key"}
    assert lab.rows("SELECT ID, NOTE FROM ORDERS") == [(77, "own")]
    assert not list(lab.root.glob("*fbreplay-copy*"))

    with lab.paused():
        lab.json("undo", undone["run"], "--yes")
    lab.assert_resumed()


def test_watch_repairs_and_ends_at_ctrl_c(lab):
    """The log names the replica by its Linux path, so only the standstill shows."""
    lax_shop(lab)
    lab.commit(item(1, 812), order(812), tally(1))
    stick(lab)
    ctrl_c = at("after fbreplay.watch.watcher.run_repair", ("press", "CTRL_C_EVENT"))

    with lab.paused():
        process = Run(lab, ("watch", "--yes", "--stalled-after", 0), (ctrl_c,), ()).process
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()

    events = [json.loads(line) for line in output.splitlines()]
    assert (process.returncode, events[-1]["event"]) == (0, "stop"), errors
    assert [step["kind"] for event in events for step in event["steps"]] == ["reorder_fk"]
    lab.assert_resumed()
