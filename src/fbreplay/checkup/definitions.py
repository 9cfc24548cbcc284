"""Definitions that differ between the two databases."""

from collections.abc import Iterator
from typing import Any

from fbreplay import sql
from fbreplay.checkup.keys import ON_THE_REPLICA
from fbreplay.checkup.report import Risk, RiskKind
from fbreplay.checkup.sides import Side, Sides
from fbreplay.engine import signatures
from fbreplay.engine.signatures import signature
from fbreplay.model.messages import SEED
from fbreplay.model.words import count, first_few
from fbreplay.verification.tables import format_mismatch

_COPY_IT = "Take its DDL from the primary (isql -x), and run that on the replica with `fbreplay apply --run-sql FILE`."
_CORRECT_IT = "Compare the output of isql -x on both sides. Correct the replica with `fbreplay apply --run-sql FILE`."
_USERS_FIRST = ("TRIGGER", "PROCEDURE", "VIEW", "INDEX", "PACKAGE", "FUNCTION", "TABLE", "DOMAIN")
_KEYS = ("('PRIMARY KEY", "('UNIQUE", "('FOREIGN KEY")
"""How the signature of a key begins."""
_MOST_GRANTS = 5


def risks(sides: Sides, primary: Side) -> Iterator[Risk]:
    """Objects that DDL in the backlog is about are left out."""
    theirs = signatures.user_objects(primary.catalog.database)
    ours = signatures.user_objects(sides.ours.catalog.database)
    own = sorted(ours.keys() - theirs.keys(), key=lambda each: _rank_to_drop(each[0]))
    for kind, name in (*theirs, *own):
        table = (theirs if (kind, name) in theirs else ours)[kind, name]
        if {name, table} & sides.names_to_change or name.startswith(signatures.OWN_PREFIX):
            continue
        if (kind, name) not in ours:
            yield _missing(sides, kind, name, table)
        elif (kind, name) not in theirs:
            yield from _only_here(sides, kind, name, table)
        else:
            yield from _differing(sides, primary, kind, name, table)
    yield from _grants(sides, primary, {name for _, name in theirs.keys() ^ ours.keys()})
    if signature(primary.catalog.database, "DATABASE") != signature(sides.ours.catalog.database, "DATABASE"):
        text = "The replica has another default character set, or another default SQL SECURITY, than the primary."
        yield Risk(RiskKind.METADATA_DIFFERS, None, text, _CORRECT_IT)


def _rank_to_drop(kind: str) -> int:
    """An object can be dropped only after those that use it."""
    return _USERS_FIRST.index(kind) if kind in _USERS_FIRST else len(_USERS_FIRST)


def _missing(sides: Sides, kind: str, name: str, table: str | None) -> Risk:
    is_table = kind == "TABLE" and name in sides.stored
    stops = "Its first row" if is_table else "The first statement about it"
    if kind == "SEQUENCE":
        stops = "Its next value"
    text = f"The replica lacks the {kind.lower()} {name}. {stops} that reaches the replica will stop the server."
    return Risk(RiskKind.MISSING_OBJECT, table, text, _COPY_IT, backfill=sides.backfill(name) if is_table else ())


def _only_here(sides: Sides, kind: str, name: str, table: str | None) -> Iterator[Risk]:
    drop = [f"DROP {kind} {sql.quote(name, sides.ours.catalog.dialect)}"]
    if kind == "INDEX":
        ours = sides.ours.catalog.table(table or "")
        theirs = sides.theirs.catalog.table(table or "") if sides.theirs else None
        if ours and theirs and all(key.index != name for key in ours.unique_keys_beyond(theirs)):
            text = (
                f"Only the replica has the index {name} on {table}. The server will stop at a row that the index "
                "cannot take, and at DDL that makes an index of that name, or alters the index's columns."
            )
            fix = (
                f"Drop it on the replica: {ON_THE_REPLICA}. If the index is wanted, make it on the primary afterwards."
            )
            yield Risk(RiskKind.REPLICA_ONLY_INDEX, table, text, fix, drop)
    elif not (sides.situation.other_feeds or (kind == "TRIGGER" and table and table not in sides.stored)):
        text = (
            f"Only the replica has the {kind.lower()} {name}. The server will stop at DDL that makes an object of that "
            "name, or drops something that it uses."
        )
        fix = f"If nothing needs it, drop it on the replica: {ON_THE_REPLICA}."
        yield Risk(RiskKind.REPLICA_ONLY_OBJECT, table, text, fix, drop)


def _differing(sides: Sides, primary: Side, kind: str, name: str, table: str | None) -> Iterator[Risk]:
    if (
        kind == "TABLE"
        and name in sides.stored
        and (mismatch := format_mismatch(primary.catalog, sides.ours.catalog, name))
    ):
        text = f"Rows of {name} will stop the server, or land in the wrong columns. {mismatch}"
        fix = (
            "If the replica only lacks the newest columns, add them in the primary's order with `fbreplay apply "
            f"--run-sql FILE`, and then copy their values. Otherwise: {SEED}"
        )
        yield Risk(RiskKind.FORMAT_DIFFERS, name, text, fix, backfill=sides.backfill(name))
        return
    theirs, ours = (signature(side.catalog.database, kind, name) or [] for side in (primary, sides.ours))
    what = "is not defined as on the primary"
    if kind == "TABLE" and theirs and ours:
        # A key that only the replica has is a finding of its own.
        lacks_constraint = not set(theirs[-1]) <= set(ours[-1])
        has_own_check = any(not each.startswith(_KEYS) for each in set(ours[-1]) - set(theirs[-1]))
        if theirs[:-1] == ours[:-1] and not (lacks_constraint or has_own_check):
            return
        what = "has other defaults, checks or column attributes than the primary's"
        if lacks_constraint:
            what = "lacks a constraint of the primary's, or defines it otherwise"
    if theirs != ours:
        text = f"The replica's {kind.lower()} {name} {what}. After a promotion, it would behave otherwise."
        yield Risk(RiskKind.METADATA_DIFFERS, table, text, _CORRECT_IT)


def _grants(sides: Sides, primary: Side, on_one_side: set[str]) -> Iterator[Risk]:
    theirs, ours = (signatures.grants(side.catalog.database) for side in (primary, sides.ours))
    excused = on_one_side | sides.names_to_change

    def named(grants: set[tuple[Any, ...]]) -> list[str]:
        pairs = {(user, name) for user, name, *_ in grants if not {user, name} & excused}
        return sorted(f"{user} on {name}" for user, name in pairs if not name.startswith(signatures.OWN_PREFIX))

    if lacking := named(theirs - ours):
        text = (
            f"The replica lacks {count(len(lacking), 'grant')} that the primary has: "
            f"{first_few(lacking, _MOST_GRANTS)}. DDL that needs such a grant will stop the server."
        )
        yield Risk(RiskKind.METADATA_DIFFERS, None, text, _CORRECT_IT)
    if extra := named(ours - theirs):
        text = (
            f"Only the replica has {count(len(extra), 'grant')}: {first_few(extra, _MOST_GRANTS)}. After a promotion, "
            "those users could do more than on the primary."
        )
        fix = "Revoke what is not wanted, with `fbreplay apply --run-sql FILE`."
        yield Risk(RiskKind.REPLICA_ONLY_OBJECT, None, text, fix)
