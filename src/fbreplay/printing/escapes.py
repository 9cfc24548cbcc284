"""Text from a journal, made safe for a terminal."""

import json


def escape(text: str) -> str:
    """JSON's escapes for all that a terminal might obey. Inside a JSON string, the value stays the same."""
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
