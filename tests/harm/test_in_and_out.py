"""Getting the lock, and giving the replica back, where the machine is in the way."""

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_APPLY, Run, at

from lab.replication import APPLIERS
from shop import item, lax_shop, numbers, order, orphan, stick, strict_shop, tally

NFS = """import errno, fcntl, os
real = fcntl.flock
def flock(descriptor, how):
    if {refuses}:
        raise OSError(errno.{code}, os.strerror(errno.{code}))
    return real(descriptor, how)
fcntl.flock = flock
"""
READ_ONLY = "fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY"


def two_batches(lab):
    lax_shop(lab).commit(item(1, 812), order(812))
    lab.commit(tally(1))
    stick(lab)
    return "apply", "--reorder-fk", "--batch-size", 1, "--yes"


def test_the_locking_rules_of_nfs(lab5, tmp_path):
    """NFS locks only a descriptor that is open for writing, and none at all without its lock service."""
    command, site = two_batches(lab5), tmp_path / "sitecustomize.py"
    site.write_text(NFS.format(refuses="True", code="ENOLCK"))
    env = {"PYTHONPATH": f"{tmp_path}:{lab5.environment.get('PYTHONPATH', '')}", "PYTHONDONTWRITEBYTECODE": "1"}
    assert "lock service" in lab5.fbreplay(*command, env=env, expect=3).stderr

    site.write_text(NFS.format(refuses=READ_ONLY, code="EBADF"))
    lab5.fbreplay(*command, "--dry-run", env=env)
    lab5.fbreplay(*command, env=env)

    lab5.assert_resumed()


def test_a_leaked_applier_keeps_no_command_out(lab4):
    lab = strict_shop(
        lab4,
        """CREATE FUNCTION FRAC (V DOUBLE PRECISION) RETURNS DOUBLE PRECISION DETERMINISTIC
           EXTERNAL NAME 'udf_compat!UC_frac' ENGINE UDR""",
        "CREATE INDEX BY_FRAC ON TALLY COMPUTED BY (FRAC(N))",
    )
    lab.commit(tally(1))
    lab.cut()
    number = orphan(lab)
    stick(lab)

    leaked = lab.rows(f"SELECT MON$ATTACHMENT_ID FROM {APPLIERS}")

    assert lab.json("diagnose", expect=1)["reproduced"]
    assert set() < set(leaked[:1]) <= set(lab.rows(f"SELECT MON$ATTACHMENT_ID FROM {APPLIERS}"))
    lab.fbreplay("skip", number, "--yes")
    lab.assert_resumed(equal=False)


def test_no_room_for_temporary_files(lab5):
    lab = strict_shop(lab5, "ALTER TABLE ORDERS ADD CODE VARCHAR(100) UNIQUE")
    for id in range(1, 6):  # for a few keys, the backlog needs no index
        orphan(lab, id=id, parent=-id)
    lab.commit(
        """EXECUTE BLOCK AS DECLARE N INTEGER = 0; BEGIN WHILE (N < 25000) DO BEGIN
           INSERT INTO ORDERS (ID, CODE) VALUES (:N, UUID_TO_CHAR(GEN_UUID())); N = N + 1; END END"""
    )
    stick(lab)
    no_room = at("before fbreplay.takeover.takeover.Takeover.__enter__", ("fill_disk", 1 << 18))

    error = Run(lab, ("diagnose",), (no_room,), ()).finish(3)["error"]

    assert ("temporary file" in error["message"], "TMPDIR" in error["hint"]) == (True, True)


def test_an_error_of_fbreplays_own_hands_the_replica_back(lab):
    command = two_batches(lab)
    fault = at("before fbreplay.replay.batch.Batch.add", ("raise_error",), 2)

    error = Run(lab, command, (fault,), ()).wait_fired().finish(3)["error"]

    assert "handed back" in error["hint"]
    lab.assert_resumed()
    assert numbers(lab) == [1]


def test_an_error_does_not_let_the_server_apply_what_was_to_be_skipped(lab5):
    command = two_batches(lab5)
    command += ("--skip", lab5.commit("DELETE FROM TALLY"))
    lab5.ship()
    fault = at("before fbreplay.replay.batch.Batch.add", ("raise_error",), 2)

    error = Run(lab5, command, (fault,), ()).wait_fired().finish(3)["error"]

    assert ("The server stays out" in error["hint"], lab5.control().version != 1) == (True, True)
    lab5.run_remedy(lab5.json("diagnose", expect=1)["remedies"][0])
    lab5.assert_resumed(equal=False)
    assert numbers(lab5) == [1]


def test_an_interrupted_run_says_whether_the_server_stays_out(lab5):
    command = two_batches(lab5)
    for point, fenced in ((BEFORE_APPLY, False), (AFTER_COMMIT, True)):
        interrupted = Run(lab5, command, (at(point, ("send", "SIGINT")),), ()).wait_fired()
        interrupted.finish(130)
        assert ("The server stays out" in interrupted.messages) == (lab5.control().version != 1) == fenced

    lab5.fbreplay(*command)
    lab5.assert_resumed()


@pytest.mark.parametrize("setup_lab", ["unprivileged"], indirect=True)
def test_a_state_directory_that_root_has_kept_private_is_named_with_its_cure(setup_lab):
    lab, command = setup_lab, two_batches(setup_lab)
    lab.state.mkdir(0o700)  # as root, where the tests run as root
    lab.state.chmod(0)

    hint = lab.json(*command, expect=3)["error"]["hint"]

    assert f"chown -R {lab.server.account.uid} {lab.state}" in hint
    lab.server.account.own(lab.state)
    lab.state.chmod(0o700)
    lab.fbreplay(*command)
    lab.assert_resumed()
