"""What fbreplay.toml has for `watch`: the `[watch]` table, and each replica's policy."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbreplay.errors import InputError
from fbreplay.model.causes import Cause
from fbreplay.model.policy import DEFAULT_PER_HOUR, LOSSLESS, Rule
from fbreplay.model.step_kinds import CAUSES_OF, ONLY_BY_NAME, StepKind
from fbreplay.settings.tables import check_keys, seconds_of, text_of, texts_of

_WITH_NO_TABLE = ONLY_BY_NAME | {
    StepKind.SUPPLY_SEGMENTS,
    StepKind.FINISH_RUN,
    StepKind.LEAVE_OUT_DDL,
    StepKind.GRANT_AS_SYSDBA,
    StepKind.EXCLUDE_SEQUENCE,
    StepKind.QUARANTINE,
    StepKind.RESYNC,
}
"""The steps that no list of tables can bound."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WatchSettings:
    """The `[watch]` table. Each key stands for the option of the same name."""

    interval: float | None = None
    wait: float | None = None
    on_event: tuple[str, ...] = ()
    """A program, and its arguments."""
    prometheus: Path | None = None


def read_watch(path: Path, table: Any) -> WatchSettings:
    if not isinstance(table, dict):
        raise InputError(f"{path} has `watch` in the wrong form.", "Begin these settings with the line [watch].")
    check_keys(path, "[watch]", table, ["interval", "wait", "on_event", "prometheus"])
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = f"{path}: `{key}` in [watch]"
        if key == "on_event":
            values[key] = tuple(texts_of(name, value))
        elif key == "prometheus":
            values[key] = path.parent / text_of(name, value)
        else:
            values[key] = seconds_of(name, value)
    return WatchSettings(**values)


def read_policy(path: Path, where: str, rules: Any) -> tuple[Rule, ...]:
    if not (isinstance(rules, list) and all(isinstance(rule, dict) for rule in rules)):
        hint = "Begin each rule with the line [[replica.policy]] or [[defaults.policy]], with double brackets."
        raise InputError(f"{path}: `policy` in {where} is in the wrong form.", hint)
    return tuple(_rule(path, f"rule {number} of the policy in {where}", rule) for number, rule in enumerate(rules, 1))


def _rule(path: Path, where: str, table: Mapping[str, Any]) -> Rule:
    check_keys(path, where, table, ["steps", "causes", "tables", "per_hour", "unproved"])
    if "steps" not in table:
        raise InputError(f"{path}: {where} has no `steps`.", 'Add a line such as steps = ["lossless"].')

    def listed(key: str) -> list[str]:
        return texts_of(f"{path}: `{key}` in {where}", table[key]) if key in table else []

    words = listed("steps")
    named = [StepKind.named(word, f"{path}: `steps` in {where}") for word in words if word.lower() != "lossless"]
    per_hour = table.get("per_hour", DEFAULT_PER_HOUR)
    if type(per_hour) is not int or per_hour < 1:
        raise InputError(f"{path}: `per_hour` in {where} is not a whole number above 0.", "Write a number such as 12.")
    if not isinstance(table.get("unproved", False), bool):
        raise InputError(
            f"{path}: `unproved` in {where} is neither true nor false.", "Write true or false, with no quotes."
        )
    rule = Rule(
        steps=frozenset(named) | (LOSSLESS - ONLY_BY_NAME if len(named) < len(words) else frozenset()),
        causes=frozenset(_cause(word, f"{path}: `causes` in {where}") for word in listed("causes")),
        tables=tuple(listed("tables")),
        per_hour=per_hour,
        unproved=table.get("unproved", False),
    )
    for kind in named:
        _check_use(f"{path}: {where}", rule, kind)
    usable = rule.steps - _WITH_NO_TABLE if rule.tables else rule.steps
    for cause in sorted(rule.causes):
        if all(cause not in CAUSES_OF[kind] for kind in usable):
            served = ", ".join(sorted({each for kind in usable for each in CAUSES_OF[kind]}))
            raise InputError(f"{path}: {where} has no step for the cause {cause}.", f"Its steps are for: {served}.")
    return rule


def _cause(word: str, where: str) -> Cause:
    names = [cause.value for cause in Cause]
    if word.lower() in names:
        return Cause(word.lower())
    near = difflib.get_close_matches(word.lower(), names, 1)
    hint = (
        f"Write {near[0]}."
        if near
        else "Write a cause as the steps of `fbreplay repair` show it, such as missing_parent."
    )
    raise InputError(f"{where} cannot take {word}.", hint)


def _check_use(where: str, rule: Rule, kind: StepKind) -> None:
    """A rule that names a step which it can never admit is a mistake."""
    causes = CAUSES_OF[kind]
    if rule.causes and rule.causes.isdisjoint(causes):
        raise InputError(
            f"{where} has the step {kind}, which serves none of its causes.", f"{kind} is for: {', '.join(causes)}."
        )
    if rule.tables and kind in _WITH_NO_TABLE:
        hint = "Give that step a rule of its own, with no `tables`."
        raise InputError(f"{where} has `tables`, but the step {kind} cannot be limited to tables.", hint)
