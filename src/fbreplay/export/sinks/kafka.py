"""Sends change events to Kafka. The position is saved only after the broker has acknowledged all before it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from fbreplay.errors import FbreplayError, InputError, UnavailableError
from fbreplay.export.addresses import hide
from fbreplay.export.kafka_settings import KafkaSettings
from fbreplay.export.offsets import Offsets
from fbreplay.export.options import ExportOptions, UnexportableError, Warn
from fbreplay.export.sinks.events import EventSink, Names, Runs

_POLL = 0.1
_WARN_AFTER = 5
_WARN_EVERY = 60
_LONGEST_TOPIC = 249
_ANY_PARTITION = -1
_LOGIN_ERRORS = (KafkaError._AUTHENTICATION, KafkaError._SSL)


@contextmanager
def open_kafka(
    settings: KafkaSettings, options: ExportOptions, database: str | None, none_codec: str, warn: Warn
) -> Iterator["KafkaSink"]:
    with closing(_Client(settings, warn)) as client:
        yield KafkaSink(client, options, Names(settings.prefix, database), none_codec)


class KafkaSink(EventSink):
    """A topic for each table. After a kill, the events since the last save are sent again."""

    def __init__(self, client: "_Client", options: ExportOptions, names: Names, none_codec: str) -> None:
        super().__init__(options, names, none_codec)
        self._client = client
        self._next_heartbeat = 0.0

    def send(self, topic: str, key: str | None, value: str | Runs | None) -> None:
        if len(topic) > _LONGEST_TOPIC:
            raise InputError(f"The topic {topic} is too long for Kafka.", "Give its table a shorter name with --rules.")
        self._client.produce(topic, key, value if value is None or isinstance(value, str) else "".join(value))

    def save(self, offsets: Offsets) -> None:
        self._client.flush()
        super().save(offsets)

    def idle(self) -> None:
        if self.options.heartbeat and time.monotonic() >= self._next_heartbeat:
            self.heartbeat()
            self._client.flush()
            self._next_heartbeat = time.monotonic() + self.options.heartbeat


class _Client:
    """A producer whose queue is bounded. Once a message has failed, every later call fails."""

    def __init__(self, settings: KafkaSettings, warn: Warn) -> None:
        self._settings = settings
        self._warn = warn
        self._failure: FbreplayError | None = None
        self._last_error = ""
        self._has_delivered = False
        self._has_sent = False
        log = logging.Logger("librdkafka")
        log.addHandler(_Log(self._log))
        callbacks: dict[str, Any] = {"error_cb": self._on_error, "on_delivery": self._on_delivery, "logger": log}
        try:
            self._producer = Producer(settings.for_the_client | callbacks)
        except (KafkaException, TypeError, ValueError) as error:
            raise self._bad_setting(error) from None

    def close(self) -> None:
        """What is still queued is dropped. The saved position is before it."""
        self._producer.purge(blocking=False)
        del self._producer  # this ends its threads; one that is in a TLS handshake would crash the process as it exits

    def produce(self, topic: str, key: str | None, value: str | None) -> None:
        self._has_sent = True
        if not self._queue(topic, key, value):
            self._wait(lambda: self._queue(topic, key, value))

    def flush(self) -> None:
        self._wait(lambda: not self._producer.flush(_POLL))
        self._has_delivered = self._has_sent

    def _queue(self, topic: str, key: str | None, value: str | None) -> bool:
        """False while the queue is full. Events with no key all go to one partition, which keeps their order."""
        if self._failure:
            raise self._failure
        was_empty = not len(self._producer)
        try:
            self._producer.produce(topic, value, key, _ANY_PARTITION if key else 0)
        except BufferError:
            if was_empty:
                raise _too_large(value, "queue.buffering.max.kbytes") from None
            self._producer.poll(_POLL)
            return False
        except KafkaException as error:
            if error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise _too_large(value, "message.max.bytes") from None
            self._fail(topic, error.args[0])
            return False
        return True

    def _wait(self, is_done: Callable[[], bool]) -> None:
        warn_at = time.monotonic() + _WARN_AFTER
        has_warned = False
        try:
            while not (self._failure or is_done()):
                if time.monotonic() > warn_at:
                    warn_at += _WARN_EVERY
                    has_warned = True
                    reason = f" Its last error: {self._last_error}" if self._last_error else ""
                    self._warn(f"Waiting for Kafka at {self._settings.servers}. No change is lost meanwhile.{reason}")
        except KafkaException as error:
            self._fail(None, error.args[0])
        if self._failure:
            raise self._failure
        if has_warned:
            self._warn("Kafka takes events again.")

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._fail(message.topic(), error)

    def _on_error(self, error: KafkaError) -> None:
        """The client tries again after most errors. A login that has never worked will not begin to."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = self._said(error.str())
        if error.fatal():
            self._fail(None, error)
        elif error.code() in _LOGIN_ERRORS and not self._has_delivered:
            hint = "Check security.protocol and the ssl and sasl settings in the file of --kafka-config."
            self._failure = self._failure or UnavailableError(f"Cannot log in to Kafka: {self._last_error}", hint)

    def _fail(self, topic: str | None, error: KafkaError) -> None:
        what = f"an event for topic {topic}" if topic else "events"
        self._failure = self._failure or UnavailableError(
            f"Kafka did not take {what}: {self._said(error.str())}.",
            "Check that the topic exists or may be created, that this user may write to it, and its max.message.bytes. "
            "Then run the same command again, and that event is sent again.",
        )

    def _log(self, text: str) -> None:
        if "debug" in self._settings.given:
            self._warn(self._said(text))

    def _said(self, text: str) -> str:
        return hide(text, self._settings.secrets)

    def _bad_setting(self, error: Exception) -> InputError:
        cause = error.args[0]
        text = cause.str() if isinstance(cause, KafkaError) else str(cause)
        hint = "Use librdkafka's settings, not Java's. For a login, write sasl.username and sasl.password."
        for name, place in self._settings.places.items():
            if text == f'No such configuration property: "{name}"':
                return InputError(f"{place} has a setting that librdkafka does not know.", hint)
        return InputError(f"The Kafka client cannot use the settings of --kafka-config: {self._said(text)}", hint)


class _Log(logging.Handler):
    """Keeps librdkafka's own log off standard error."""

    def __init__(self, write: Warn) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.getMessage())


def _too_large(value: str | None, setting: str) -> UnexportableError:
    return UnexportableError(
        f"its event has {len(value or ''):,} bytes, which is more than {setting} allows",
        f"Raise {setting} in the file of --kafka-config, and the topic's max.message.bytes. Or drop the large column "
        "with --rules.",
    )
