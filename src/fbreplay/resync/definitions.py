"""The DDL that the replica has missed. It comes from the segments at hand, or else from the primary's definitions.

Each stage reads the replica's definitions when it is called, and so builds on the stages that have run before it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fbreplay import sql
from fbreplay.engine import objects, signatures
from fbreplay.engine.catalog import Catalog
from fbreplay.engine.connection import Database
from fbreplay.engine.definitions import Definitions
from fbreplay.engine.programs import Programs
from fbreplay.engine.signatures import signature
from fbreplay.errors import RefusedError
from fbreplay.journal.operations import Statement
from fbreplay.model.causes import Cause
from fbreplay.model.messages import SEED
from fbreplay.records.formats import Field, Format
from fbreplay.records.tables import ForeignKey, Table, UniqueKey
from fbreplay.records.typenames import format_differences
from fbreplay.sql.ddl import Ddl
from fbreplay.takeover.channel import statement
from fbreplay.verification.tables import format_mismatch

_WRITTEN_FROM_DEFINITIONS = ("INDEX", "DOMAIN", "SEQUENCE", "GENERATOR")
_PROGRAMS = ("EXCEPTION", "FUNCTION", "PACKAGE", "VIEW", "PROCEDURE", "TRIGGER")
_IN_ORDER_OF_CREATION = "SELECT TRIM(TRAILING FROM RDB$RELATION_NAME) FROM RDB$RELATIONS ORDER BY RDB$RELATION_ID"


@dataclass(frozen=True, slots=True)
class Change:
    """One statement, which gets a commit of its own."""

    statement: Statement
    subject: tuple[str, str] | None = None
    """The kind and the name of the object that it is to make like the primary's."""
    is_needed: bool = False
    """The rows cannot be mended without it."""
    first_identity: str | None = None
    """The name that the sequence of its first identity column must get."""

    @property
    def text(self) -> str:
        return Ddl.of(self.statement).text


Stage = Callable[[Catalog], Iterator[Change]]


def only_a_copy_will_do(table: str, why: str) -> RefusedError:
    return RefusedError(
        f"fbreplay cannot give the replica's {table} the primary's columns. {why}",
        "If you can remove that cause with DDL, or by dropping the replica's table, run that with `fbreplay apply "
        f"--run-sql FILE`, and run this command again. Otherwise only a new copy will do. {SEED}",
        cause=Cause.FORMAT_MISMATCH,
    )


class MissedDefinitions:
    """`journalled` are the statements that the segments at hand have before the snapshot."""

    def __init__(self, frozen: Database, journalled: Sequence[Statement], *, is_only_feed: bool) -> None:
        self._primary = Catalog(frozen)
        self._journalled = [(each, Ddl.of(each)) for each in journalled]
        self._is_only_feed = is_only_feed
        self._objects = _objects_of(frozen)
        stored = objects.stored_tables(frozen)
        self.tables = [name for (name,) in frozen.query(_IN_ORDER_OF_CREATION) if name in stored]

    @property
    def before_rows(self) -> list[Stage]:
        first = [self._drops, self._keys_to_drop, self._domains_and_sequences]
        return [*first, self._users_of_lost_columns, self._lost_columns, self._functions_of_columns, self._columns]

    @property
    def after_rows(self) -> list[Stage]:
        keys: list[Stage] = [self._unique_keys, partial(self._indexes, stored=True), self._foreign_keys]
        return [self._column_order, *keys, self._from_the_journal, partial(self._indexes, stored=False)]

    @property
    def outside_the_schema(self) -> list[str]:
        """The first words of the statements that are passed over. The rest of one may be a password."""
        passed = (ddl for _, ddl in self._journalled if ddl.is_beyond_the_schema or ddl.reaches_outside)
        return list(dict.fromkeys(f"{ddl.verb} {ddl.kind or ''}".strip() for ddl in passed))

    def drops_values(self, replica: Catalog) -> bool:
        tables = any(Ddl.of(change.statement).emptied_table for change in self._drops(replica))
        return tables or any(_dropped_columns(theirs, ours) for theirs, ours in self._pairs(replica))

    def _pairs(self, replica: Catalog) -> Iterator[tuple[Table, Table]]:
        for name in self.tables:
            theirs = self._primary.table(name)
            ours = replica.table(name)
            if theirs and ours and ours.formats and not self._was_recreated(theirs, ours, replica):
                yield theirs, ours

    def _was_recreated(self, theirs: Table, ours: Table, replica: Catalog) -> bool:
        """Is the replica's table one that holds no rows, or one that the journal drops and that does not fit?"""
        if not ours.is_stored:
            return True
        is_dropped = any(ddl.emptied_table == ours.name for _, ddl in self._journalled)
        return is_dropped and format_mismatch(self._primary, replica, theirs.name) is not None

    def _drops(self, replica: Catalog) -> Iterator[Change]:
        """An object that only the replica has may be its own. So it is dropped only if the journal drops it."""
        own = _objects_of(replica.database).keys() - self._objects.keys()
        dropped = set()
        for each, ddl in self._journalled:
            subject = "SEQUENCE" if ddl.kind == "GENERATOR" else ddl.kind, ddl.subject
            if ddl.verb == "DROP" and subject in own:
                dropped.add(subject)
                yield Change(each)
        for name in self.tables:
            theirs = self._primary.table(name)
            ours = replica.table(name)
            if theirs and ours and ("VIEW", name) not in dropped and self._was_recreated(theirs, ours, replica):
                kind = "VIEW" if ("VIEW", name) in own else "TABLE"
                yield Change(statement(f"DROP {kind} {sql.quote(name, replica.dialect)}"), ("TABLE", name), True)

    def _keys_to_drop(self, replica: Catalog) -> Iterator[Change]:
        """The primary's rows may break a key that the primary does not have."""
        pairs = list(self._pairs(replica)) if self._is_only_feed else []
        for theirs, ours in pairs:
            for foreign in ours.foreign_keys:
                if _shape_of_reference(foreign) not in map(_shape_of_reference, theirs.foreign_keys):
                    text = sql.drop_key(ours.name, foreign.constraint, "", replica.dialect)
                    yield Change(statement(text), ("TABLE", ours.name))
        for theirs, ours in pairs:
            for key in ours.unique_keys:
                if _shape_of_key(key) not in map(_shape_of_key, theirs.unique_keys):
                    text = sql.drop_key(ours.name, key.constraint, key.index, replica.dialect)
                    yield Change(statement(text), ("TABLE", ours.name))

    def _domains_and_sequences(self, replica: Catalog) -> Iterator[Change]:
        programs = Programs(self._primary, replica)
        held = _objects_of(replica.database)
        for kind, name in (each for each in self._objects if each not in held):
            if kind == "DOMAIN":
                yield Change(statement(programs.new_domain(name), programs.owner(kind, name)), (kind, name))
            elif kind == "SEQUENCE":
                for text in Definitions(self._primary, replica).sequence(name) or ():
                    yield Change(statement(text, programs.owner(kind, name)), (kind, name))

    def _users_of_lost_columns(self, replica: Catalog) -> Iterator[Change]:
        """The engine drops no column that is in use. A later stage makes such an index again, if the primary has it."""
        users: set[str] = set()
        for theirs, ours in self._pairs(replica):
            for field in _dropped_columns(theirs, ours):
                users |= objects.users_of_column(replica.database, ours.name, field.name)
        for kind, name in _objects_of(replica.database):
            if kind == "INDEX" and name in users:
                yield Change(statement(f"DROP INDEX {sql.quote(name, replica.dialect)}"))
        yield from self._ahead_of_their_turn(replica, users)

    def _functions_of_columns(self, replica: Catalog) -> Iterator[Change]:
        return self._ahead_of_their_turn(replica, objects.used_by_computed_columns(self._primary.database))

    def _ahead_of_their_turn(self, replica: Catalog, names: set[str]) -> Iterator[Change]:
        """If one of these programs fails or still differs, it has its turn after the rows."""
        for change in self.programs(replica) if names else ():
            if change.subject and change.subject[1] in names:
                yield Change(change.statement)

    def _lost_columns(self, replica: Catalog) -> Iterator[Change]:
        for theirs, ours in self._pairs(replica):
            for text in _drops_and_renames(theirs, ours, replica.dialect)[0]:
                yield Change(statement(text), ("TABLE", ours.name), True)

    def _columns(self, replica: Catalog) -> Iterator[Change]:
        definitions = Definitions(self._primary, replica)
        programs = Programs(self._primary, replica)
        existing = {ours.name: ours for _, ours in self._pairs(replica)}
        for name in self.tables:
            theirs = self._primary.table(name)
            assert theirs
            if name in existing:
                for text in self._alterations(theirs, existing[name], replica):
                    yield Change(statement(text), ("TABLE", name), True)
                continue
            owner = programs.owner("TABLE", name)
            identity = next(iter(definitions.identity_sequences(name)), None)
            for text in definitions.bare_table(name, theirs.formats[0], whole=True):
                yield Change(statement(text, owner), ("TABLE", name), True, identity)

    def _alterations(self, theirs: Table, ours: Table, replica: Catalog) -> list[str]:
        _, format = _drops_and_renames(theirs, ours, replica.dialect)
        found = Definitions(self._primary, replica).alterations(ours.name, theirs.formats[0], format, whole=True)
        if found is None and format_differences(theirs.formats[0], format):
            raise only_a_copy_will_do(ours.name, format_mismatch(self._primary, replica, ours.name) or "")
        return found or []

    def _column_order(self, replica: Catalog) -> Iterator[Change]:
        for name in self.tables:
            wanted = signatures.column_order(self._primary.database, name)
            held = signatures.column_order(replica.database, name)
            if sorted(wanted) != sorted(held):
                continue
            for place, column in enumerate(wanted):
                if held[place] != column:
                    held.insert(place, held.pop(held.index(column)))
                    names = (sql.quote(each, replica.dialect) for each in (name, column))
                    text = "ALTER TABLE {} ALTER {} POSITION {}".format(*names, place + 1)
                    yield Change(statement(text), ("TABLE", name))

    def _unique_keys(self, replica: Catalog) -> Iterator[Change]:
        """Checks too."""
        definitions = Definitions(self._primary, replica)
        for theirs in filter(None, map(self._primary.table, self.tables)):
            ours = replica.table(theirs.name)
            held = [_shape_of_key(key) for key in ours.unique_keys] if ours else []
            missing = (key for key in theirs.unique_keys if key.constraint and _shape_of_key(key) not in held)
            texts = [definitions.unique_constraint(theirs, key) + definitions.index_clause(key.name) for key in missing]
            for text in (*texts, *definitions.missing_checks(theirs.name)):
                yield Change(statement(text), ("TABLE", theirs.name))

    def _indexes(self, replica: Catalog, *, stored: bool) -> Iterator[Change]:
        """Those of the stored tables, or those of the temporary ones, which only the journal can make."""
        definitions = Definitions(self._primary, replica)
        for kind, name in self.differing(replica, ["INDEX"]):
            if (self._objects[kind, name] in self.tables) != stored:
                continue
            if objects.exists(replica.database, kind, name):
                yield Change(statement(f"DROP INDEX {sql.quote(name, replica.dialect)}"), (kind, name))
            for text in definitions.index(name):
                yield Change(statement(text), (kind, name))

    def _foreign_keys(self, replica: Catalog) -> Iterator[Change]:
        definitions = Definitions(self._primary, replica)
        for theirs in filter(None, map(self._primary.table, self.tables)):
            ours = replica.table(theirs.name)
            held = [_shape_of_reference(key) for key in ours.foreign_keys] if ours else []
            for key in theirs.foreign_keys:
                if _shape_of_reference(key) not in held:
                    text = definitions.foreign_key(theirs, key) + definitions.index_clause(key.constraint)
                    yield Change(statement(text), ("TABLE", theirs.name))

    def _from_the_journal(self, replica: Catalog) -> Iterator[Change]:
        """No statement after these is lost, so they leave their objects as the primary has them."""
        stored = {*self.tables, *objects.stored_tables(replica.database)}
        for each, ddl in self._journalled:
            if ddl.is_beyond_the_schema or ddl.reaches_outside or ddl.kind in _WRITTEN_FROM_DEFINITIONS:
                continue
            is_of_a_table = ddl.kind == "TABLE" and (
                ddl.subject in stored or ("TABLE", ddl.subject) not in self._objects
            )
            if ddl.is_ddl and ddl.verb != "SET" and not is_of_a_table:
                yield Change(each)

    def programs(self, replica: Catalog) -> Iterator[Change]:
        """One may need another, so this stage can be repeated."""
        programs = Programs(self._primary, replica)
        for kind, name in self.differing(replica, _PROGRAMS):
            for text in programs.write(kind, name):
                yield Change(statement(text, programs.owner(kind, name)), (kind, name))

    def differing(self, replica: Catalog, kinds: Sequence[str] | None = None) -> Iterator[tuple[str, str]]:
        """The primary's objects that the replica lacks, or defines otherwise."""
        chosen = [each for each in self._objects if kinds is None or each[0] in kinds]
        for kind, name in sorted(chosen, key=lambda each: kinds.index(each[0]) if kinds else 0):
            if signature(self._primary.database, kind, name) != signature(replica.database, kind, name):
                yield kind, name

    def only_on(self, replica: Catalog) -> list[tuple[str, str]]:
        return [each for each in _objects_of(replica.database) if each not in self._objects]


def _objects_of(database: Database) -> dict[tuple[str, str], str | None]:
    found = signatures.user_objects(database)
    return {each: table for each, table in found.items() if not each[1].startswith(signatures.OWN_PREFIX)}


def _shape_of_key(key: UniqueKey) -> object:
    return key.fields, key.primary, key.plain, key.constraint is None


def _shape_of_reference(key: ForeignKey) -> object:
    """Later DDL from the primary can use the name, unless the engine has made it."""
    name = None if key.constraint.startswith("INTEG_") else key.constraint
    return name, key.fields, key.parent, _shape_of_key(key.target)


def _has_had(table: Table, field: Field) -> bool:
    return any(field.id in format.by_id and format.by_id[field.id].shape == field.shape for format in table.formats)


def _dropped_columns(theirs: Table, ours: Table) -> list[Field]:
    """A column is dropped only if an older format of the primary shows that the primary had it too."""
    lacking = (field for field in ours.formats[0].fields if field.id not in theirs.formats[0].by_id)
    return [field for field in lacking if _has_had(theirs, field)]


def _drops_and_renames(theirs: Table, ours: Table, dialect: int) -> tuple[list[str], Format]:
    """The statements, and the replica's format after them."""
    wanted = theirs.formats[0]
    own = ours.formats[0]
    alter = f"ALTER TABLE {sql.quote(ours.name, dialect)}"
    dropped = _dropped_columns(theirs, ours)
    statements = [f"{alter} DROP {sql.quote(field.name, dialect)}" for field in dropped]
    kept = [field for field in own.fields if field not in dropped]
    taken = {field.name for field in kept}
    fields = []
    for field in kept:
        other = wanted.by_id.get(field.id)
        if other and other.name not in taken and _has_had(theirs, field):
            statements.append(f"{alter} ALTER {sql.quote(field.name, dialect)} TO {sql.quote(other.name, dialect)}")
            fields.append(replace(field, name=other.name))
        else:
            fields.append(field)
    return statements, replace(own, fields=tuple(fields))
