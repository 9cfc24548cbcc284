"""Running `export` on the lab's archive, and its scripts on a copy of the primary."""

import json
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager

from cli.running import FBREPLAY

import fbreplay
from lab import sql, wait_for

_COLUMNS = """
    SELECT TRIM(TRAILING FROM r.RDB$RELATION_NAME), TRIM(TRAILING FROM c.RDB$FIELD_NAME), f.RDB$FIELD_TYPE
    FROM RDB$RELATIONS r
    JOIN RDB$RELATION_FIELDS c ON c.RDB$RELATION_NAME = r.RDB$RELATION_NAME
    JOIN RDB$FIELDS f ON f.RDB$FIELD_NAME = c.RDB$FIELD_SOURCE
    WHERE r.RDB$SYSTEM_FLAG = 0 AND r.RDB$VIEW_BLR IS NULL ORDER BY 1, c.RDB$FIELD_POSITION"""
_METADATA = (
    "SELECT RDB$TRIGGER_NAME, COALESCE(RDB$TRIGGER_INACTIVE, 0) FROM RDB$TRIGGERS WHERE RDB$SYSTEM_FLAG = 0",
    "SELECT RDB$EXCEPTION_NAME, RDB$MESSAGE FROM RDB$EXCEPTIONS",
    "SELECT RDB$PROCEDURE_NAME, RDB$PROCEDURE_SOURCE FROM RDB$PROCEDURES WHERE RDB$SYSTEM_FLAG = 0",
)
# The driver's own conversions round, trim and recode, so the engine spells each value.
_EXACT = {10: "{}", 27: "{}", 261: "CRYPT_HASH({} USING SHA256)"}
_EXACT |= dict.fromkeys([14, 37], "CRYPT_HASH({} USING SHA256)")


def export(lab, *words, **options):
    lab.cut()
    source = () if "--formats" in words or "-d" in words else ("-d", lab.primary_dsn)
    return lab.fbreplay("export", lab.archive, *source, *words, where=False, **options)


@contextmanager
def running(lab, *words, **options):
    """An export that the block's end kills. `process.said()` gives its standard error so far."""
    command = [*FBREPLAY, "export", lab.archive, "-d", lab.primary_dsn, *words]
    log = lab.root / "export.stderr"
    with (
        log.open("w") as stderr,
        subprocess.Popen(map(str, command), env=lab.environment, stderr=stderr, **options) as process,
    ):
        process.said = log.read_text
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def held_back(lab):
    """Keep the segments that have not been cut yet out of the archive for a while."""
    late = lab.cut()
    hidden = [path.rename(lab.root / path.name) for path in late]
    yield
    for path, place in zip(hidden, late, strict=True):
        path.rename(place)


def while_running(process, condition, what):
    def check():
        assert process.poll() is None, process.said()
        return condition()

    return wait_for(check, what)


def handled(lab, handler=None, **options):
    """The typed changes that the library gives."""
    lab.cut()
    found = []
    login = fbreplay.Login(database=lab.primary_dsn, password=sql.PASSWORD)
    fbreplay.export_changes([lab.archive], login, handler or found.append, fbreplay.ExportOptions(**options))
    return found


def primary_rows(lab, table):
    with lab.primary() as primary, primary.cursor() as cursor:
        cursor.stream_blob_threshold = -1
        rows = cursor.execute(f"SELECT * FROM {table}").fetchall()
        names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in rows]


def assert_postgresql_equals(lab, postgresql):
    """For tables with plain names, and with types that both drivers read alike."""
    listed = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename NOT LIKE 'fbreplay%'"
    theirs = {}
    with postgresql.connect() as connection:
        for (table,) in connection.execute(listed).fetchall():
            cursor = connection.execute(f"SELECT * FROM {table}")
            names = [column.name.upper() for column in cursor.description]
            theirs[table.upper()] = Counter(frozenset(zip(names, row, strict=True)) for row in cursor)
    tables = lab.rows("SELECT TRIM(RDB$RELATION_NAME) FROM RDB$RELATIONS WHERE RDB$SYSTEM_FLAG = 0", "primary")
    ours = {table: Counter(frozenset(row.items()) for row in primary_rows(lab, table)) for (table,) in tables}
    assert theirs.keys() == ours.keys(), f"PostgreSQL has {list(theirs)}, and the primary has {list(ours)}"
    for table, rows in ours.items():
        lacking, extra = list(rows - theirs[table]), list(theirs[table] - rows)
        assert not (lacking or extra), f"{table} lacks {lacking[:3]} in PostgreSQL, and has {extra[:3]}"


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def events(lab, *words, **options):
    return parse(export(lab, *words, **options).stdout)


def save_formats(lab):
    lab.fbreplay("formats", "-d", lab.primary_dsn, "-o", lab.root / "formats.json", where=False)
    return lab.root / "formats.json"


class Copy:
    """The primary as it is now."""

    def __init__(self, lab):
        self.lab, self.script = lab, lab.root / "script.sql"
        shutil.copy(lab.primary_path, lab.root / "copy.fdb")
        self.dsn = lab.primary_dsn.replace("primary.fdb", "copy.fdb")

    def connect(self):
        return self.lab._connect(self.dsn, user=sql.USER, password=sql.PASSWORD)

    def run(self, *words, isql=("-nodbtriggers", "-ch", "UTF8"), expect=0, check=True):
        """Returns what isql said."""
        self.script.unlink(missing_ok=True)
        if expect:
            self.script.write_text(export(self.lab, "--format", "sql", *words, expect=expect).stdout)
        else:
            export(self.lab, "--format", "sql", "-o", self.script, *words)
        done = self.lab.tool("isql", "-q", *isql, "-i", self.script, self.dsn, check=check)
        assert check or done.returncode
        return done.stdout + done.stderr

    def rows(self, query):
        with self.connect() as connection:
            return sql.query(connection, query)

    def assert_equal(self):
        with self.connect() as copy, self.lab.primary() as primary:
            assert _dump(copy) == _dump(primary)


def _dump(connection):
    def quoted(name):
        return name if connection.sql_dialect == 1 else '"' + name.replace('"', '""') + '"'

    tables = {}
    for table, column, type in sql.query(connection, _COLUMNS):
        tables.setdefault(table, {})[column] = _EXACT.get(type, "CAST({} AS VARCHAR(99))").format(quoted(column))
    found = {query: sorted(sql.query(connection, query)) for query in _METADATA}
    for table, columns in tables.items():
        rows = sql.query(connection, f"SELECT {', '.join(columns.values())} FROM {quoted(table)}")
        found[table] = list(columns), sorted(map(repr, rows))
    for (name,) in sql.query(
        connection, "SELECT TRIM(RDB$GENERATOR_NAME) FROM RDB$GENERATORS WHERE RDB$SYSTEM_FLAG <> 1"
    ):
        found[name] = sql.query(connection, f"SELECT GEN_ID({quoted(name)}, 0) FROM RDB$DATABASE")
    return found
