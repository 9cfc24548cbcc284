from records.journalled import catalog_of

from fbreplay.records.tables import ACCENT_INSENSITIVE, CASE_INSENSITIVE

INSENSITIVE = CASE_INSENSITIVE | ACCENT_INSENSITIVE


def keys(table):
    return {
        key.index: (key.constraint, table.column_names(key.fields), key.primary, key.plain) for key in table.unique_keys
    }


def test_keys(lab):
    lab.create(
        "CREATE DOMAIN CODE AS VARCHAR(9) COLLATE UNICODE_CI",
        """CREATE TABLE P (A INTEGER NOT NULL, B CODE NOT NULL, C VARCHAR(9) COLLATE UNICODE_CI_AI, D INTEGER,
           CONSTRAINT UQ UNIQUE (C) USING INDEX UQ_INDEX, CONSTRAINT PK PRIMARY KEY (B, A))""",
        "CREATE UNIQUE DESCENDING INDEX BARE ON P (D)",
        "CREATE UNIQUE INDEX EXPRESSION ON P COMPUTED BY (D + D)",
        "CREATE INDEX NOT_UNIQUE ON P (A)",
        "CREATE UNIQUE INDEX ASLEEP ON P (A)",
        "ALTER INDEX ASLEEP INACTIVE",
        """CREATE TABLE C (ID INTEGER UNIQUE, X INTEGER, Y CODE, UP INTEGER,
           CONSTRAINT "to P" FOREIGN KEY (Y, X) REFERENCES P (B, A) USING INDEX FK_INDEX,
           CONSTRAINT TO_SELF FOREIGN KEY (UP) REFERENCES C (ID))""",
        "CREATE TABLE KEYLESS (N INTEGER)",
        "CREATE SEQUENCE NEXT_ID",
    )
    with catalog_of(lab) as catalog:
        parent, child = catalog.table("P"), catalog.table("C")
        assert keys(parent) == {
            "PK": ("PK", ["B", "A"], True, True),
            "UQ_INDEX": ("UQ", ["C"], False, True),
            "BARE": (None, ["D"], False, True),
            "EXPRESSION": (None, ["D"], False, False),
        }
        collations = {key.index: [bits & INSENSITIVE for bits in key.collations] for key in parent.unique_keys}
        assert (collations["PK"], collations["UQ_INDEX"]) == ([CASE_INSENSITIVE, 0], [INSENSITIVE])
        assert parent.identity.index == "PK"
        assert {
            key.constraint: (child.column_names(key.fields), key.parent, key.target) for key in child.foreign_keys
        } == {
            "to P": (["Y", "X"], "P", parent.identity),
            "TO_SELF": (["UP"], "C", child.identity),
        }
        assert catalog.table("KEYLESS").identity is None
        assert [catalog.table(name) for name in ("ABSENT", "p", "Ж" * 64)] == [None] * 3
        assert "NEXT_ID" in catalog.sequences


def test_an_index_on_a_computed_column_depends_on_the_stored_ones(lab):
    lab.create(
        "CREATE TABLE T (A INTEGER, B INTEGER, TOTAL COMPUTED BY (A + B), TWICE COMPUTED BY (TOTAL * 2))",
        "CREATE UNIQUE INDEX BY_TWICE ON T COMPUTED BY (TWICE)",
    )
    with catalog_of(lab) as catalog:
        table = catalog.table("T")
        assert sorted(table.column_names(table.unique_keys[0].fields)) == ["A", "B"]
        assert table.identity is None


def test_a_partial_index_is_not_a_plain_key(lab5):
    lab5.create("CREATE TABLE T (A INTEGER, LIVE BOOLEAN)", "CREATE UNIQUE INDEX PARTIAL ON T (A) WHERE LIVE")
    with catalog_of(lab5) as catalog:
        assert keys(catalog.table("T")) == {"PARTIAL": (None, ["A", "LIVE"], False, False)}
        assert catalog.table("T").identity is None


def test_every_system_table_can_be_laid_out(lab):
    lab.create()
    with catalog_of(lab) as catalog:
        names = catalog.database.query("SELECT TRIM(RDB$RELATION_NAME) FROM RDB$RELATIONS WHERE RDB$SYSTEM_FLAG = 1")
        formats = [catalog.table(name).formats[0] for (name,) in names]
        assert {value for format in formats for value in format.values(b"\xff" * format.length)} == {None}
