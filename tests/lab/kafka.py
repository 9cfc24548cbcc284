"""A Kafka broker on 127.0.0.1: librdkafka's mock cluster, which runs in a thread of the test process.

The mock speaks Kafka's protocol over TCP. It creates a topic with four partitions when a producer first asks for it.
It keeps the newest 5 MiB of each partition. A compressed batch counts at its compressed size.
"""

import ctypes
import functools
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int16, c_int32, c_size_t, c_void_p
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition, cimpl

_BROKER_ID = 1
_PRODUCER = 0  # RD_KAFKA_PRODUCER
_PRODUCE_REQUEST = 0  # the API key in Kafka's protocol
_TIMEOUT_SECONDS = 30

# The result type and the argument types of each function.
_SIGNATURES = {
    "rd_kafka_conf_new": (c_void_p, []),
    "rd_kafka_conf_set": (c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    "rd_kafka_new": (c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    "rd_kafka_destroy": (None, [c_void_p]),
    "rd_kafka_err2str": (c_char_p, [c_int]),
    "rd_kafka_mock_cluster_new": (c_void_p, [c_void_p, c_int]),
    "rd_kafka_mock_cluster_destroy": (None, [c_void_p]),
    "rd_kafka_mock_cluster_bootstraps": (c_char_p, [c_void_p]),
    "rd_kafka_mock_broker_set_down": (c_int, [c_void_p, c_int32]),
    "rd_kafka_mock_broker_set_up": (c_int, [c_void_p, c_int32]),
    "rd_kafka_mock_broker_set_rtt": (c_int, [c_void_p, c_int32, c_int]),
    "rd_kafka_mock_broker_set_host_port": (None, [c_void_p, c_int32, c_char_p, c_int]),
    "rd_kafka_mock_topic_create": (c_int, [c_void_p, c_char_p, c_int, c_int]),
    "rd_kafka_mock_topic_set_error": (None, [c_void_p, c_char_p, c_int]),
    "rd_kafka_mock_push_request_errors_array": (None, [c_void_p, c_int16, c_size_t, POINTER(c_int)]),
}


class Message(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None


@functools.cache
def _librdkafka() -> ctypes.CDLL:
    """Open confluent-kafka's extension module. The loader finds the functions in the librdkafka that it links to."""
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library


def _check(error_code: int) -> None:
    if error_code:
        raise RuntimeError(
            f"The mock cluster refused the command: {_librdkafka().rd_kafka_err2str(error_code).decode()}"
        )


class Broker:
    """The cluster's only broker. Error codes are the constants of `confluent_kafka.KafkaError`.

    `topics` and `messages` ask the broker as any client does, so it must be up, and `slow` delays them too.
    """

    def __init__(self, cluster: int) -> None:
        self._cluster = cluster
        self._library = _librdkafka()
        self.address: str = self._library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
        self.url = f"kafka://{self.address}/shop"

    def down(self) -> None:
        """Close every connection and refuse new ones. The broker keeps its port and its messages."""
        _check(self._library.rd_kafka_mock_broker_set_down(self._cluster, _BROKER_ID))

    def up(self) -> None:
        _check(self._library.rd_kafka_mock_broker_set_up(self._cluster, _BROKER_ID))

    def slow(self, ms: int) -> None:
        """Delay every response, until `slow(0)`. The broker still stores a message as soon as it arrives."""
        _check(self._library.rd_kafka_mock_broker_set_rtt(self._cluster, _BROKER_ID, ms))

    def advertise(self, port: int) -> None:
        """Tell clients to reach the broker at this port of 127.0.0.1. It goes on listening at its own."""
        self._library.rd_kafka_mock_broker_set_host_port(self._cluster, _BROKER_ID, b"127.0.0.1", port)

    def create(self, topic: str, partitions: int) -> None:
        _check(self._library.rd_kafka_mock_topic_create(self._cluster, topic.encode(), partitions, 1))

    def fail_produce(self, *error_codes: int) -> None:
        """Answer the next Produce requests with these errors, one for each request. Code 0 lets a request pass."""
        codes = (c_int * len(error_codes))(*error_codes)
        self._library.rd_kafka_mock_push_request_errors_array(self._cluster, _PRODUCE_REQUEST, len(codes), codes)

    def refuse_topic(self, topic: str, error_code: int) -> None:
        """Report this error in the topic's metadata, until a call with code 0. A missing topic is created."""
        self._library.rd_kafka_mock_topic_set_error(self._cluster, topic.encode(), error_code)

    def topics(self) -> set[str]:
        with closing(self._consumer()) as consumer:
            return set(consumer.list_topics(timeout=_TIMEOUT_SECONDS).topics)

    def messages(self, topic: str) -> list[Message]:
        """Return all that the topic holds now, by partition and then by offset. Fail if the mock has dropped any."""
        with closing(self._consumer()) as consumer:
            # A request that named the topic could create it, so this one asks for all topics.
            metadata = consumer.list_topics(timeout=_TIMEOUT_SECONDS).topics.get(topic)
            if metadata is None:
                return []
            if metadata.error:
                raise AssertionError(f"Topic {topic} is refused. Call refuse_topic({topic!r}, 0) before reading it.")
            ends = {partition: _end_offset(consumer, topic, partition) for partition in metadata.partitions}
            return _read(consumer, topic, ends)

    def _consumer(self) -> Consumer:
        return Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": "lab",  # the client demands a name, but it joins no group
                "enable.auto.commit": False,
                "auto.offset.reset": "error",  # messages that are dropped during the reading must not be skipped
                "fetch.wait.max.ms": 1,
                "fetch.queue.backoff.ms": 1,
                "log_level": 0,
            }
        )


def _end_offset(consumer: Consumer, topic: str, partition: int) -> int:
    """Return the offset after the partition's last message. Fail unless its first message is still there."""
    start, end = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=_TIMEOUT_SECONDS)
    if start > 0:
        raise AssertionError(
            f"The mock broker has dropped the first {start} of {end} messages in partition {partition} of {topic}. "
            "It keeps 5 MiB of each partition, so send less, or create the topic with more partitions."
        )
    return end


def _read(consumer: Consumer, topic: str, ends: dict[int, int]) -> list[Message]:
    """Read each partition from its start up to its offset in `ends`."""
    unfinished = {partition for partition, end in ends.items() if end > 0}
    consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    messages = []
    while unfinished:
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {_TIMEOUT_SECONDS} s for the messages of {topic}")
        message = consumer.poll(0.1)
        if message is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        partition = message.partition()
        if message.offset() < ends[partition]:
            messages.append(Message(partition, message.key(), message.value()))
        if message.offset() + 1 >= ends[partition]:
            unfinished.discard(partition)
    return sorted(messages, key=lambda message: message.partition)


@contextmanager
def running_broker() -> Iterator[Broker]:
    """Run an empty broker. The mock needs a client handle to belong to; that client connects to nothing."""
    library = _librdkafka()
    error = ctypes.create_string_buffer(512)
    configuration = library.rd_kafka_conf_new()
    library.rd_kafka_conf_set(configuration, b"log_level", b"3", error, len(error))  # errors only
    with ExitStack() as stack:
        client = library.rd_kafka_new(_PRODUCER, configuration, error, len(error))
        if not client:
            raise RuntimeError(f"librdkafka could not create a client: {error.value.decode()}")
        stack.callback(library.rd_kafka_destroy, client)
        cluster = library.rd_kafka_mock_cluster_new(client, 1)
        if not cluster:
            raise RuntimeError("librdkafka could not create a mock cluster")
        stack.callback(library.rd_kafka_mock_cluster_destroy, cluster)
        yield Broker(cluster)
