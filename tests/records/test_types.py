"""Write each type to a real primary, decode its journal, and find each row again by its decoded values."""

import datetime as dt
import math
import random
import struct
import zoneinfo
from decimal import Decimal

import pytest
from records.journalled import catalog_of, decoded, new_rows

from fbreplay import sql
from fbreplay.engine.failures import EngineError
from fbreplay.journal import operations as op
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import Segment
from fbreplay.records import charsets
from fbreplay.records.times import Zoned
from fbreplay.records.values import BlobId, to_json

RANDOM = random.Random(1)
HOSTILE = ["it's", "'; DROP TABLE T; --", '"', "[bold]\x1b[31m", "?", "a\r\nb", "nul\0", "\\", "Жё😀", "%_"]


def texts(parse, *values):
    """Values that the engine reads from text, and so does `parse`."""
    return [(value, parse(value)) for value in values]


def same(*values):
    return [(value, value) for value in values]


def limits(bits, scale=0):
    numbers = (-(1 << bits - 1), -1, 0, 1, (1 << bits - 1) - 1)
    return texts(Decimal if scale else int, *(f"{Decimal(f'{number}E-{scale}'):f}" for number in numbers))


def random_doubles(count):
    return [math.ldexp(RANDOM.uniform(-1, 1), RANDOM.randint(-1000, 1000)) for _ in range(count)]


EVERY_DECLET = ["9" + "".join(f"{number % 1000:03}" for number in range(low, low + 11)) for low in range(0, 1000, 11)]
NOT_FINITE = [math.inf, -math.inf, math.nan]
SPECIAL = ["-0.00", "1.10", "Infinity", "-Infinity", "NaN", "sNaN"]

# For each type: what is written, and what must be read. No two values of one type are equal in SQL.
NUMBERS = {
    "SMALLINT": limits(16),
    "INTEGER": limits(32),
    "BIGINT": limits(64),
    "INT128": limits(128),
    "NUMERIC(4, 2)": limits(16, 2),
    "DECIMAL(9, 3)": limits(32, 3),
    "NUMERIC(18, 4)": limits(64, 4),
    "NUMERIC(18, 18)": limits(64, 18),
    "NUMERIC(38, 6)": limits(128, 6),
    "NUMERIC(38, 38)": limits(128, 38),
    "FLOAT": same(0.0, 0.1, -1.5, 16777216.0, 3.4e38, 1.1754944e-38, 1e-45, *NOT_FINITE),
    "DOUBLE PRECISION": same(
        0.0, 0.1, 1.1e300, 1.7976931348623157e308, 5e-324, -1.5e-310, *NOT_FINITE, *random_doubles(60)
    ),
    "DECFLOAT(16)": texts(Decimal, *SPECIAL, "9.999999999999999E+384", "1E-398", "-8123456789012345"),
    "DECFLOAT(34)": texts(Decimal, *SPECIAL, "9." + "9" * 33 + "E+6144", "1E-6176", *EVERY_DECLET),
    "BOOLEAN": same(True, False),
}
TIMES = {
    "DATE": texts(dt.date.fromisoformat, "0001-01-01", "0099-03-04", "1858-11-16", "2024-02-29", "9999-12-31"),
    "TIME": texts(dt.time.fromisoformat, "00:00:00", "12:34:56.0001", "23:59:59.9999"),
    "TIMESTAMP": texts(
        dt.datetime.fromisoformat, "0001-01-01 00:00:00", "1858-11-16 23:59:59.9999", "9999-12-31 23:59:59.9999"
    ),
    "TIME WITH TIME ZONE": [
        ("00:10 +05:45", "00:10:00.0000+05:45"),
        ("23:59:59.9999 -00:30", "23:59:59.9999-00:30"),
        ("12:00 Europe/Berlin", "12:00:00.0000+01:00 Europe/Berlin"),
        ("12:00 America/Sao_Paulo", "12:00:00.0000-03:00 America/Sao_Paulo"),
    ],
    "TIMESTAMP WITH TIME ZONE": [
        ("2024-07-01 12:00 +14:00", "2024-07-01T12:00:00.0000+14:00"),
        ("2024-07-01 12:00 UTC", "2024-07-01T12:00:00.0000+00:00 UTC"),
        ("2024-10-27 02:30 Europe/Berlin", "2024-10-27T02:30:00.0000+02:00 Europe/Berlin"),
        ("0001-01-01 00:00 +00:00", "0001-01-01T00:00:00.0000+00:00"),
        ("0001-01-01 00:00 +02:00", "0001-01-01T00:00:00.0000+02:00"),
        ("9999-12-31 23:59:59.9999 +00:00", "9999-12-31T23:59:59.9999+00:00"),
        ("9999-12-31 23:59:59.9999 -05:00", "9999-12-31T23:59:59.9999-05:00"),
        ("9999-12-31 23:00 America/New_York", "9999-12-31T23:00:00.0000-05:00 America/New_York"),
    ],
}
TEXTS = {
    "VARCHAR(30)": same("", "trailing  ", *HOSTILE),
    "VARCHAR(8000)": same("😀" * 8000, "x" * 8000),
    "CHAR(3)": [("", "   "), ("Ж", "Ж  "), ("😀😀😀", "😀😀😀"), (" a", " a ")],
    "CHAR(3) CHARACTER SET WIN1251": [("Ж", "Ж  "), ("abc", "abc")],
    "CHAR(3) CHARACTER SET SJIS_0208": [("日本", "日本 "), ("a~", "a~ ")],
    "CHAR(3) CHARACTER SET OCTETS": [(b"\xff", b"\xff\0\0"), (b"a  ", b"a  "), (b"", b"\0\0\0")],
    "VARCHAR(5) CHARACTER SET OCTETS": same(b"", b"\0\xff'"),
    "VARCHAR(20) CHARACTER SET NONE": [("plain", "plain"), ("Жё".encode(), "Жё"), (b"\xc6\xb8\xff", b"\xc6\xb8\xff")],
    "VARCHAR(32765) CHARACTER SET NONE": [(b"\xff" * 32765, b"\xff" * 32765)],
    "VARCHAR(9) CHARACTER SET UNICODE_FSS": same("Жё日"),
    "VARCHAR(9) COLLATE UNICODE_CI_AI": same("Émile", "zoë"),
    "VARCHAR(9) CHARACTER SET ISO8859_1 COLLATE DE_DE": same("Straße", "ä"),
}


def write(connection, table, id, value):
    if isinstance(value, str | bytes):
        data, charset = (value, "OCTETS") if isinstance(value, bytes) else (value.encode(), "UTF8")
        parts = (f"_{charset} x'{data[at : at + 16000].hex()}'" for at in range(0, len(data) or 1, 16000))
        connection.execute_immediate(f"INSERT INTO {table} VALUES ({id}, {' || '.join(parts)})")
    else:
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {table} VALUES (?, ?)", [id, value])


def found_again(catalog, row, ids=None):
    """The ID of each row that has this one's values, or the engine's complaint."""
    format = catalog.table(row.table).format_of(row.new)
    condition = sql.matching(format, row.new, ids, catalog.dialect)
    assert condition.isascii() or not "".join(format.names).isascii()
    try:
        query = f"SELECT ID FROM {sql.quote(row.table, catalog.dialect)} WHERE {condition}"
        return [id for (id,) in catalog.database.query(query)]
    except EngineError as error:
        return f"{condition[:200]}: {error.message[:200]}"


def check_types(lab, types, **options):
    tables = {f"T{number}": type for number, type in enumerate(types)}
    lab.create(*(f"CREATE TABLE {table} (ID INTEGER, V {type})" for table, type in tables.items()), **options)
    expected, actual = {}, {}
    with lab.primary() as primary:
        primary.begin()
        for table, type in tables.items():
            for id, (written, value) in enumerate([(None, None), *types[type]]):
                write(primary, table, id, written)
                expected[type, id] = repr(value), [id]
        primary.commit()
    rows = new_rows(lab)
    with catalog_of(lab) as catalog:
        for row in rows:
            id, value = decoded(catalog, row.table, row.new).values()
            shown = to_json(value) if isinstance(value, Zoned) else value
            actual[tables[row.table], id] = repr(shown), found_again(catalog, row, [1])
    assert actual.keys() == expected.keys()
    wrong = [
        f"{key}: {actual[key]!s:.400}, not {expected[key]!s:.200}" for key in actual if actual[key] != expected[key]
    ]
    assert not wrong, "\n".join(wrong[:20])
    return rows


@pytest.mark.parametrize("types", [NUMBERS, TIMES, TEXTS], ids=["numbers", "times", "texts"])
def test_types(lab, types):
    check_types(lab, types)


def test_dialect_1(lab):
    types = {
        "NUMERIC(15, 2)": same(1234.56, -0.01, 1234.561),
        "NUMERIC(9, 2)": texts(Decimal, "1234.56", "-0.01", "0.07", "1.15", "21474836.47"),
        "DATE": texts(dt.datetime.fromisoformat, "2024-02-29 12:30:01.5000"),
        "VARCHAR(30)": same(*HOSTILE),
    }
    rows = check_types(lab, types, dialect=1)
    with catalog_of(lab) as catalog:
        assert catalog.dialect == 1
        for row in rows:  # the lab's own connections speak dialect 1, as the engine's applier does
            condition = sql.matching(catalog.table(row.table).formats[0], row.new, [1], dialect=1)
            found = lab.rows(f"SELECT ID FROM {row.table} WHERE {condition}", on="primary")
            assert found == [(decoded(catalog, row.table, row.new)["ID"],)], condition


@pytest.fixture
def no_zones_on_the_host():
    """As on Windows."""
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    yield
    zoneinfo.reset_tzpath()


def test_the_repeated_autumn_hour(lab, no_zones_on_the_host):
    lab.create("CREATE TABLE T (ID INTEGER, V TIMESTAMP WITH TIME ZONE)")
    insert = "INSERT INTO T VALUES ({0}, TIMESTAMP '2024-10-27 0{0}:30 UTC' AT TIME ZONE 'Europe/Berlin')"
    lab.commit(insert.format(0), insert.format(1))
    with catalog_of(lab) as catalog:
        assert [
            (str(decoded(catalog, "T", row.new)["V"]), found_again(catalog, row, [1])) for row in new_rows(lab)
        ] == [
            ("2024-10-27T02:30:00.0000+02:00 Europe/Berlin", [0]),
            ("2024-10-27T02:30:00.0000+01:00 Europe/Berlin", [1]),
        ]


def test_every_character_set_is_known_and_each_high_byte_is_found_again(lab):
    narrow = [charset.name for charset in charsets.CHARSETS.values() if charset.width == 1 and charset.name != "ASCII"]
    lab.create(f"CREATE TABLE T (ID INTEGER, {', '.join(f'C_{name} CHAR(1) CHARACTER SET {name}' for name in narrow)})")
    listed = (
        "SELECT RDB$CHARACTER_SET_ID, TRIM(RDB$CHARACTER_SET_NAME), RDB$BYTES_PER_CHARACTER FROM RDB$CHARACTER_SETS"
    )
    assert set(lab.rows(listed, on="primary")) == {
        (id, name, width) for id, (name, _, width) in charsets.CHARSETS.items()
    }
    high = range(128, 256)
    lab.commit(*(f"INSERT INTO T VALUES ({byte}" + f", x'{byte:x}'" * len(narrow) + ")" for byte in high))
    with catalog_of(lab) as catalog:
        assert [found_again(catalog, row) for row in new_rows(lab)] == [[byte] for byte in high]


def test_multibyte_text_with_two_spellings_is_found_again(lab):
    lab.create("CREATE TABLE T (ID INTEGER, V VARCHAR(5) CHARACTER SET BIG_5)")
    lab.commit("INSERT INTO T VALUES (1, _BIG_5 x'A2CC')", "INSERT INTO T VALUES (2, _BIG_5 x'A451')")
    with catalog_of(lab) as catalog:
        assert [found_again(catalog, row, [1]) for row in new_rows(lab)] == [[1], [2]]


def test_text_without_a_character_set_is_read_as_asked(lab):
    lab.create("CREATE TABLE T (ID INTEGER, V VARCHAR(9), C CHAR(3))", charset="NONE")
    lab.commit("INSERT INTO T VALUES (1, x'C6B8', x'C6')")
    with catalog_of(lab, none_codec="cp1251") as catalog:
        (row,) = new_rows(lab)
        assert decoded(catalog, "T", row.new) == {"ID": 1, "V": "Жё", "C": "Ж  "}
        assert found_again(catalog, row) == [1]
        assert sql.literal("Жё", catalog.table("T").formats[0].fields[1], "cp1251") == "_NONE x'C6B8'"


def test_hostile_names_and_a_wide_row_of_nulls(lab):
    table, names = "a\"; DROP 'x' [b] Ж", ['"', "select", " lead", "?", "😀" * 63, *(f"C{n}" for n in range(70))]
    columns = ", ".join(f"{sql.quote(name)} INTEGER" for name in names)
    lab.create(f"CREATE TABLE {sql.quote(table)} (ID INTEGER, {columns})")
    values = [number if number % 3 else None for number in range(len(names))]
    lab.commit(f"INSERT INTO {sql.quote(table)} VALUES (1, {', '.join(map(str, values)).replace('None', 'NULL')})")
    with catalog_of(lab) as catalog:
        (row,) = new_rows(lab)
        assert decoded(catalog, table, row.new) == {"ID": 1, **dict(zip(names, values, strict=True))}
        assert found_again(catalog, row) == [1]


def test_blobs_and_arrays(lab):
    columns = "ID INTEGER, B BLOB, T BLOB SUB_TYPE TEXT CHARACTER SET WIN1251, A INTEGER[3], N BLOB"
    lab.create(f"CREATE TABLE T ({columns})", buffer_size=4096)
    large = RANDOM.randbytes(200_000)
    with lab.primary() as primary, primary.cursor() as cursor:
        cursor.execute("INSERT INTO T VALUES (1, ?, _UTF8 'Жё', ?, NULL)", [large, [1, 2, 3]])
        primary.commit()
    with catalog_of(lab) as catalog, Journal(map(Segment.read, lab.cut())) as journal:
        operations = [found for block in journal.blocks() for found in journal.operations(block)]
        (row,) = (found for found in operations if found.tag == op.INSERT)
        values, contents = decoded(catalog, "T", row.new), {}
        for part in (found for found in operations if found.tag == op.BLOB):
            contents.setdefault(BlobId(part.high, part.low), bytearray()).extend(
                b"".join(piece for _, piece in op.pieces(journal.blob(part)))
            )
        assert (contents[values["B"]], contents[values["T"]], values["N"]) == (large, "Жё".encode("cp1251"), None)
        assert contents[values["A"]].endswith(struct.pack("<3i", 1, 2, 3))
        assert [field.charset for field in catalog.table("T").formats[0].fields] == [None, None, 52, None, None]
        assert found_again(catalog, row) == [1]


def test_older_formats_and_dropped_computed_and_moved_columns(lab):
    lab.create("CREATE TABLE T (ID INTEGER, TWICE COMPUTED BY (ID * 2), GONE VARCHAR(5), N SMALLINT)")
    for statement in (
        "INSERT INTO T (ID, GONE, N) VALUES (1, 'old', 10)",
        "ALTER TABLE T DROP GONE, ALTER N TYPE BIGINT, ADD NOTE VARCHAR(20) DEFAULT 'none' NOT NULL",
        "ALTER TABLE T ALTER NOTE POSITION 1, ADD LAST_ONE COMPUTED BY (N + 1)",
        "UPDATE T SET N = 11",
        "DELETE FROM T",
    ):
        lab.commit(statement)
    with catalog_of(lab) as catalog:
        rows = [row for row in new_rows(lab) if row.table == "T"]
        assert [
            list(decoded(catalog, "T", image).items()) for row in rows for image in (row.old, row.new) if image
        ] == [
            [("ID", 1), ("N", 10), ("(dropped field 2)", "old")],
            [("NOTE", "none"), ("ID", 1), ("N", 10)],
            [("NOTE", "none"), ("ID", 1), ("N", 11)],
            [("NOTE", "none"), ("ID", 1), ("N", 11)],
        ]
        assert catalog.table("T").format_of(rows[0].new + b"\0") is None


def test_a_system_table_row(lab):
    lab.create()
    lab.commit(
        "INSERT INTO RDB$TYPES (RDB$FIELD_NAME, RDB$TYPE, RDB$TYPE_NAME, RDB$SYSTEM_FLAG) VALUES ('F', 7, 'Ж', 0)"
    )
    with catalog_of(lab) as catalog:
        (row,) = new_rows(lab)
        assert catalog.table(row.table).system
        assert decoded(catalog, "RDB$TYPES", row.new) == {
            "RDB$FIELD_NAME": "F".ljust(63),
            "RDB$TYPE": 7,
            "RDB$TYPE_NAME": "Ж".ljust(63),
            "RDB$DESCRIPTION": None,
            "RDB$SYSTEM_FLAG": 0,
        }
