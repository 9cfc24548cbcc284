"""Firebird's character sets, by id."""

import codecs
from typing import NamedTuple

from fbreplay.errors import InputError


class Charset(NamedTuple):
    """One of Firebird's character sets."""

    name: str
    codec: str | None
    width: int = 1
    """The most bytes that one character takes."""


NONE = 0
OCTETS = 1
UTF8 = 4

_DOS = {9: 737, 10: 437, 11: 850, 12: 865, 13: 860, 14: 863, 15: 775, 16: 858, 17: 862, 18: 864}
_DOS |= {45: 852, 46: 857, 47: 861, 48: 866, 49: 869}
_ISO = {21: 1, 22: 2, 23: 3, 34: 4, 35: 5, 36: 6, 39: 9, 40: 13}
_WINDOWS = {51: 1250, 52: 1251, 53: 1252, 54: 1253, 55: 1254, 58: 1255, 59: 1256, 60: 1257, 65: 1258}

_AMENDED = {
    "firebird_koi8_u": {0xAE: "\u045e", 0xBE: "\u040e"},
    "firebird_iso8859_7": {0xA1: "\u02bd", 0xA2: "\u02bc"},
    "firebird_iso8859_8": {0xAF: "\u203e"},
}
"""Where the engine's table has another character than the Python codec of the same name."""


def _amended_codec(name: str) -> codecs.CodecInfo | None:
    if name not in _AMENDED:
        return None
    usual = bytes(range(256)).decode(name.removeprefix("firebird_"), "replace").replace("\ufffd", "\ufffe")
    table = "".join(_AMENDED[name].get(byte, character) for byte, character in enumerate(usual))
    back = codecs.charmap_build(table)
    return codecs.CodecInfo(
        lambda text, errors="strict": codecs.charmap_encode(text, errors, back),
        lambda data, errors="strict": codecs.charmap_decode(data, errors, table),
        name=name,
    )


codecs.register(_amended_codec)

CHARSETS = {
    NONE: Charset("NONE", "utf-8"),
    OCTETS: Charset("OCTETS", None),
    2: Charset("ASCII", "ascii"),
    3: Charset("UNICODE_FSS", "utf-8", 3),
    UTF8: Charset("UTF8", "utf-8", 4),
    5: Charset("SJIS_0208", "shift_jis", 2),
    6: Charset("EUCJ_0208", "euc_jp", 2),
    19: Charset("NEXT", None),
    37: Charset("ISO8859_7", "firebird_iso8859_7"),
    38: Charset("ISO8859_8", "firebird_iso8859_8"),
    44: Charset("KSC_5601", "cp949", 2),
    50: Charset("CYRL", "cp1251"),
    56: Charset("BIG_5", "big5", 2),
    57: Charset("GB_2312", "gb2312", 2),
    63: Charset("KOI8R", "koi8_r"),
    64: Charset("KOI8U", "firebird_koi8_u"),
    66: Charset("TIS620", "cp874"),
    67: Charset("GBK", "gbk", 2),
    68: Charset("CP943C", "cp932", 2),
    69: Charset("GB18030", "gb18030", 4),
    **{number: Charset(f"DOS{page}", f"cp{page}") for number, page in _DOS.items()},
    **{number: Charset(f"ISO8859_{part}", f"iso8859_{part}") for number, part in _ISO.items()},
    **{number: Charset(f"WIN{page}", f"cp{page}") for number, page in _WINDOWS.items()},
}

_ALIASES = {
    "OCTETS": ["BINARY"],
    "ASCII": ["ASCII7", "USASCII"],
    "UNICODE_FSS": ["SQL_TEXT", "UTF_FSS"],
    "UTF8": ["UTF-8"],
    "SJIS_0208": ["SJIS"],
    "EUCJ_0208": ["EUCJ"],
    "KSC_5601": ["KSC5601", "DOS_949", "WIN_949"],
    "BIG_5": ["BIG5", "DOS_950", "WIN_950"],
    "GB_2312": ["GB2312", "DOS_936", "WIN_936"],
    "ISO8859_1": ["ISO88591", "LATIN1", "ANSI"],
    **{f"ISO8859_{part}": [f"ISO8859{part}", f"ISO-8859-{part}"] for part in (5, 6, 7, 8)},
    **{
        f"ISO8859_{part}": [f"ISO8859{part}", f"ISO-8859-{part}", f"LATIN{latin}"]
        for part, latin in {2: 2, 3: 3, 4: 4, 9: 5, 13: 7}.items()
    },
    **{f"DOS{page}": [f"DOS_{page}"] for page in _DOS.values()},
    **{f"WIN{page}": [f"WIN_{page}"] for page in _WINDOWS.values()},
}
_NUMBERS = {name: number for number, item in CHARSETS.items() for name in (item.name, *_ALIASES.get(item.name, []))}


def number_of(name: str) -> int | None:
    """The id of the character set that has this name or alias in SQL."""
    return _NUMBERS.get(name)


def charset(number: int) -> Charset:
    return CHARSETS.get(number) or Charset(f"CHARSET_{number}", None)


def codec_for_none(name: str | None) -> str:
    """The codec with which to read NONE text as this character set. For OCTETS it is empty: the bytes stay bytes."""
    known = {item.name: item.codec or "" for number, item in CHARSETS.items() if item.codec or number == OCTETS}
    wanted = (name or "UTF8").upper().replace("UTF-8", "UTF8")
    if wanted not in known:
        raise InputError(f"There is no character set {name}.", f"Choose from {', '.join(sorted(known))}.")
    return known[wanted]


def decode_text(data: bytes, codec: str | None) -> str | bytes:
    """Text, or the bytes themselves where no codec reads them. Nothing is ever replaced."""
    try:
        return data.decode(codec) if codec else data
    except UnicodeDecodeError:
        return data


def readable(data: bytes, number: int) -> str:
    """For display only: bytes that are not text become escapes."""
    return data.decode(charset(number).codec or "ascii", "backslashreplace")
