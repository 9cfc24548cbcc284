"""`verify --fix` does not get ahead of the backlog with a change that was made while publication was off."""

from harm.steps import fetching, gate, gated, with_primary
from shop import stick


def fix_twice(lab):
    """First with the backlog waiting, when the row must be left alone. Returns why."""
    stick(lab)
    fix = ("verify", "--fix", "--table", "T", *with_primary(lab), "--yes")
    (left,) = lab.json(*fix, expect=1)["fix"]["left"]
    lab.fbreplay(*fetching(lab), "--yes")
    lab.fbreplay(*fix)
    lab.assert_resumed()
    return left["explanation"]


def test_a_unique_value_that_the_backlog_gives_to_another_row_first(lab5):
    lab = gated(lab5, "CREATE TABLE T (ID INTEGER PRIMARY KEY, CODE INTEGER CONSTRAINT U UNIQUE)")
    gate(lab)
    lab.commit("INSERT INTO T VALUES (1, 10)")
    lab.commit("UPDATE T SET CODE = 20")
    lab.unpublished("INSERT INTO T VALUES (2, 10)")

    assert "gives this row's value in U" in fix_twice(lab)


def test_a_parent_that_the_backlog_still_needs(lab5):
    child = "CREATE TABLE C (ID INTEGER PRIMARY KEY, T INTEGER REFERENCES T)"
    lab = gated(lab5, "CREATE TABLE T (ID INTEGER PRIMARY KEY)", child, "INSERT INTO T VALUES (1)")
    gate(lab)
    lab.commit("INSERT INTO C VALUES (1, 1)")
    lab.commit("DELETE FROM C")
    lab.unpublished("DELETE FROM T")

    assert "Rows of C in the backlog" in fix_twice(lab)
