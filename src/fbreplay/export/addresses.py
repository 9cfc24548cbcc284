"""The URLs of --to, and the passwords that must not be quoted from them."""

import re
from collections.abc import Iterable
from typing import Literal

from fbreplay.errors import InputError

Kind = Literal["kafka", "postgresql"]
_KINDS: dict[str, Kind] = {"kafka": "kafka", "postgresql": "postgresql", "postgres": "postgresql"}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]")
"""As a path, a URL has lost one of its two slashes."""
_INNER_SCHEME = re.compile(r"[A-Za-z]{2}:[/\\]")
"""A URL can also stand behind a quote, an option's name or `jdbc:`."""
_PASSWORD_SETTING = re.compile(r"\spassword\s*=|^password\s*=.*\s")
"""As in `host=pg1 password=secret`, which is how psql also takes a target."""
URL_FORMS = "kafka://HOST:PORT/PREFIX or postgresql://USER@HOST:PORT/DATABASE"


def kind_of(text: str) -> Kind | None:
    scheme, slashes, _ = text.partition("://")
    return _KINDS.get(scheme.lower()) if slashes else None


def refuse_url(path: object, what: str) -> None:
    """An error about the path would quote the URL's password."""
    text = str(path)
    may_have_password = "@" in text or "password=" in text.lower()
    if _SCHEME.match(text) or (may_have_password and _INNER_SCHEME.search(text)):
        raise InputError(f"A URL was given as {what}.", f"Give a target with --to: {URL_FORMS}.")
    if _PASSWORD_SETTING.search(text):
        raise InputError(f"A connection string was given as {what}.", f"Give a target with --to: {URL_FORMS}.")


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
