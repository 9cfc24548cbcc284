"""Stages the demo's incident.

The engine writes the journal and raises the error. The embedded engine has no apply loop, so `_apply_until_stuck`
stands in for the server's.
"""

import locale
import os
import shutil
import socket
import time
from pathlib import Path

from fbreplay.demo.sites import Site, sites
from fbreplay.engine import client
from fbreplay.engine.connection import Database, make_replica
from fbreplay.engine.failures import EngineError
from fbreplay.engine.login import Login
from fbreplay.engine.monitor import database_facts
from fbreplay.engine.replicator import Replicator
from fbreplay.errors import UnavailableError
from fbreplay.journal.control import ControlState
from fbreplay.journal.position import Checkpoint, describe, segment_of
from fbreplay.journal.reader import Journal
from fbreplay.journal.segment import BEGINS, ENDS
from fbreplay.journal.source import SourceDirectory
from fbreplay.system import system

_SCHEMA = (
    "CREATE TABLE ORDERS (ID INTEGER PRIMARY KEY, CUSTOMER VARCHAR(30), PLACED DATE)",
    "CREATE TABLE ITEM (ID INTEGER PRIMARY KEY, ORDER_ID INTEGER, PRODUCT VARCHAR(30), PRICE NUMERIC(9, 2))",
    "ALTER DATABASE INCLUDE ALL TO PUBLICATION",
    "ALTER DATABASE ENABLE PUBLICATION",
)
_ON_THE_REPLICA_ONLY = "ALTER TABLE ITEM ADD CONSTRAINT FK_ITEM_ORDER FOREIGN KEY (ORDER_ID) REFERENCES ORDERS"
_TRANSACTIONS = (
    ("INSERT INTO ORDERS VALUES (811, 'Corner shop', '2026-03-02')", "INSERT INTO ITEM VALUES (1, 811, 'Tea', 4.20)"),
    ("UPDATE ITEM SET PRICE = 3.90 WHERE ID = 1", "INSERT INTO ITEM VALUES (2, 812, 'Coffee', 12.50)"),
    ("INSERT INTO ORDERS VALUES (812, 'Harbour cafe', '2026-03-02')",),
    ("INSERT INTO ITEM VALUES (3, 813, 'Cocoa', 6.75)", "INSERT INTO ORDERS VALUES (813, 'Bakery', '2026-03-03')"),
)


def stage(folder: Path, root: Path) -> None:
    provider = client.bundled()
    if provider is None:
        raise UnavailableError("The demo needs firebird-embedded, which has wheels for Linux and Windows only.")
    primary = Login(database=str(folder / "primary.fdb"), embedded=True)
    archive = folder / "archive"
    shutil.copytree(provider.root, root, dirs_exist_ok=True)
    for directory in (archive, root / "journal", root / "lock"):
        directory.mkdir()
    settings = {"journal_directory": root / "journal", "journal_archive_directory": archive}
    _write_config(root / "replication.conf", Path(primary.database), settings)
    if not system.is_windows:  # there, all engines on a host share their memory, and so must have one lock folder
        os.environ["FIREBIRD_LOCK"] = str(root / "lock")
    client.load_runtime(root)
    with Database(primary, create=True) as database:
        database.execute(*_SCHEMA)
    for site in sites(folder):
        site.path.mkdir()
        shutil.copy(primary.database, site.database)
    with Database(primary) as database:  # closing it archives the segment
        for statements in _TRANSACTIONS:
            database.execute(*statements)
    for site in sites(folder):
        shutil.copytree(archive, site.source)
        _write_config(site.config, site.database, {"journal_source_directory": site.source})
        replica = Login(database=str(site.database), embedded=True)
        with Database(replica) as database:
            database.execute("ALTER DATABASE DISABLE PUBLICATION", _ON_THE_REPLICA_ONLY)
        make_replica(replica)
        with Database(replica) as database:
            _apply_until_stuck(database, site)


def _write_config(path: Path, database: Path, settings: dict[str, Path]) -> None:
    lines = [f'database = "{database}"', "{", *(f'\t{key} = "{value}"' for key, value in settings.items()), "}\n"]
    path.write_bytes("\n".join(lines).encode(locale.getencoding()))


def _apply_until_stuck(database: Database, site: Site) -> None:
    source = SourceDirectory.scan(site.source)
    replicator = Replicator(database)
    still_open = dict[int, int]()
    with Journal(source.segments) as journal:
        for block in journal.blocks():
            try:
                replicator.process(journal.raw(block))
            except EngineError as error:
                replicator.close()
                state = ControlState(Checkpoint(block.at, still_open), database_facts(database).sequence)
                source.control_path(source.segments[0].guid).write_bytes(state.pack())
                lines = [
                    f"Database: {site.database}",
                    *f"ERROR: {error.message}".split("\n"),
                    f"At {describe(block.at)}",
                ]
                entry = "\n\t".join([f"\n{socket.gethostname()} (replica) {time.ctime()}", *lines]) + "\n"
                site.config.with_name("replication.log").write_bytes(entry.encode(locale.getencoding(), "replace"))
                return
            if block.flags & ENDS:
                still_open.pop(block.transaction, None)
            elif block.flags & BEGINS:
                still_open[block.transaction] = segment_of(block.at)
    raise UnavailableError("The engine applied the whole journal without an error.")
