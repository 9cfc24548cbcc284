"""Runs `repair`, and checks what holds for every run of it."""

from shop import evidence

BEYOND_A_COPY = "GRANT CREATE DATABASE TO USER SOMEONE"
"""It writes to the server's own database, so no scratch copy is used for a backlog that has it."""


def primary(lab):
    return ("--primary", lab.primary_dsn, "--wait", 20)


def kinds(result):
    return [step["kind"] for step in result["steps"]]


def repair(lab, *options, expect=0):
    """The dry run must change nothing, and must foretell the steps and the first failure."""
    __tracebackhide__ = True
    before = evidence(lab)
    rehearsed = lab.json("repair", "--dry-run", *options, expect=expect)
    assert evidence(lab) == before
    result = lab.json("repair", "--yes", *options, expect=expect)
    assert kinds(rehearsed)[: len(result["steps"])] == kinds(result)
    assert [each["cause"] for each in rehearsed["failures"][:1]] == [each["cause"] for each in result["failures"][:1]]
    assert not list(lab.root.glob("*.fbreplay-copy-*"))
    return result


def mended(lab, *options):
    """The kinds of step that repair takes, all of which must be lossless."""
    __tracebackhide__ = True
    result = repair(lab, *options)
    assert (result["outcome"], result["handed_back"]) == ("applied", True)
    assert all(step["lossless"] for step in result["steps"])
    if lab.is_paused:
        lab.restart(paused=False)
    lab.assert_resumed()
    return kinds(result)
