"""Metrics in Prometheus's text format, for the node exporter's text file collector."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest, write_to_textfile

from fbreplay.diagnosis.report import Diagnosis
from fbreplay.model.states import State
from fbreplay.monitoring.feeds import telling_guids
from fbreplay.state.files import writing
from fbreplay.system import system

_FEED = ("database", "source_dir", "source_guid")


def metrics(feeds: Sequence[Diagnosis] | None) -> CollectorRegistry:
    """None stands for a run that could judge no feed. The collector refuses timestamps, so the time is a metric."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"fbreplay_{name}", meaning, labels, registry=registry)

    gauge("status_success", "1 if fbreplay could list the feeds of the host.").set(feeds is not None)
    gauge("status_timestamp_seconds", "When fbreplay looked.").set_to_current_time()
    ok = gauge("replica_ok", "1 if the feed is healthy or only behind.", *_FEED)
    states = gauge("replica_state", "1 for the state that the feed is in, and 0 for the others.", *_FEED, "state")
    causes = gauge("replica_finding", "1 for the cause of each finding.", *_FEED, "cause")
    segments = gauge(
        "lag_segments", "Segments that wait at a stage. A stage that cannot be seen is absent.", *_FEED, "stage"
    )
    seconds = gauge("lag_seconds", "How long the oldest segment at a stage has waited.", *_FEED, "stage")
    backlog = gauge("backlog_bytes", "The size of the changes that have arrived and are not applied.", *_FEED)
    position = gauge("position_segment", "The segment that the replica has reached.", *_FEED)
    held = gauge("quarantine_held_entries", "Quarantine entries that are held.", *_FEED)
    conflicts = gauge("logged_conflicts", "Conflict warnings at the end of replication.log.", *_FEED)
    for feed, guid in zip(feeds or (), telling_guids(feeds or ()), strict=True):
        labels = [
            text.encode(errors="backslashreplace").decode()
            for text in (feed.database or "", feed.source_dir or "", guid)
        ]
        ok.labels(*labels).set(feed.ok)
        for state in State:
            states.labels(*labels, state).set(state == feed.state)
        for finding in feed.findings:
            causes.labels(*labels, finding.cause or "unknown").set(1)
        for name, stage in feed.lag.stages.items() if feed.lag else ():
            segments.labels(*labels, name).set(stage.segments)
            seconds.labels(*labels, name).set(stage.seconds)
        if feed.backlog:
            backlog.labels(*labels).set(feed.backlog["bytes"])
        if feed.position:
            position.labels(*labels).set(feed.position["segment"])
        if feed.held is not None:
            held.labels(*labels).set(feed.held)
        conflicts.labels(*labels).set(sum(feed.conflicts.values()))
    return registry


def add_events(registry: CollectorRegistry, counts: Mapping[str, int]) -> None:
    """Those of `watch`, by kind."""
    events = Gauge("fbreplay_watch_events", "Events since watch started.", ["event"], registry=registry)
    for kind, number in counts.items():
        events.labels(kind).set(number)


def as_text(registry: CollectorRegistry) -> str:
    return generate_latest(registry).decode()


def write(registry: CollectorRegistry, path: Path) -> None:
    """The collector never sees half of the file. The library's own rename would fail on Windows while it reads."""
    draft = Path(f"{path}.{os.getpid()}")
    with writing(path):
        try:
            write_to_textfile(str(draft), registry)
            system.rename(draft, path)
        finally:
            system.remove(draft)
