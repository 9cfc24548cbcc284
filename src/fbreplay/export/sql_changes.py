"""The statements for one row's change."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from fbreplay.export import sql_blocks as blocks
from fbreplay.export.blobs import Blob
from fbreplay.export.changes import Change, Source
from fbreplay.export.options import UnexportableError
from fbreplay.export.sql_rows import SqlRow, Values, needs_traps_off, text_literal
from fbreplay.records import charsets
from fbreplay.records.formats import Type
from fbreplay.records.values import BlobId
from fbreplay.sql.literals import LONGEST_PLAIN_TEXT

_PIECE = 32_000
_STATEMENT_BLOBS = 4 << 20
"""A statement may have 10 MiB, and hexadecimal doubles a blob."""
_KEY_VARIABLE = "'USER_TRANSACTION', 'FBREPLAY_ROW'"


@dataclass(slots=True)
class RowStatements:
    """The SQL statements that make one row change."""

    row: Change
    source: Source
    max_blob: int

    def insert(self, form: SqlRow) -> Iterator[str]:
        if form.literals:
            return iter([f"{form.insert} ({', '.join(form.literals(self.row.new))});\n"])
        values = form.values(self.row.new)
        literals, large = self._literals(form, values)
        return self._write(form, f"{form.insert} ({', '.join(literals.values())})", values, large)

    def update(self, before: SqlRow, after: SqlRow) -> Iterator[str]:
        old = before.values(self.row.old)
        new = after.values(self.row.new)
        changed = {id: value for id, value in new.items() if id not in old or repr(old[id]) != repr(value)}
        if not changed:
            return iter(())
        literals, large = self._literals(after, changed)
        head = f"UPDATE {after.table} SET {', '.join(f'{after.names[id]} = {text}' for id, text in literals.items())}"
        where, checks = self._target(before, old, kept={id for id in after.blobs if id not in changed})
        second = None
        if after.cascading.intersection(changed, before.key(old) or old):  # a cascade may have moved the row already
            second = f"{head} {self._target(after, new, kept=set(after.blobs))[0]}"
        verdict = blocks.fail_if("ROW_COUNT <> 1", f"not one row for {self._place}")
        return self._write(after, f"{head} {where}", changed, large, checks, second, verdict)

    def delete(self, form: SqlRow) -> Iterator[str]:
        old = form.values(self.row.old)
        where, checks = self._target(form, old, kept=set())
        # With a key, no match means that the row is gone. Without one, so it does only after a cascade.
        wrong = "ROW_COUNT > 1" if form.key(old) or form.cascading else "ROW_COUNT <> 1"
        verdict = blocks.fail_if(wrong, f"not one row for {self._place}")
        return self._write(form, f"DELETE FROM {form.table} {where}", {}, {}, checks, None, verdict)

    @property
    def _place(self) -> str:
        return self.source.describe(self.row.at)

    def _literals(self, form: SqlRow, values: Values) -> tuple[dict[int, str], dict[int, Blob]]:
        literals = {}
        large = {}
        for id, value in values.items():
            if not isinstance(value, BlobId):
                literals[id] = form.literal(id, value)
                continue
            field = form.fields[id]
            if field.type == Type.ARRAY:
                hint = "Leave the table out with --exclude-table; change events do carry arrays."
                raise UnexportableError(f"{field.name} holds an array, for which SQL has no literal", hint)
            blob = self.source.need_blob(self.row, value, field, self.max_blob)
            if blob.size <= LONGEST_PLAIN_TEXT:
                literals[id] = text_literal(blob.whole(), field.charset)
            else:
                literals[id] = f":B{id}"
                large[id] = blob
        return literals, large

    def _target(self, form: SqlRow, values: Values, kept: set[int]) -> tuple[str, list[str]]:
        """The WHERE clause, and checks to make first. The journal has the blobs that an update keeps, and no others."""
        condition = form.condition(values)
        if form.key(values):
            return f"WHERE {condition}", []
        unknown = []
        for id in (id for id in form.blobs if values[id] is not None):
            digest = f"CRYPT_HASH({form.names[id]} USING SHA256)"
            blob = self.source.find_blob(self.row, cast(BlobId, values[id])) if id in kept else None
            if form.fields[id].type == Type.ARRAY:
                unknown.append("RDB$DB_KEY")
            elif blob:
                condition += f" AND {digest} = x'{_digest(blob)}'"
            else:
                unknown.append(digest)
        reason = f"rows differ only in a blob, for {self._place}"
        counts = (f"(SELECT COUNT(DISTINCT {item}) FROM {form.table} WHERE {condition}) > 1" for item in unknown)
        return f"WHERE {condition} ROWS 1", [blocks.fail_if(count, reason) for count in counts]

    def _write(
        self,
        form: SqlRow,
        statement: str,
        values: Values,
        large: dict[int, Blob],
        checks: list[str] | None = None,
        second: str | None = None,
        verdict: str | None = None,
    ) -> Iterator[str]:
        share = _STATEMENT_BLOBS // (len(large) or 1)
        runs = {id: blob.runs(share, _multibyte_codec(form.fields[id].charset)) for id, blob in large.items()}
        goes_on = any(blob.size > share for blob in large.values())
        end = " RETURNING RDB$DB_KEY INTO :K;" if goes_on else ";"
        if large or verdict:
            lines = [line for id in runs for line in _fill(id, next(runs[id]))]
            lines += [*(checks or ()), statement + end]
            if second:
                lines.append(f"IF (ROW_COUNT = 0) THEN {second}{end}")
            if verdict:
                lines.append(verdict)
            if goes_on:
                lines.append(f"RDB$SET_CONTEXT({_KEY_VARIABLE}, HEX_ENCODE(K));")
            text = blocks.block(
                "\n".join(lines), "".join(map(_declare, large)) + ("DECLARE K BINARY(8); " if goes_on else "")
            )
        else:
            text = f"{statement};\n"
        yield f"{blocks.TRAPS_OFF}{text}{blocks.TRAPS_ON}" if needs_traps_off(values.values()) else text
        for id, rest in runs.items():
            for run in rest:
                yield _append(form, id, run)


def _declare(id: int) -> str:
    return f"DECLARE B{id} BLOB SUB_TYPE BINARY; "


def _fill(id: int, data: bytes) -> Iterator[str]:
    for start in range(0, len(data) or 1, _PIECE):
        yield f"B{id} = BLOB_APPEND(B{id}, x'{data[start : start + _PIECE].hex().upper()}');"


def _append(form: SqlRow, id: int, data: bytes) -> str:
    name = form.names[id]
    key = f"CAST(RDB$GET_CONTEXT({_KEY_VARIABLE}) AS CHAR(16) CHARACTER SET ASCII)"
    row = f"WHERE RDB$DB_KEY = CAST(HEX_DECODE({key}) AS BINARY(8))"
    lines = [f"SELECT {name} FROM {form.table} {row} INTO :B{id};", *_fill(id, data)]
    lines += [
        f"UPDATE {form.table} SET {name} = :B{id} {row};",
        blocks.fail_if("ROW_COUNT <> 1", "the row for a blob was not found"),
    ]
    return blocks.block("\n".join(lines), _declare(id))


def _multibyte_codec(number: int | None) -> str | None:
    """The engine refuses a text blob that ends inside a character."""
    charset = charsets.charset(number or charsets.OCTETS)
    return charset.codec if charset.width > 1 else None


def _digest(blob: Blob) -> str:
    digest = hashlib.sha256()
    for chunk in blob.chunks():
        digest.update(chunk)
    return digest.hexdigest().upper()
