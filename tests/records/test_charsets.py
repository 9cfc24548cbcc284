"""Each character set's text, as fbreplay decodes it and as the engine itself turns it into Unicode."""

from records.journalled import catalog_of, decoded, new_rows

from fbreplay.records import charsets

FILL = """EXECUTE BLOCK AS DECLARE N INTEGER = 1; DECLARE B VARBINARY(2); BEGIN
    WHILE (N < {stop}) DO BEGIN
        B = CAST(ASCII_CHAR(MOD(N, 256)) AS VARBINARY(1));
        IF (N > 255) THEN B = CAST(ASCII_CHAR(N / 256) AS VARBINARY(1)) || B;
        N = IIF(N = 255, 33024, N + 1);
        BEGIN
            INSERT INTO T_{name} VALUES (:B, :B, CAST(:B AS VARCHAR(1) CHARACTER SET {name}));
            WHEN ANY DO BEGIN END
        END
    END
END"""


def test_every_character_reads_as_the_engine_reads_it(lab5):
    lab = lab5
    sets = [item for number, item in charsets.CHARSETS.items() if number > charsets.UTF8]
    columns = "RAW VARBINARY(2), OWN VARCHAR(1) CHARACTER SET {}, ENGINE VARCHAR(1) CHARACTER SET UTF8"
    lab.create(*(f"CREATE TABLE T_{item.name} ({columns.format(item.name)})" for item in sets))
    lab.commit(*(FILL.format(name=item.name, stop=256 if item.width == 1 else 65536) for item in sets))
    other, unread, read = set(), set(), set()
    with catalog_of(lab) as catalog:
        for row in new_rows(lab):
            raw, own, engine = decoded(catalog, row.table, row.new).values()
            if own == engine:
                read.add(row.table)
            elif engine not in ("\0", "\ufffd") and raw[1:] != b" ":  # no character has this code
                (unread if own == raw else other).add((row.table, raw.hex()))
    assert read == {f"T_{item.name}" for item in sets if item.codec}
    assert {table for table, _ in unread} <= {"T_NEXT", "T_SJIS_0208", "T_TIS620", "T_GBK", "T_GB18030"}
    assert {code for table, code in other if table != "T_GB18030"} == {"5c", "7e", "815f", "a1c0", "1a", "1c", "7f"}
