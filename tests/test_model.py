"""Causes, states and verdicts, and the manual's lists of them."""

import itertools
from pathlib import Path

import pytest

from fbreplay import Action, Cause, Diagnosis, Login, Outcome, State
from fbreplay.model.causes import facts_of
from fbreplay.model.messages import cause_of_message

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("words", [Cause, State, Outcome, Action])
def test_the_manual_has_every_word(words):
    manual = (DOCS / "reference.md").read_text() + (DOCS / "quarantine.md").read_text()

    assert [word.value for word in words if f"`{word}`" not in manual] == []


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Table ITEM is not found", Cause.MISSING_TABLE),
        ("Record format with length 20 is not found for table ITEM", Cause.FORMAT_MISMATCH),
        ("Table ITEM has no unique key", Cause.NO_KEY),
        ("unsuccessful metadata update\nTable ITEM already exists", Cause.DDL_FAILED),
        ('unsuccessful metadata update\nobject TABLE "ITEM" is in use', Cause.LOCAL_LOCK),
        ('violation of FOREIGN KEY constraint "FK" on table "ITEM"', Cause.MISSING_PARENT),
        ("a message of a later release", None),
    ],
)
def test_the_cause_that_a_message_names(message, cause):
    assert cause_of_message(message) is cause


def test_every_text_of_the_table_can_be_filled_in():
    texts = [text for cause in Cause for text in (facts_of(cause).explanation, facts_of(cause).prevention) if text]

    assert "{" not in "".join(text.format(table="T", sequence="S", constraint="K") for text in texts)


@pytest.mark.parametrize("order", [*itertools.permutations([State.HEALTHY, State.UNKNOWN, State.STUCK])])
def test_the_worst_finding_is_the_verdict_whichever_comes_last(order):
    found = Diagnosis()

    for state in order:
        found.conclude(state, None, f"It is {state}.")

    assert (found.state, found.explanation, found.ok) == (State.STUCK, "It is stuck.", False)


def test_json_has_plain_strings():
    found = Diagnosis()
    found.conclude(State.STUCK, Cause.NO_KEY, "")

    document = found.to_json()

    assert [(type(document[name]), document[name]) for name in ("state", "cause")] == [(str, "stuck"), (str, "no_key")]


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("/db/main.fdb", False),
        ("127.0.0.1/3051:main", True),
        ("inet://localhost:3051//db/main.fdb", True),
        ("localhost:/db/main.fdb", False),
        ("db1/3051:C:\\db\\main.fdb", False),
    ],
)
def test_whether_two_logins_name_one_server(other, same):
    assert Login(database=other).is_on_the_server_of(Login(database="/db/copy.fdb", port=3051)) is same
