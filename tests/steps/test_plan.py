"""A plan as a value: it combines, is stored, is printed as a command, and is read from a run record of version 1."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbreplay
from fbreplay import ApplyOptions, Login, RefusedError
from fbreplay.cli import app, apply
from fbreplay.state.run_record import RunRecordFile
from fbreplay.steps.fetch_parents import FetchParents
from fbreplay.steps.options import plan_of, stored_plan
from fbreplay.steps.plan import RepairPlan
from fbreplay.steps.reorder_fk import ReorderForeignKeys
from fbreplay.steps.skip import SkipTransactions

PRIMARY = Login(database="db1:/srv/shop.fdb", username="READER", password="s3cret")
RECORD = Path(__file__).parent.parent / "released/46f026d/killed-after-commit/state/run.json"

names = st.lists(st.sampled_from(["T", "a b", "--skip", "Ж"]), max_size=2, unique=True)
numbers = st.integers(1, 99)
options = st.builds(
    ApplyOptions,
    skip=st.lists(numbers, max_size=2, unique=True),
    skip_operations=st.lists(st.tuples(numbers, numbers), max_size=2, unique=True),
    exclude_tables=names,
    exclude_sequences=names,
    map_sequences=st.sampled_from([{}, {"RDB$5": "RDB$2"}]),
    reorder_fk=st.booleans(),
    fetch_parents=st.booleans(),
    match_all_columns=st.booleans(),
    run_sql=st.sampled_from([None, Path("/srv/my fix.sql")]),
    archive=st.sampled_from([None, Path("/srv/archive")]),
    until=st.none() | numbers,
    on_error=st.sampled_from(["stop", "quarantine"]),
    on_conflict=st.sampled_from([(), ("stop",), ("T=quarantine", "maximum:N")]),
    rewound=st.none() | st.booleans(),
    primary=st.just(PRIMARY),
)


@given(options)
def test_a_stored_plan_is_the_same_plan_and_has_no_password(options):
    plan = plan_of(options)

    text = json.dumps(plan.to_json())

    assert stored_plan(json.loads(text)) == plan
    assert "s3cret" not in text + " ".join(plan.arguments())


@given(options)
def test_the_printed_command_builds_the_plan_that_printed_it(options):
    plan, built = plan_of(options), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(apply, "replay", lambda _, options, **__: built.append(plan_of(options)))
        words = [*plan.arguments(), "-d", "/srv/replica.fdb", "-p", "x", "--source-dir", str(RECORD.parent)]
        patch.setattr(sys, "argv", ["fbreplay", *words])

        assert app.run(words) == 0

    assert built == [plan if plan.needs_primary else replace(plan, primary=None)]


def test_steps_of_one_kind_are_joined_and_their_order_does_not_matter():
    steps = [ReorderForeignKeys(), SkipTransactions((4, 6)), SkipTransactions((6, 9))]

    plan = RepairPlan().with_steps(steps)

    assert plan.arguments() == ["apply", "--skip", "4", "--skip", "6", "--skip", "9", "--reorder-fk"]
    assert plan == RepairPlan().with_steps(steps[1:]).with_steps(steps[:1])
    assert not plan.lossless
    assert plan.without(SkipTransactions).lossless
    assert plan.with_steps([FetchParents()]).needs_proof


def test_a_step_of_a_later_release_is_refused():
    document = RepairPlan().to_json() | {"steps": [{"kind": "not_invented_yet"}]}

    with pytest.raises(RefusedError, match="later release"):
        stored_plan(document)


def version_1(tmp_path, command):
    """The plan of a record as 46f026d wrote it for this command."""
    record = json.loads(RECORD.read_text()) | {"arguments": shlex.split(command)}
    (tmp_path / "run.json").write_text(json.dumps(record))
    return stored_plan(RunRecordFile(tmp_path).load().plan)


AT_PRIMARY = "--primary db1:/shop.fdb --primary-username SYSDBA"


@pytest.mark.parametrize(
    ("command", "lossless"),
    [
        ("apply", True),
        ("skip 4 6 --not-rewound", False),
        ("apply --skip 4 --skip 6 --skip-op 106:48 --skip-op 106:99 --rewound", False),
        ("apply --exclude-table --reorder-fk --exclude-table 'a b' --exclude-sequence S", False),
        ("apply --map-sequence 'RDB$5=RDB$2' --reorder-fk --match-all-columns", True),
        (f"apply --fetch-parents {AT_PRIMARY}", True),
        ("apply --run-sql '/srv/my fix.sql' --archive /srv/archive --until 7", True),
        ("apply --on-conflict T=maximum:N --on-conflict stop --on-error quarantine --max-errors 0", False),
        ("quarantine retry --all", True),
        (f"quarantine retry 2 3 --reorder-fk {AT_PRIMARY} --archive /srv/archive", True),
        ("quarantine retry 2 --skip-op 1:64 --on-conflict discard", False),
        (f"verify --fix {AT_PRIMARY} --table A --table B", True),
    ],
)
def test_each_command_of_a_version_1_record_is_migrated(tmp_path, command, lossless):
    plan = version_1(tmp_path, command)

    assert plan.arguments() == shlex.split(command)
    assert plan.lossless == lossless
    assert plan.is_replay == command.startswith(("apply", "skip"))


def test_a_migrated_record_keeps_all_else_and_is_saved_as_version_2(tmp_path):
    (tmp_path / "run.json").write_bytes(RECORD.read_bytes())
    file = RunRecordFile(tmp_path)

    file.save(file.load())

    old, new = json.loads(RECORD.read_text()), json.loads(file.path.read_text())
    assert (old.pop("version"), new.pop("version")) == (1, 2)
    assert stored_plan(new.pop("plan")).arguments() == old.pop("arguments")
    assert (new.pop("run"), new["intent"].pop("kept"), new.pop("is_void")) == (None, None, False)
    assert new == old


@pytest.mark.parametrize("command", ["repair", "apply --skip x", "apply --primary db1:/shop.fdb"])
def test_a_version_1_record_with_other_words_is_damaged(tmp_path, command):
    with pytest.raises(fbreplay.FormatError, match=r"run\.json"):
        version_1(tmp_path, command)
