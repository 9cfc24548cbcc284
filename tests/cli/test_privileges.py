"""The least that a user needs, and what root leaves behind."""

import os
import re
import shlex

import pytest
from firebird.driver import DatabaseError

from cli.running import failure
from lab import wait_for
from shop import item, lax_shop, numbers, order, orphan, stick, strict_shop, tally

PRIVILEGES = ("REPLICATE_INTO_DATABASE", "MONITOR_ANY_ATTACHMENT", "IGNORE_DB_TRIGGERS")
TRIGGERS = [
    f"CREATE TRIGGER T{n} ON {event} AS BEGIN IF (CURRENT_USER <> 'SYSDBA') THEN EXCEPTION FIRED; END"
    for n, event in enumerate(("CONNECT", "TRANSACTION START", "TRANSACTION COMMIT", "TRANSACTION ROLLBACK"))
]


def follow(lab, hint):
    """Do what the hint says, word for word."""
    unlock, lock = (shlex.split(line) for line in re.findall(r"^  (gfix .*)", hint, re.M))
    isql = shlex.split(re.search(r"^  (isql .*)", hint, re.M)[1])
    wait_for(lambda: lab.tool(*unlock, check=False).returncode == 0, "the replica to be writable")
    lab.tool(*isql, stdin="".join(re.findall(r"^    .*\n", hint, re.M)))
    wait_for(lambda: lab.tool(*lock, check=False).returncode == 0, "the replica to be read-only")


def test_three_privileges_are_needed_and_enough(lab):
    lacking = {f"LACKS_{n}": name for n, name in enumerate(PRIVILEGES)}
    grants = []
    for user, name in lacking.items():
        grants += [f"CREATE ROLE R_{user} SET SYSTEM PRIVILEGES TO {', '.join(set(PRIVILEGES) - {name})}"]
        grants += [f"GRANT DEFAULT R_{user} TO USER {user}"]
    lax_shop(lab, "CREATE EXCEPTION FIRED 'no entry'", *TRIGGERS, *grants)
    users = "".join(f"CREATE USER {user} PASSWORD 'secret'; COMMIT;\n" for user in (*lacking, "FIXER"))
    lab.tool("isql", "-q", "-b", lab.primary_dsn, stdin=users)
    lost = orphan(lab)
    lab.commit(item(2, 5, "'a blob'"), tally("GEN_ID(TICKET, 1)"))
    lab.commit(order(5))
    lab.commit("CREATE TABLE FRESH (ID INTEGER)")
    stick(lab)
    fixer = {"ISC_USER": "fixer", "ISC_PASSWORD": "secret"}

    for user, name in lacking.items():
        text = failure("skip", lost, "--yes", "--config", lab.config, "-u", user, "-p", "secret", expect=3)
        assert f"User {user} lacks the system privilege {name}." in text
    follow(lab, failure("diagnose", "--config", lab.config, env=lab.environment | fixer, expect=3))

    assert lab.rows("SELECT MON$REPLICA_MODE FROM MON$DATABASE") == [(1,)]
    assert lab.json("diagnose", expect=1, env=fixer)["cause"] == "missing_parent"
    assert lab.json("skip", lost, "--yes", env=fixer)["skipped"] == [lost]
    assert lab.json("apply", "--reorder-fk", "--yes", env=fixer)["transactions"] == 3
    assert numbers(lab) == [1]
    with pytest.raises(DatabaseError, match="T0"):  # an ordinary attachment does fire them
        lab.replica("FIXER", "secret")
    lab.assert_resumed(equal=False)

    follow(lab, text.replace("CREATE ROLE", "ALTER ROLE"))
    assert lab.json("diagnose", "-u", user, "-p", "secret")["state"] == "healthy"


def test_the_servers_files_stay_its_own(lab4):
    lab = strict_shop(lab4)
    lost = orphan(lab)
    stick(lab)

    def identity():
        status = lab.control_path.stat()
        return status.st_uid, status.st_gid, status.st_mode, status.st_ino

    with lab.paused():
        if os.geteuid() == 0:
            os.chown(lab.control_path, 4321, 4321)
        lab.control_path.chmod(0o640)
        before, folder_changed = identity(), lab.source.stat().st_mtime_ns

        lab.json("diagnose", expect=1)
        lab.json("skip", lost, "--yes")

        assert identity() == before
        assert lab.source.stat().st_mtime_ns == folder_changed, "not even a temporary file"
        assert not [path for path in (lab.state, *lab.state.rglob("*")) if path.stat().st_mode & 0o077]
    lab.assert_resumed(equal=False)
