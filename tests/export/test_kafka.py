"""Exports over the wire to librdkafka's built-in cluster."""

import json
import random
import re
import sys
from pathlib import Path

import pytest
from cli.running import fbreplay
from confluent_kafka import KafkaError
from export.exporting import export, primary_rows, running, while_running
from export.test_resume import Archive, whole
from export.tls import tls_in_front_of

from lab import run, wait_for
from shop import loop, order, strict_shop, tally
from soak import workload


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)


def payload(data):
    return data and json.loads(data)["payload"]


def sent_ids(kafka):
    return [payload(message.value)["after"]["ID"] for message in kafka.messages("shop.T")]


def test_topics_keys_tombstones_and_heartbeats(lab5, kafka, debezium):
    lab = strict_shop(lab5)
    lab.commit(loop(1, 20, "INSERT INTO ORDERS (ID) VALUES (:N)"))
    lab.cut()
    beats = "__debezium-heartbeat.shop"
    with running(lab, "--to", kafka.url, "--snapshot", "--follow", "--heartbeat", 0.1) as process:
        while_running(process, lambda: len(kafka.messages(beats)) > 1, "two heartbeats")
        with lab.primary() as slow:
            run(slow, order(88, note="'passing'"), "DELETE FROM ORDERS WHERE ID = 88")
            lab.commit(order(88, note="'lasting'"))
            slow.commit()
        lab.commit("DELETE FROM ORDERS WHERE ID = 1", *map(tally, range(9)))
        lab.cut()
        while_running(process, lambda: len(kafka.messages("shop.TALLY")) == 9, "the journal's events")
        while_running(process, lambda: len(kafka.messages("shop.ORDERS")) == 23, "the journal's events")

    assert kafka.topics() == {"shop.ORDERS", "shop.TALLY", beats}
    orders = kafka.messages("shop.ORDERS")
    records = [(topic, each.key, each.value) for topic in ("shop.ORDERS", beats) for each in kafka.messages(topic)]
    reports = debezium(records)
    assert [report["error"] for report in reports] == [None] * len(records) and reports[-1]["is_heartbeat"]
    by_key = {}
    for message, report in zip(orders, reports, strict=False):
        by_key.setdefault(report["key"]["ID"], []).append((message.partition, report["row"] and report["row"]["__op"]))
    assert {id: [op for _, op in each] for id, each in by_key.items()} == {id: ["r"] for id in range(2, 21)} | {
        1: ["r", "d", None],
        88: ["c"],
    }
    assert len(dict(by_key[1])) == 1 < len({message.partition for message in orders})
    assert [payload(message.value)["after"]["N"] for message in kafka.messages("shop.TALLY")] == list(range(9))


def test_a_random_workload_with_outages_and_kills(lab4, kafka):
    rng = random.Random(3)
    lab = lab4.create(*workload.schema(rng))
    writers = workload.Workload(lab, rng)
    offsets = lab.root / "offsets"
    words = "--to", kafka.url, "--offsets", offsets, "--snapshot", "--table", "PARENT", "--table", "CHILD"
    words += "--use-format", "newest"
    writers.play(80)
    for outage in (False, True, False, True):
        before = offsets.exists() and offsets.read_text()
        with running(lab, *words, "--follow") as process:
            kafka.fail_produce(KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.NOT_LEADER_FOR_PARTITION)
            writers.play(60)
            lab.commit("INSERT INTO TALLY (N) VALUES (0)")
            lab.cut()
            while_running(process, lambda: offsets.exists() and offsets.read_text() != before, "progress")  # noqa: B023
            if outage:
                kafka.down()
            writers.play(40)
            lab.cut()
        kafka.up()
    writers.finish()

    export(lab, *words)

    for table in ("PARENT", "CHILD"):
        compacted = {message.key: payload(message.value) for message in kafka.messages(f"shop.{table}")}
        stored = [event["after"] for event in compacted.values() if event]
        assert {row["ID"]: {name: value for name, value in row.items() if value is not None} for row in stored} == {
            row["ID"]: {name: value for name, value in row.items() if value is not None}
            for row in primary_rows(lab, table)
        }


def test_an_absent_broker_holds_the_export_up_in_bounded_memory(archive, kafka):
    archive.put(1, whole(1, -1))
    archive.resume("--to", kafka.url)
    saved = archive.offsets.read_text()
    archive.put(2, whole(2, *range(60_000)))  # 150 MB of events
    settings = archive.path.parent / "kafka.properties"
    settings.write_text("compression.type = zstd\r\n# soon\r\nreconnect.backoff.max.ms=200\r\n", "utf-16")
    kafka.down()

    with archive.running("--to", kafka.url, "--kafka-config", settings) as process:
        assert "Waiting for Kafka" in process.stderr.readline()
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        assert (int(peak[1]) < 140_000, archive.offsets.read_text()) == (True, saved)
        kafka.up()
        assert process.wait() == 0

    assert sent_ids(kafka) == [-1, *range(60_000)]


def test_the_position_waits_for_the_acknowledgement(archive, kafka):
    archive.put(1, whole(1, 1))
    kafka.fail_produce(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    assert "topic shop.T" in archive.resume("--to", kafka.url, expect=3).stderr
    assert (sent_ids(kafka), archive.place()) == ([], (0, False))
    archive.resume("--to", kafka.url)

    archive.put(2, whole(2, 2))
    kafka.slow(300)
    with archive.running("--to", kafka.url) as process:
        wait_for(lambda: process.poll() is not None or archive.place() == (2, True), "the position to be saved")
        process.kill()
    kafka.slow(0)
    assert sent_ids(kafka) == [1, 2]


def test_tls_with_the_settings_from_a_file(archive, kafka, tmp_path):
    archive.put(1, whole(1, 1))
    settings = tmp_path / "kafka.properties"
    with tls_in_front_of(kafka, tmp_path) as (url, certificate):
        settings.write_text("security.protocol=SSL\n")
        assert "certificate verify failed" in archive.export("--to", url, "--kafka-config", settings, expect=3).stderr
        settings.write_text(f"security.protocol=SSL\nssl.ca.location={certificate}\n")
        archive.export("--to", url, "--kafka-config", settings)

    assert sent_ids(kafka) == [1]


def test_no_thread_of_the_client_outlives_a_failed_export(archive, kafka, tmp_path):
    """One that tries TLS again while the process exits can crash it."""
    archive.put(1, whole(1, 1))
    (settings := tmp_path / "kafka.properties").write_text("security.protocol=SSL\n")
    code = (
        "import atexit, pathlib; from fbreplay.cli.main import main; "
        "atexit.register(lambda: print(*map(pathlib.Path.read_text, pathlib.Path('/proc/self/task').glob('*/comm')))); "
        "main()"
    )
    with tls_in_front_of(kafka, tmp_path) as (url, _):
        words = *archive.words, "--to", url, "--kafka-config", settings
        threads = fbreplay(*words, program=(sys.executable, "-c", code), expect=3).stdout

    assert (bool(threads), "rdk:" in threads) == (True, False)


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("acks=1", 2, "line 3: with this acks, changes could be lost"),
        ("topic.acks=0", 2, "changes could be lost"),
        ("security.protocol=SSL sasl.password=hunter2x", 2, "security.protocol"),
        ("hunter2", 2, "line 3 is not of the form"),
        ("hunter2=", 2, "line 3 has a setting that librdkafka does not know"),
        ("sasl.jaas.config=Module required password='hunter2';", 2, "sasl.username"),
        ("message.max.bytes=1000", 2, "more than message.max.bytes"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\ndebug=security,conf", 3, "Cannot log in"),
        ("security.protocol=SSL\nssl.ca.location=missing.pem", 2, "ssl.ca.location"),
    ],
)
def test_settings_that_cannot_work(archive, kafka, line, code, said):
    archive.put(1, whole(1, 1))
    settings = archive.path.parent / "kafka.properties"
    settings.write_text(f"sasl.username=me\nsasl.password=hunter2\n{line}\n")

    done = archive.export("--to", kafka.url, "--kafka-config", settings, "--json", expect=code)

    assert (said in " ".join(done.stderr.split()), "hunter2" in done.stdout + done.stderr) == (True, False)
