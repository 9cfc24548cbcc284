"""What receives an export: a PostgreSQL server, a Kafka broker, and Debezium's own classes."""

import tempfile
from pathlib import Path

import pytest
from export.debezium_classes import compile_consumer

from lab.kafka import running_broker
from lab.postgresql import running_server


@pytest.fixture(scope="session")
def postgresql_server():
    """One server for each worker. Its account may differ from ours, and then it cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory(prefix="fbreplay-postgresql-") as folder, running_server(Path(folder)) as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server):
    """An empty database. A test may leave the server stopped."""
    database = postgresql_server.new_database()
    yield database
    postgresql_server.start()
    database.drop()


@pytest.fixture
def kafka():
    """A broker without topics."""
    with running_broker() as broker:
        yield broker


@pytest.fixture(scope="session")
def debezium(tmp_path_factory):
    """A function from a list of (topic, key, value) to a list of reports. `debezium_classes` describes them."""
    return compile_consumer(tmp_path_factory.mktemp("debezium"))
