"""The words that `--on-conflict` takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fbreplay.errors import InputError

_RULE = re.compile(r"(?:(.+)=)?(?:(overwrite|discard|quarantine|stop)|(maximum|minimum):(.+))", re.I | re.S)
_CHOICES = "overwrite, discard, maximum:COLUMN, minimum:COLUMN, quarantine or stop"


@dataclass(frozen=True, slots=True)
class Policy:
    """What to do at a conflict. `maximum` and `minimum` compare a column."""

    name: str
    column: str | None = None

    def __str__(self) -> str:
        return f"{self.name}:{self.column}" if self.column else self.name


def parse_policies(rules: Iterable[str]) -> dict[str | None, Policy]:
    """By table, as typed; None stands for all the others."""
    policies: dict[str | None, Policy] = {}
    for rule in rules:
        found = _RULE.fullmatch(rule)
        if found is None:
            raise InputError(f"--on-conflict cannot take {rule}.", f"Write POLICY or TABLE=POLICY, with {_CHOICES}.")
        policy = Policy((found[2] or found[3]).lower(), found[4])
        if policies.setdefault(found[1], policy) != policy:
            raise InputError(f"--on-conflict has two policies for {found[1] or 'all tables'}.", "Give one.")
    return policies
