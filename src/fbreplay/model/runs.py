"""The ID of a run."""

import re
import secrets
import time

from fbreplay.errors import InputError

SEE_DECISIONS = "`fbreplay decisions` shows each run's ID."


def new_run_id() -> str:
    """The start in UTC, and a random part: 20261229-031500-7f3a."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


def check_run_id(text: str) -> None:
    if not re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9a-f]{4}", text):
        raise InputError(f"{text} is not a run's ID, such as 20261229-031500-7f3a.", SEE_DECISIONS)
