"""Text files as editors, shells and Windows save them."""

import codecs
import locale

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def sniff(head: bytes) -> tuple[str, int]:
    """The encoding that a file's first bytes suggest, and the length of its byte order mark.

    "utf-8" stands for any encoding that extends ASCII.
    """
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, len(mark)
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) // 4:
        return "utf-16-le" if odd > even else "utf-16-be", 0
    return "utf-8", 0


def decode_legacy(data: bytes, errors: str) -> str:
    """UTF-8 if it is that, else this machine's code page."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(locale.getencoding(), errors)


def decode_file(data: bytes, errors: str) -> str:
    encoding, mark = sniff(data[:4096])
    return decode_legacy(data[mark:], errors) if encoding == "utf-8" else data[mark:].decode(encoding, "replace")
