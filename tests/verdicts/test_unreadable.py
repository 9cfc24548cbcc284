"""What this account may not read is there all the same, so no verdict may be green for the lack of it."""

import json
import os

import pytest
from cli.running import UNPRIVILEGED, closed, failure, fbreplay

from fbreplay.errors import FbreplayError
from fbreplay.journal.source import segments_in_journal
from verdicts.scenes import GUID, Site


def diagnose(*options, expect, **more):
    done = fbreplay("diagnose", "--no-probe", "--json", *options, expect=expect, program=UNPRIVILEGED, **more)
    return json.loads(done.stdout)


def test_a_source_directory_that_can_be_listed_but_not_entered(tmp_path):
    site = Site(tmp_path, "shop")
    site.deliver(site.source("shop"), 6)

    with closed(site.source("shop"), mode=0o644):
        text = failure("diagnose", "--no-probe", "--config", site.config, expect=3, program=UNPRIVILEGED)

    assert "Permission denied" in text


def test_the_journal_of_a_primary_that_has_logged_a_stop(tmp_path):
    site = Site(tmp_path, "shop")
    journal = tmp_path / "journal"
    journal.mkdir()
    segment = site.deliver(journal, 4)
    with site.config.open("a") as file:
        file.write(f"database = {site.database('main')}\n{{\njournal_directory = {journal}\n}}\n")
    with closed(segment):
        assert diagnose("--config", site.config, expect=0)["state"] == "healthy"

    site.write_log("main", "ERROR: Replication is stopped due to critical error(s)", side="primary")

    assert diagnose("--config", site.config, expect=1)["state"] == "diverging"
    for path in (segment, journal):
        with closed(path):
            found = diagnose("--config", site.config, expect=1)
        assert (found["state"], found["cause"]) == ("unknown", "file_access")
        assert str(path) in found["explanation"]


def test_a_journal_on_a_failing_disk(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert segments_in_journal(tmp_path, GUID) == []

    (tmp_path / "shop.journal-000000005").symlink_to("/proc/self/mem")  # reading its first bytes gives an I/O error

    with pytest.raises(FbreplayError, match="Input/output error"):
        segments_in_journal(tmp_path, GUID)


def test_the_replication_conf_of_an_installation(tmp_path):
    site = Site(tmp_path, "shop")
    env = os.environ | {"FIREBIRD": str(tmp_path)}

    with closed(site.config):
        assert str(site.config) in failure("status", expect=3, program=UNPRIVILEGED, env=env)
        assert diagnose("--source-dir", site.source("shop"), expect=0, env=env)["state"] == "healthy"
