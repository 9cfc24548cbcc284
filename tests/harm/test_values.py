"""Any legal value finds its own row, and no twin of it."""

import struct

from harm.steps import commit_with, fetching, gate, gated, with_primary
from shop import stick

LARGEST_FLOAT = struct.unpack("<f", b"\xff\xff\x7f\x7f")[0]


def filled(length, charset, last):
    return f"RPAD(CAST('' AS VARCHAR(1) CHARACTER SET {charset}), {length - 1}, _{charset} 'x') || _{charset} '{last}'"


TWINS = {
    "VARCHAR(32765) CHARACTER SET NONE": [filled(32765, "NONE", last) for last in "ab"],
    "VARCHAR(20000) CHARACTER SET WIN1251": [filled(20000, "WIN1251", last) for last in "ab"],
    "CHAR(32767) CHARACTER SET ASCII": [filled(32765, "ASCII", last) for last in "ab"],
    "CHAR(8191)": [f"RPAD('Ж', 8190, '😀') || '{last}'" for last in "ab"],
    "CHAR(5) COLLATE UNICODE_CI_AI": ["'e\u0301'", "'e'"],
    "VARCHAR(5) COLLATE UNICODE": ["'e\u0301'", "'\u00e9'"],
    "VARBINARY(5)": ["x'6100'", "x'61'"],
    "VARCHAR(5)": ["' '", "''"],
    "FLOAT": ["0", f"CAST('{LARGEST_FLOAT!r}' AS DECFLOAT)"],
    "DOUBLE PRECISION": ["0", "CAST('-0.0' AS DECFLOAT)"],
    "DECFLOAT(34)": ["CAST('0' AS DECFLOAT)", "CAST('-0' AS DECFLOAT)"],
    "NUMERIC(38, 4)": ["0", "CAST('-17014118346046923173168730371588410.5728' AS NUMERIC(38, 4))"],
}


def test_the_second_of_two_twins_is_the_one_that_is_changed(lab):
    tables = [f"CREATE TABLE T{n} (V {type}, N INTEGER)" for n, type in enumerate(TWINS)]
    rows = [f"INSERT INTO T{n} VALUES ({value}, 0)" for n, pair in enumerate(TWINS.values()) for value in pair]
    lab.create(*tables, *rows)
    lab.commit(*(f"UPDATE T{n} SET N = 1 ROWS 2 TO 2" for n in range(len(TWINS))))
    stick(lab)

    lab.fbreplay("apply", "--match-all-columns", "--on-conflict", "stop", "--yes")

    lab.assert_resumed(equal=False)  # the driver cannot read the longest text
    for n in range(len(TWINS)):
        query = f"SELECT CRYPT_HASH(V USING MD5), N FROM T{n} ORDER BY N"
        assert lab.rows(query) == lab.rows(query, on="primary")
    assert lab.json("verify", *with_primary(lab))["outcome"] == "equal"


def test_a_row_of_a_thousand_columns_is_found(lab5):
    columns = ", ".join(f"C{n} VARCHAR(2) DEFAULT 'a'" for n in range(1000))
    lab = lab5.create(f"CREATE TABLE T ({columns})", *["INSERT INTO T DEFAULT VALUES"] * 2)
    lab.commit("UPDATE T SET C999 = 'b' ROWS 1")
    stick(lab)

    lab.fbreplay("apply", "--match-all-columns", "--yes")

    lab.assert_resumed()


def test_a_parent_with_an_array_is_fetched(lab):
    gated(lab, "ALTER TABLE GATE_PARENT ADD A VARCHAR(3)[2, 2]")
    lab.commit("ALTER DATABASE DISABLE PUBLICATION")
    commit_with(lab, "INSERT INTO GATE_PARENT VALUES (2, ?)", [["a", "Жё"], ["", "d"]])
    gate(lab, "INSERT INTO GATE_CHILD VALUES (2, 2)")
    stick(lab)

    lab.fbreplay(*fetching(lab), "--yes")

    lab.assert_resumed()
