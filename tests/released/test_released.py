"""What each release offered still works, and what it stored still opens. Its files are in the folder named after it."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from cli.running import fbreplay as run
from released import surface

import fbreplay

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/library.txt"))
INTERRUPTED = ["killed-before-commit", "killed-after-commit"]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def lost(recorded, lines):
    return sorted(set(recorded.read_text().splitlines()) - lines)


def test_the_library(release):
    assert lost(release / "library.txt", surface.library()) == []


def test_the_options(release):
    assert lost(release / "options.txt", surface.options()) == []


def test_the_json(release, lab4):
    assert lost(release / "json.txt", surface.json_members(lab4)) == []


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_decision_log_and_the_quarantine_are_read_whole(release, tmp_path):
    state = shutil.copytree(release / INTERRUPTED[0] / "state", tmp_path / "state")
    replica = fbreplay.find_replica(source_dir=release / INTERRUPTED[0] / "source", state_dir=state)

    decisions = [decision.to_json() for decision in fbreplay.read_decisions(replica)]
    (entry,) = fbreplay.read_quarantine(replica)

    stored = json_lines(state / "decisions.jsonl")
    assert len(decisions) == len(stored) > 0
    for decision, line in zip(decisions, stored, strict=True):
        assert decision | {"version": 1, "batch": line["batch"]} == line | {"run": None}
    stored_entry = json.loads((state / "quarantine/1/entry.json").read_text())
    assert {name: getattr(entry, name) for name in stored_entry.keys() - {"version"}} | {"version": 1} == stored_entry


@pytest.mark.parametrize("scene", INTERRUPTED)
def test_an_interrupted_run_is_finished_and_its_entries_can_be_retried(release, lab4, scene):
    lab = lab4.restore(release / scene)

    found = lab.json("diagnose", expect=1)
    assert (found["cause"], "was interrupted" in found["explanation"]) == ("control_file", True)
    assert lab.run_remedy(found["remedies"][0])["handed_back"]

    lab.assert_resumed(equal=False)
    assert lab.rows("SELECT N FROM EVENT ORDER BY N") == [(2,), (3,), (5,), (6,)], "each row once, but the orphans'"
    assert lab.rows("SELECT RDB$MESSAGE FROM RDB$EXCEPTIONS") == []
    actions = Counter(decision["action"] for decision in lab.json("decisions")["decisions"])
    assert (actions["skip"], actions["apply"], actions["recover"]) == (2, 2, 1)

    lab.on_replica("ALTER TABLE CHILD DROP CONSTRAINT FK_CHILD")
    assert lab.json("quarantine", "retry", "--all", "--primary", lab.primary_dsn, "--yes")["retried"] == [1, 2]
    lab.assert_resumed()


def test_an_export_goes_on_from_its_offsets_with_its_formats_file(release, tmp_path):
    folder = shutil.copytree(release / "export", tmp_path / "export")
    events, offsets = folder / "events.jsonl", folder / "offsets.json"
    place = json.loads(offsets.read_text())
    place["output"]["file"] = str(events)
    offsets.write_text(json.dumps(place))
    assert place["open"] and place["ddl"]

    run("export", folder / "all", "--formats", folder / "formats.json", "-o", events, "--offsets", offsets, expect=0)

    def without_times(path):
        return [event | {"ts_ms": 0, "source": event["source"] | {"ts_ms": 0}} for event in json_lines(path)]

    assert without_times(events) == without_times(folder / "all.jsonl")
