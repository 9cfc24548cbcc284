"""The lexer, and what the reader of DDL makes of a statement."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbreplay.records.tables import Table
from fbreplay.sql import lexer, quote
from fbreplay.sql.ddl import Ddl, NamedObject


@given(st.text(alphabet="q'\"[]-/* \n;a$1Ж"))
def test_tokens_cover_any_text(text):
    assert "".join(token.text for token in lexer.tokens(text)) == text


@given(st.text(alphabet="A a\"'-/*;Ж", min_size=1).map(lambda name: name.rstrip(" ")).filter(bool))
def test_a_quoted_name_is_read_back(name):
    assert Ddl(f"drop table {quote(name)}").emptied_table == name


@pytest.mark.parametrize(
    "noise", ["'--'", "'\"'", "'/*'", "q'{it's, DROP X}'", "'a'', DROP X'", "0 /* , DROP X */", "0 -- , DROP X\n"]
)
def test_a_string_or_a_comment_neither_hides_nor_imitates_a_clause(noise):
    table = Table("T", ())
    harmless = Ddl(f"ALTER TABLE T ADD A CHAR(20) DEFAULT {noise}")
    dropping = Ddl(f'ALTER TABLE T ADD A CHAR(20) DEFAULT {noise}, DROP "B" /* the end */')

    assert (harmless.reshapes(table), harmless.new_object) == (False, NamedObject("COLUMN", ("T", "A")))
    assert (dropping.reshapes(table), dropping.new_object) == (True, None)
    assert "X" not in dropping.names


@pytest.mark.parametrize(
    ("text", "kind", "subject", "table", "new"),
    [
        ("create global temporary table t (n int)", "TABLE", "T", "T", ("T",)),
        ('create unique desc index i on "t t" (n)', "INDEX", "I", "t t", ("I",)),
        ("create or alter trigger g for t before insert as begin end", "TRIGGER", "G", "T", None),
        ("/* table x */ alter table t add constraint k unique (n)", "TABLE", "T", "T", ("T", "K")),
        ("recreate sequence s", "SEQUENCE", "S", None, None),
        ("grant select on t to u", None, None, "T", None),
        ("", None, None, None, None),
    ],
)
def test_what_a_statement_is_about(text, kind, subject, table, new):
    ddl = Ddl(text)

    assert (ddl.kind, ddl.subject, ddl.table, ddl.new_object and ddl.new_object.names) == (kind, subject, table, new)


@pytest.mark.parametrize(
    ("text", "outside", "beyond"),
    [
        ("create or alter user u password 'x'", True, True),
        ("alter current user set password 'x'", True, True),
        ("create global mapping m using any plugin from any user to user", True, True),
        ("create mapping m using any plugin from any user to user", False, True),
        ("alter database add difference file 'x'", True, True),
        ("alter session reset", False, True),
        ("grant create database to u", True, False),
        ('create table "USER" (n int)', False, False),
        ("create global temporary table t (n int)", False, False),
    ],
)
def test_statements_that_go_beyond_the_schema(text, outside, beyond):
    assert (Ddl(text).reaches_outside, Ddl(text).is_beyond_the_schema) == (outside, beyond)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("grant select on t to u", True),
        ('revoke r from "AS"', True),
        ("grant r to u granted by v", False),
        ("grant r to u as v", False),
        ("revoke all on all from u", False),
    ],
)
def test_a_plain_grant(text, plain):
    assert Ddl(text).is_plain_grant == plain
