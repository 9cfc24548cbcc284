"""Text in rows, blobs and DDL. Bytes that are not valid in their character set are never replaced."""

from collections.abc import Callable
from typing import cast

from fbreplay.export.blobs import Blob
from fbreplay.export.options import UnexportableError
from fbreplay.journal.operations import Statement
from fbreplay.records import charsets
from fbreplay.records.formats import Convert, Field, Format, Type


def codec_of(format: Format, field: Field) -> str | None:
    """None for a field whose bytes are not text."""
    if field.charset is None:
        return None
    if field.charset == charsets.NONE:
        return format.none_codec or None
    return charsets.charset(field.charset).codec


def text_reader(
    field: Field, codec: str, convert: Convert | None, spell: Callable[[str], str]
) -> Callable[[bytes], str]:
    """What turns the stored bytes of a CHAR or VARCHAR into its text, and that into `spell`'s form."""

    def varying(raw: bytes) -> str:
        end = 2 + (raw[0] | raw[1] << 8)
        if end > len(raw):
            raise ValueError(f"{field.name} claims {end - 2} bytes")
        try:
            return spell(raw[2:end].decode(codec))
        except UnicodeDecodeError:
            raise not_text(field) from None

    def fixed(raw: bytes) -> str:
        value = cast(Convert, convert)(raw)
        if not isinstance(value, str):
            raise not_text(field)
        return spell(value)

    return varying if field.type == Type.VARCHAR else fixed


def blob_text(blob: Blob, field: Field, codec: str) -> str:
    try:
        return blob.whole().decode(codec)
    except UnicodeDecodeError:
        raise not_text(field) from None


def not_text(field: Field) -> UnexportableError:
    if field.charset == charsets.NONE:
        hint = "Name the text's character set with --charset-none-fields; OCTETS gives its bytes in base64."
        return UnexportableError(
            f"the text in {field.name} has no character set, and is not valid in the character set that export assumed",
            hint,
        )
    name = charsets.charset(field.charset or 0).name
    return UnexportableError(f"{field.name} holds bytes that are not {name} text", "--format sql keeps every byte.")


def statement_text(statement: Statement, none_codec: str) -> str:
    codec = none_codec if statement.charset == charsets.NONE else charsets.charset(statement.charset).codec
    try:
        return statement.text.decode(codec or "ascii")
    except UnicodeDecodeError:
        hint = (
            "See it with `fbreplay print`. If the character set is NONE, name the real character set with "
            "--charset-none-fields."
        )
        raise UnexportableError(f"its text does not read as {charsets.charset(statement.charset).name}", hint) from None
