"""Text files as editors, shells and Windows save them."""

import json


def encoding_of(data: bytes) -> str:
    """UTF-16 or UTF-32 if the first bytes show that, "utf-8-sig" after UTF-8's byte order mark, and else "utf-8"."""
    return json.detect_encoding(data)
