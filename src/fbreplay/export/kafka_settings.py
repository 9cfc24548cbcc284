"""The address of a Kafka cluster, and the file of --kafka-config."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from fbreplay.errors import InputError
from fbreplay.settings import read_text

_SERVER = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(?:6[0-5][0-9]{3}|[1-5]?[0-9]{1,4}))?"
_URL = re.compile(rf"\w+://({_SERVER}(?:,{_SERVER})*)/([A-Za-z0-9][A-Za-z0-9._-]{{0,99}})/?", re.ASCII)
_SETTING = re.compile(r"([a-z][a-z0-9._]*)\s*=\s*(.*)")
_SECRET = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config|private\.key")
_FIXED = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "default.topic.config": (),
    "transactional.id": (),
}
"""The only values with which every message is acknowledged by all replicas."""


@dataclass(frozen=True, slots=True)
class KafkaSettings:
    """Where to send events, and how."""

    servers: str
    prefix: str
    given: dict[str, str] = field(repr=False)
    """The user's settings for librdkafka."""
    places: dict[str, str]
    """The file and the line of each. An error names those, since a line could be a stray part of a password."""

    @property
    def secrets(self) -> list[str]:
        """A value can hold a second setting, if a line break is missing."""
        return [value for name, value in self.given.items() if _SECRET.search(f"{name}={value}")]

    @property
    def for_the_client(self) -> dict[str, str | bool]:
        usual = {
            "client.id": "fbreplay",
            "compression.type": "lz4",  # each event repeats its schema
            "enable.idempotence": "true",
            "message.timeout.ms": "0",  # wait for the broker for ever
            "partitioner": "murmur2_random",  # as Java's producer, and so Debezium
            "queue.buffering.max.kbytes": str(max(32 << 20, 2 * self._largest_message) >> 10),
        }
        settings = usual | {"acks": "all"} | self.given
        if settings["enable.idempotence"].lower() not in ("true", "t", "1"):
            settings["max.in.flight.requests.per.connection"] = "1"  # a retry must not overtake a later message
            settings.pop("max.in.flight", None)
        settings.pop("metadata.broker.list", None)
        return {**settings, "bootstrap.servers": self.servers, "delivery.report.only.error": True}

    @property
    def _largest_message(self) -> int:
        text = self.given.get("message.max.bytes", "")
        return int(text) if text.isdecimal() and len(text) < 12 else 0


def read_kafka_settings(url: str, path: Path | None) -> KafkaSettings:
    found = _URL.fullmatch(url)
    if found is None:
        raise InputError(
            "--to is not a valid Kafka URL.",
            "Write kafka://HOST:PORT/PREFIX. The prefix of the topics can have letters, digits, dots, hyphens and "
            "underscores. A user and a password belong in the file of --kafka-config.",
        )
    given = {}
    places = {}
    text = read_text(path, "--kafka-config", "a file of settings for librdkafka") if path else ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith(("#", "!")):
            continue
        place = f"{path}, line {number}"
        setting = _SETTING.fullmatch(line)
        if setting is None:
            hint = "Write one setting on each line, in lower case, such as security.protocol=SASL_SSL."
            raise InputError(f"{place} is not of the form name=value.", hint)
        name, value = setting.groups()
        if value.lower() not in _FIXED.get(name.removeprefix("topic."), [value.lower()]):
            raise InputError(f"{place}: with this {name}, changes could be lost unnoticed.", "Remove that line.")
        given[name] = value
        places[name] = place
    return KafkaSettings(found[1], found[2], given, places)
