"""SQL text: names, values and the conditions that find them, and what a DDL statement is about. No I/O.

Nothing from a user's data is ever put into SQL in any other way.
"""

from fbreplay.sql.literals import drop_key, literal, quote, stored_values, string, text_literal
from fbreplay.sql.predicates import all_of, blob_hash, equals, matching, same_row, same_value

__all__ = [
    "all_of",
    "blob_hash",
    "drop_key",
    "equals",
    "literal",
    "matching",
    "quote",
    "same_row",
    "same_value",
    "stored_values",
    "string",
    "text_literal",
]
