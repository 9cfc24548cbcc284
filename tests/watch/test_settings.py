"""A mistake in the policy, or in any setting of `watch`, is an error at its start."""

import configparser
import shlex
from pathlib import Path

import pytest
from cli.running import failure, fbreplay

RULE = "[[defaults.policy]]\n"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "source").mkdir()
    path = tmp_path / "replication.conf"
    path.write_text(f"database = {tmp_path}/replica.fdb\n{{\n journal_source_directory = {tmp_path}/source\n}}\n")
    return path


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (RULE + "steps = ['skipp']", "Write skip."),
        (RULE + "step = ['skip']", "Write `steps`."),
        (RULE + "causes = ['no_key']", "has no `steps`"),
        (RULE + "steps = 'skip'", "not a list"),
        (RULE + "steps = ['skip']\ntables = []", "is empty"),
        (RULE + "steps = ['skip']\ntables = [1]", "not text"),
        (RULE + "steps = ['skip']\ncauses = ['missing_parents']", "Write missing_parent."),
        (RULE + "steps = ['overwrite']\ncauses = ['no_key']", "overwrite is for: duplicate_key"),
        (RULE + "steps = ['reorder_fk']\ncauses = ['missing_parent']", "reorder_fk is for: parent_out_of_order"),
        (RULE + "steps = ['lossless']\ncauses = ['no_key', 'update_differs']", "no step for the cause update_differs"),
        (RULE + "steps = ['lossless']\ncauses = ['missing_segment']\ntables = ['T']", "no step for the cause"),
        (RULE + "steps = ['quarantine']\ntables = ['T']", "cannot be limited to tables"),
        (RULE + "steps = ['skip']\nper_hour = 0", "above 0"),
        (RULE + "steps = ['skip']\nper_hour = '5'", "above 0"),
        (RULE + "steps = ['skip']\nunproved = 'no'", "true or false"),
        ("[defaults.policy]\nsteps = ['skip']", "double brackets"),
        ("[[policy]]\nsteps = ['skip']", "cannot have the key `policy`"),
        ("[[replica]]\ndatabase = '/no/such.fdb'\n[[replica.policy]]\nsteps = ['skip']", "has no such feed"),
        ("[[watch]]\ninterval = 1", "the line [watch]"),
        ("[watch]\ninterval = 0", "from 0.1"),
        ("[watch]\ninterval = inf", "from 0.1"),
        ("[watch]\non_event = 'notify --all'", "not a list"),
        ("[watch]\non_event = ['/no/such program']", "is not there"),
        ("[watch]\nprometheus = '/no/such/folder/x.prom'", "There is no folder"),
    ],
)
def test_a_mistake(config, text, advice):
    config.with_name("fbreplay.toml").write_text(text)

    assert advice in failure("watch", "--config", config, expect=2)


def test_the_unit_s_command_has_only_options_that_exist():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(Path(__file__).parents[2] / "packaging/fbreplay-watch.service")
    _, *words = shlex.split(unit["Service"]["ExecStart"])

    assert "watch" in words and "--yes" in words
    assert "replication.conf" in fbreplay(*words, "--config", "/no/replication.conf", expect=2).stderr
