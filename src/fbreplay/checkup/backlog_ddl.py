"""DDL in the backlog that gives the two sides different rows. The replica runs each statement at its own time."""

import re
from collections.abc import Iterator

from fbreplay.checkup.report import Risk, RiskKind
from fbreplay.checkup.sides import Sides
from fbreplay.journal.position import describe
from fbreplay.sql.ddl import Ddl, Declaration

_OF_THE_MOMENT = frozenset(
    (
        "CURRENT_DATE",
        "CURRENT_TIME",
        "CURRENT_TIMESTAMP",
        "LOCALTIME",
        "LOCALTIMESTAMP",
        "CURRENT_CONNECTION",
        "CURRENT_TRANSACTION",
        "CURRENT_ROLE",
    )
)
_DATE_WORDS = ("NOW", "TODAY", "TOMORROW", "YESTERDAY")
_HAS_A_ZONE = re.compile(r"\d\s*[+-]\d\d?:\d\d\s*'$|:\d[\d.]*\s+[A-Za-z]")
_DOMAIN = "SELECT RDB$FIELD_TYPE, RDB$DEFAULT_SOURCE, RDB$NULL_FLAG FROM RDB$FIELDS WHERE RDB$FIELD_NAME = ?"
_TIME_TYPES = {12: "DATE", 13: "TIME", 28: "TIME WITH TIME ZONE", 29: "TIMESTAMP WITH TIME ZONE", 35: "TIMESTAMP"}
_FIX = (
    "Let the statement be applied, and then copy the primary's values. An UPDATE on the primary does not do that: the "
    "primary journals no update that changes nothing."
)


def risks(sides: Sides) -> Iterator[Risk]:
    domains: dict[str, Declaration] = {}
    for at, ddl in sides.ddl_to_come:
        if ddl.kind == "DOMAIN":
            domains |= {domain.name: domain for domain in ddl.declarations}
        elif ddl.verb == "ALTER" and ddl.kind == "TABLE" and (table := ddl.subject):
            for column in ddl.declarations:
                domain = domains.get(column.type) or _stored_domain(sides, column.type)
                if default := _default_of_the_moment(column, domain):
                    why = (
                        f"adds {table}.{column.name} as NOT NULL with the default {default}. Each side fills its "
                        "existing rows with its own value"
                    )
                    yield _risk(sides, at, table, why)
            for effect in ddl.effects:
                if effect.kind == "type" and "WITH TIME ZONE" in effect.detail:
                    why = f"gives {table}.{effect.column} a time zone. Each side reads the old values in its own zone"
                    yield _risk(sides, at, table, why)


def _stored_domain(sides: Sides, name: str) -> Declaration | None:
    for type, default, not_null in sides.ours.catalog.database.query(_DOMAIN, [name]):
        text = f"CREATE DOMAIN D {_TIME_TYPES.get(type, 'CHAR')} {default or ''}\n{'NOT NULL' if not_null else ''}"
        return Ddl(text).declarations[0]
    return None


def _default_of_the_moment(column: Declaration, domain: Declaration | None) -> str | None:
    """Existing rows get the default only in a column that may not be NULL."""
    default = column.default or (domain.default if domain else None)
    if default is None or not (column.not_null or (domain and domain.not_null)):
        return None
    declared = domain or column
    is_date_word = declared.type in _TIME_TYPES.values() and default.strip("' ").upper() in _DATE_WORDS
    takes_the_sessions_zone = declared.has_time_zone and default.startswith("'") and not _HAS_A_ZONE.search(default)
    return default if default in _OF_THE_MOMENT or is_date_word or takes_the_sessions_zone else None


def _risk(sides: Sides, at: int, table: str, why: str) -> Risk:
    text = f"The statement at {describe(at)} {why}."
    return Risk(RiskKind.DIVERGING_DDL, table, text, _FIX, backfill=sides.backfill(table))
