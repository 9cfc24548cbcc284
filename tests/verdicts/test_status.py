"""`status` on a host's files, its three formats, and fbreplay.toml."""

import json
import os
import re
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from cli.running import failure
from cli.running import fbreplay as command

import fbreplay
from fbreplay.journal import log_text
from verdicts.scenes import HOUR, Site, age

MONITORING = Path(__file__).parents[2] / "docs/monitoring.md"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("ISC_PASSWORD", raising=False)
    return Site(tmp_path, "shop")


@pytest.fixture
def troubled(site):
    """A feed for each level of alarm, one whose folder is gone, and one whose name needs escaping."""
    for name in ("stuck", "gap", "gone", "odd | 'name' \\ ж"):
        site.add(name)
    site.deliver(site.source("stuck"), 5)
    site.write_log("stuck", "ERROR: Table T is not found\nAt segment 5, offset 48")
    site.deliver(site.source("gap"), 6)
    shutil.rmtree(site.source("gone"))
    return site


def status(site, *words, expect):
    return command("status", "--config", site.config, *words, expect=expect).stdout


def states(site, **options):
    return [(found.state, found.cause) for found in fbreplay.status(config=site.config, **options)]


def test_one_line_for_each_feed_and_no_feed_hides_another(troubled):
    lines = status(troubled, expect=1).splitlines()

    assert [re.split(r"  +", re.sub(r", \d+ s", "", line))[:3] for line in lines[1:6]] == [
        ["healthy", "no backlog", "-"],
        ["stuck", "1 segment", "missing_table"],
        ["waiting", "1 segment", "missing_segment"],
        ["stuck", "?", "file_access"],
        ["healthy", "no backlog", "-"],
    ]
    assert sum(str(troubled.database("stuck")) in line for line in lines) == 1


def test_the_json_has_a_diagnosis_for_each_feed(troubled):
    replicas = json.loads(status(troubled, "--json", expect=1))["replicas"]
    alone = command("diagnose", "--config", troubled.config, "-d", troubled.database("gone"), "--json", expect=1)

    assert len(replicas) == 5 and replicas[3] == json.loads(alone.stdout)


def test_a_hundred_replicas_read_the_log_once(site, monkeypatch):
    for number in range(99):
        site.add(f"r{number}")
        site.write_log(f"r{number}", "ERROR: Database is not in the replica mode")
    opened = []
    original = log_text.open_log
    monkeypatch.setattr(log_text, "open_log", lambda path: opened.append(path) or original(path))

    assert states(site) == [("healthy", None)] + [("stuck", "not_a_replica")] * 99
    assert opened == [site.log]


def test_each_primary_with_a_control_file_is_a_feed(site):
    site.move("shop", 9, guid=uuid.UUID(int=7))

    settings(site, f"[[replica]]\ndatabase = 'SHOP'\nsource_guid = '{uuid.UUID(int=7)}'\narchive = 'absent'\n")

    feeds = fbreplay.status(config=site.config)

    assert sorted((found.position["segment"], found.state) for found in feeds) == [(4, "healthy"), (9, "unknown")]


def test_a_server_that_hangs_hides_no_other_feed(site):
    site.add("hr")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        primary = f"127.0.0.1/{mute.getsockname()[1]}:/db/main.fdb"
        (site.root / "secret").write_text("x")
        entry = f"database = '{site.database('shop')}'\nprimary = '{primary}'\nprimary_password_file = 'secret'"
        (site.root / "fbreplay.toml").write_text(f"[[replica]]\n{entry}\n")

        shop, hr = json.loads(status(site, "--timeout", 3, "--json", expect=1))["replicas"]

    assert (shop["state"], hr["state"]) == ("unknown", "healthy") and "within 3 s" in shop["explanation"]


def test_nagios_levels(site):
    def level(expect):
        first, *details = status(site, "--format", "nagios", expect=expect).splitlines()
        text, figures = first.split(" | ")
        assert all(re.fullmatch(r"\w+=(\d+s?|U);;;0(;\d+)?", figure) for figure in figures.split())
        assert details and "|" not in "".join(details)
        return text

    assert level(0) == "FBREPLAY OK - 1 healthy"
    site.add("a|b")
    site.write_log("a|b", "ERROR: an error of a later release")
    assert level(3).startswith("FBREPLAY UNKNOWN - 1 unknown, 1 healthy; ")
    site.deliver(site.source("shop"), 6)
    assert level(1).startswith("FBREPLAY WARNING")
    site.write_log("a|b", "ERROR: Database is not in the replica mode")
    assert level(2).startswith("FBREPLAY CRITICAL")


@pytest.mark.parametrize("words", [("--stalled-after", "x"), ("--no-such",), ("--settings", "absent"), ("--json",)])
def test_to_nagios_an_error_is_unknown(site, words):
    (line,) = status(site, "--format=nagios", *words, expect=3).splitlines()

    assert line.startswith("FBREPLAY UNKNOWN - ")


def promtool(*words, stdin=None, cwd=None):
    unpacked = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "promtool/root/usr/bin/promtool")
    program = shutil.which("promtool") or unpacked
    done = subprocess.run([program, *words], input=stdin, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_promtool_takes_the_metrics(troubled):
    file = troubled.root / "fbreplay.prom"

    text = status(troubled, "--format", "prometheus", expect=0)
    status(troubled, "--format", "prometheus", "-o", file, expect=0)

    promtool("check", "metrics", stdin=text)
    promtool("check", "metrics", stdin=file.read_text())
    assert re.findall(r"^fbreplay_replica_ok\{.*\} (.*)$", text, re.M) == ["1.0", "0.0", "0.0", "0.0", "1.0"]


def test_a_failed_run_leaves_no_green_metrics_behind(site):
    file = site.root / "fbreplay.prom"
    status(site, "--format", "prometheus", "-o", file, expect=0)
    site.config.write_text("database = /a\n{\n")

    status(site, "--format", "prometheus", "-o", file, expect=2)

    assert "fbreplay_status_success 0.0" in file.read_text() and "fbreplay_replica_ok{" not in file.read_text()


@pytest.mark.slow
def test_promtool_fires_the_manuals_alerts_on_real_metrics(troubled):
    (rules,) = re.findall(r"```yaml\n(.*?)```", MONITORING.read_text(), re.S)
    (troubled.root / "rules.yml").write_text(rules)
    lines = status(troubled, "--format", "prometheus", expect=0).splitlines()
    samples = [line.rpartition(" ") for line in lines if not line.startswith("#") and "timestamp" not in line]
    series = [{"series": name, "values": f"{value}+0x60"} for name, _, value in samples]
    series.append({"series": "fbreplay_status_timestamp_seconds", "values": "0+60x30 1800+0x30"})

    def firing(alert, minute, number):
        query = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        return {"expr": query, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": number}]}

    checks = [
        firing("ReplicaNotOk", 20, 3),
        firing("FbreplayNotReporting", 20, 0),
        firing("FbreplayNotReporting", 59, 1),
    ]
    test = {
        "rule_files": ["rules.yml"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
    }
    (troubled.root / "test.yml").write_text(json.dumps(test))
    promtool("test", "rules", "test.yml", cwd=troubled.root)


def settings(site, text, encoding="utf-8"):
    (site.root / "fbreplay.toml").write_bytes(text.replace("SHOP", str(site.database("shop"))).encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_settings_give_each_feed_its_archive_and_an_option_overrides_them(site, encoding):
    (archive := site.root / "архив").mkdir()
    site.deliver(archive, 5, ago=HOUR)
    site.add("hr")
    text = "[defaults]\r\nstalled_after = 1800\r\n[[replica]]\r\ndatabase = 'SHOP'\r\narchive = 'архив'\r\n"
    settings(site, text, encoding)

    assert states(site) == [("waiting", "not_delivered"), ("healthy", None)]
    assert states(site, stalled_after=2 * HOUR)[0] == ("behind", None)


def test_an_archive_that_is_gone_or_is_anothers_does_not_show_a_lag_of_zero(site):
    settings(site, "[[replica]]\ndatabase = 'SHOP'\narchive = 'archive'\n")
    assert states(site) == [("unknown", "not_delivered")]

    (site.root / "archive").mkdir()
    site.deliver(site.root / "archive", 5, guid=uuid.UUID(int=7))
    (found,) = fbreplay.status(config=site.config)
    assert found.lag.not_delivered is None and any("Check --archive" in line for line in found.unchecked)


def test_a_replica_that_only_the_settings_name_is_reported(site):
    settings(site, "[[replica]]\ndatabase = '/db/mistyped.fdb'\n")

    assert states(site) == [("healthy", None), ("unknown", "configuration")]


def test_a_job_that_sets_owners_does_not_restart_the_wait(site):
    source = site.source("shop")
    site.deliver(source, 5, ago=HOUR)  # it has only just arrived, with its original's time
    assert states(site) == [("behind", None)]

    age(source, 60)
    for path in source.iterdir():
        path.chmod(0o664)
    assert states(site) == [("unknown", "not_applied")]


def test_an_empty_source_directory_is_green_only_while_it_is_new(site):
    next(site.source("shop").iterdir()).unlink()
    assert states(site) == [("healthy", None)]

    age(site.source("shop"), HOUR)
    assert states(site) == [("unknown", "not_delivered")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[[replica]]\ndatabase = 'SHOP'\nprimery = 'a:b'", "Write `primary`"),
        ("[[replica]]\ndatabase = 'SHOP'\npassword = 's3cret'", "must not hold a password"),
        ("[[replica]]\ndatabase = 'SHOP'\nprimary = 'sysdba:s3cret@db1:/a'", "holds a user and a password"),
        ("[[replica]]\nprimary = 'a:b'", "has no `database`"),
        ("[replica]\ndatabase = 'SHOP'", "[[replica]]"),
        ('[[replica]]\ndatabase = "D:\\db\\shop.fdb"', "single ones"),
        ('[[replica]]\ndatabase = "D:\\new\\table.fdb"', "single quotes"),
        ("[defaults]\nstalled_after = '10m'", "not a number of seconds"),
        ("[defaults]\nprimary = 'a:b'", "cannot have the key `primary`"),
        ("[[replica]]\ndatabase = 'SHOP'\n" * 2, "several [[replica]] tables"),
        ("version = 2", "format version 1"),
    ],
)
def test_a_mistake_in_the_settings_is_named(site, text, problem):
    settings(site, text)

    with pytest.raises(fbreplay.InputError) as caught:
        fbreplay.find_replica(config=site.config)

    said = caught.value.message + caught.value.hint
    assert problem in said and "fbreplay.toml" in said and "s3cret" not in said


def test_the_options_of_one_feed_are_refused_for_several(site):
    site.add("hr")

    assert "--database" in failure("status", "--config", site.config, "--archive", site.root, expect=2)
