"""The main job, the remedies and the other commands, on Windows Python and the Windows engine."""

import json

from windows.wine import on_z, python

from shop import evidence, item, lax_shop, numbers, order, orphan, stick, strict_shop, tally


def rehearse_and_run(lab, remedy):
    before = evidence(lab)
    assert lab.json(*remedy["command"][1:], "--dry-run", where=False)["outcome"] == "would_apply"
    assert evidence(lab) == before
    result = lab.run_remedy(remedy)
    assert (result["outcome"], result["handed_back"]) == ("applied", True)
    return result


def test_the_failing_row_is_named_and_the_printed_command_mends_it_through_cmd(lab):
    lax_shop(lab)
    failing = lab.commit(tally(1), item(1, 812, "'a note'"))
    lab.commit(order(812), tally(2))
    stick(lab)

    with lab.paused():
        screen = python("-m", "fbreplay", "diagnose", *lab.where, expect=1).decode()
        assert f"transaction {failing}" in screen and "INSERT into ITEM: ID = 1, ORDER_ID = 812" in screen
        line = next(line.strip() for line in screen.splitlines() if "fbreplay apply --reorder-fk" in line)
        script = lab.root / "paste.cmd"
        script.write_text(f"@C:\\Python\\python.exe -m {line} --yes\r\n")
        done = python("-c", f"import os, sys; sys.exit(os.system({on_z(script)!r}))").decode()

    assert "APPLIED" in done and "may take a minute to resume" in done and "needs no restart" in done
    lab.assert_resumed()


def test_skip_then_retry_with_parents_from_the_primary(lab):
    strict_shop(lab)
    lost = orphan(lab, tally(1))
    lab.commit(tally(2))
    stick(lab)
    primary = ("--primary", lab.primary_dsn)

    with lab.paused():
        assert lab.json("apply", "--skip", lost, "--dry-run", "--on-copy")["outcome"] == "would_apply"
        assert not list(lab.root.glob("*fbreplay-copy*"))
        assert lab.json("skip", lost, "--yes")["quarantined"] == [1]
        assert "ITEM" in lab.fbreplay("quarantine", "show", 1).stdout
        assert lab.json("quarantine", "retry", 1, "--fetch-parents", *primary, "--yes")["outcome"] == "applied"
        assert "skip" in lab.fbreplay("decisions").stdout

    lab.assert_resumed()
    assert numbers(lab) == [1, 2]
    # Wine shows an access list as a mode, with the administrators as the group.
    assert [path for path in (lab.state, *lab.state.rglob("*")) if path.stat().st_mode & 0o007] == []


def test_segments_come_from_the_archive(lab):
    strict_shop(lab)
    lab.assert_resumed()
    lab.wait_caught_up()

    with lab.paused():
        shipped = []
        for number in range(3):
            lab.commit(tally(number))
            shipped += lab.ship()
        shipped[0].unlink()
        shipped[1].write_bytes(shipped[1].read_bytes()[:-5])
        found = lab.json("diagnose", "--archive", on_z(lab.archive), expect=1)
        assert found["cause"] == "missing_segment"
        rehearse_and_run(lab, found["remedies"][0])

    lab.assert_resumed()
    assert len(list((lab.state / "damaged").iterdir())) == 1


def test_a_row_in_the_way_is_mended_and_verify_fixes_another(lab):
    strict_shop(lab, order(1, 1), replica_only=[order(77, 9), order(78, 10)])
    lab.commit("UPDATE ORDERS SET NUM = 9")
    stick(lab)
    primary = ("--primary", lab.primary_dsn)

    with lab.paused():
        rehearse_and_run(lab, lab.json("diagnose", *primary, expect=1)["remedies"][0])
        lab.json("verify", *primary, expect=1)
        assert "may take a minute" in " ".join(lab.json("verify", *primary, "--fix", "--yes")["notes"])
        lab.json("verify", *primary)

    lab.assert_resumed()


def test_the_commands_that_only_read(lab):
    lax_shop(lab)
    lab.commit(item(1, 812))
    stick(lab)
    segments = on_z(lab.source / "*.JOURNAL-*")
    database = ("-d", on_z(lab.replica_path), "--embedded")
    output, offsets, formats, metrics = (lab.root / name for name in ("out.jsonl", "offsets", "formats", "metrics"))

    with lab.paused():
        assert "ITEM" in lab.fbreplay("print", segments, "--stats", where=False).stdout
        lab.fbreplay("formats", *database, "--output", on_z(formats), where=False)
        export = ("export", segments, "--formats", on_z(formats), "-o", on_z(output), "--offsets", on_z(offsets))
        for _ in range(2):
            lab.fbreplay(*export, where=False)
        for _ in range(2):
            lab.fbreplay("status", "--format", "prometheus", "--output", on_z(metrics))
        findings = lab.fbreplay("check", "--primary", lab.primary_dsn, expect=1).stdout

    assert [json.loads(line)["after"]["ORDER_ID"] for line in output.read_bytes().splitlines()] == [812]
    assert b"fbreplay_" in metrics.read_bytes() and b"\r" not in metrics.read_bytes()
    assert "FK_ITEM_ORDER" in findings


def test_a_linux_server_is_refused_since_it_would_not_see_the_lock(lab):
    strict_shop(lab)
    lost = orphan(lab)
    stick(lab)
    before = evidence(lab)
    remote = ("-d", lab.replica_dsn, "--source-dir", on_z(lab.source))

    refused = lab.windows.fbreplay("skip", lost, "--yes", *remote, expect=4)

    assert "Run fbreplay on the replica's host" in refused.stderr
    assert evidence(lab) == before
