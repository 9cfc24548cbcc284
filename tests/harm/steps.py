"""A replica that stops at a gate, so that all which follows is backlog."""

from shop import stick

NO_WAIT = ("--wait", 2)
"""Time enough to get the lock, but not to wait for segments that the test holds back."""
GATE = (
    "CREATE TABLE GATE_PARENT (ID INTEGER PRIMARY KEY)",
    "CREATE TABLE GATE_CHILD (ID INTEGER PRIMARY KEY, PARENT INTEGER REFERENCES GATE_PARENT)",
)


def gated(lab, *statements, **options):
    return lab.create(*GATE, *statements, **options)


def gate(lab, *more):
    """Commit a child whose parent the journal never carries. Returns the transaction's number."""
    lab.unpublished("INSERT INTO GATE_PARENT (ID) VALUES (1)")
    return lab.commit("INSERT INTO GATE_CHILD VALUES (1, 1)", *more)


def leave_out(lab, *numbers):
    """Get stuck, skip these transactions, and let the server apply the rest."""
    stick(lab)
    lab.fbreplay("skip", *numbers, "--yes")
    lab.wait_caught_up()


def with_primary(lab):
    return "--primary", lab.primary_dsn


def fetching(lab):
    return "apply", "--fetch-parents", *with_primary(lab)


def causes(result):
    return [failure["cause"] for failure in result["failures"]]


def assert_equal_but_for_the_gate(lab):
    lab.assert_resumed(equal=False)
    theirs, ours = (
        {t: rows for t, rows in lab.contents(on).items() if "GATE" not in t} for on in ("primary", "replica")
    )
    assert ours == theirs


def commit_with(lab, statement, *parameters):
    """For values that have no literal. Returns the transaction's number."""
    with lab.primary() as primary:
        primary.cursor().execute(statement, parameters)
        number = primary.main_transaction.info.id
        primary.commit()
    return number


def first_remedy(lab, *options):
    return lab.json("diagnose", *options, expect=1)["remedies"][0]


def mend_losslessly(lab):
    """Get stuck, and run the first remedy, which must be lossless. Then the replica must equal the primary."""
    stick(lab)
    remedy = first_remedy(lab, *with_primary(lab))
    assert (remedy["lossless"], remedy["doubts"]) == (True, [])
    lab.run_remedy(remedy)
    lab.assert_resumed()


def doubts(lab):
    """Those about the first remedy, as one text."""
    remedy = first_remedy(lab, *with_primary(lab), *NO_WAIT)
    assert not remedy["lossless"]
    return " ".join(remedy["doubts"])
