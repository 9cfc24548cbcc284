"""The causes that an engine's message names by itself."""

import re

CAUSES = {
    "missing_table": (r"Table .* is not found", "The replica has no table {table}."),
    "missing_sequence": (r"Generator .* is not found", "The replica has no sequence {sequence}."),
    "format_mismatch": (
        r"Record format with length \d+ is not found",
        "The row's layout is none that the replica's {table} has ever had: the two tables differ.",
    ),
    "no_key": (
        r"Table .* has no unique key|Record in table .* is ambiguously identified",
        "{table} has no key that tells this row from the others, so the engine cannot find it.",
    ),
    "blob_error": (
        r"cannot update old BLOB|Blob \d+\.\d+ is not found",
        "The primary did not journal a blob of this row, so its content cannot be had from the journal.",
    ),
    "missing_start": (r"Transaction \d+ is not found", "The segment in which this transaction starts is gone."),
}


def cause_of_message(message: str) -> str | None:
    return next((cause for cause, (pattern, _) in CAUSES.items() if re.match(pattern, message)), None)
