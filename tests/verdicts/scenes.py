"""Steps that the tests of verdicts share: on a lab, and on files alone."""

import os
import time
import uuid

from fbreplay.journal.control import ControlState
from fbreplay.journal.encoder import frame
from fbreplay.journal.position import FINISHED, Checkpoint, position
from fbreplay.journal.segment import HEADER, format_guid, pack_header
from shop import strict_shop, tally

GUID = uuid.UUID("0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9")
HOUR = 3600


def running(lab, *more, **options):
    """A shop whose server has applied one segment."""
    strict_shop(lab, *more, **options)
    lab.commit(tally(0))
    lab.wait_caught_up()
    return lab


def segments(lab, *numbers):
    for number in numbers:
        lab.commit(tally(number))
        lab.cut()


def everything(lab):
    return "--primary", lab.primary_dsn, "--archive", lab.archive


def verdict(found):
    return found["state"], found["cause"]


def both_ways(lab, *options, expect=1):
    """The verdict, which must be the same with a probe and without one."""
    unprobed = lab.json("diagnose", "--no-probe", *options, expect=expect)
    found = lab.json("diagnose", *options, expect=expect)
    assert verdict(found) == verdict(unprobed)
    assert found["state"] in ("healthy", "behind") or found["next_step"] or found["remedies"]
    return found


def restart_with(lab, old, new):
    lab.stop()
    assert old in lab.config.read_text()
    lab.config.write_text(lab.config.read_text().replace(old, new))
    lab.start()


def entry(text, database, side="replica", at=None):
    lines = [f"Database: {database}"] if database else []
    return "\n\t".join([f"\nhost ({side}) {time.ctime(at)}", *lines, *text.split("\n")]) + "\n"


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


class Site:
    """The files of a replica's host, with no server. Each feed has applied segment 4, an hour ago."""

    def __init__(self, root, *names):
        self.root = root
        self.config = root / "replication.conf"
        self.log = root / "replication.log"
        self.config.write_text("")
        for name in names:
            self.add(name)

    def add(self, name):
        self.source(name).mkdir()
        self.move(name, 4, HOUR)
        with self.config.open("a") as file:
            file.write(f"database = {self.database(name)}\n{{\njournal_source_directory = {self.source(name)}\n}}\n")

    def database(self, name):
        return self.root / f"{name}.fdb"

    def source(self, name):
        return self.root / f"{name}-source"

    def move(self, name, segment, ago=0, guid=GUID):
        control = self.source(name) / format_guid(guid)
        control.write_bytes(ControlState(Checkpoint(position(segment, FINISHED)), 0).pack())
        age(control, ago)

    def deliver(self, folder, segment, ago=0, guid=GUID):
        block = frame(7, bytes([1, 3]), 3)
        path = folder / f"shop.journal-{segment:09}"
        path.write_bytes(pack_header(guid, segment, HEADER.size + len(block)) + block)
        age(path, ago)
        return path

    def write_log(self, name, text, side="replica", ago=60):
        with self.log.open("a") as file:
            file.write(entry(text, name and self.database(name), side, time.time() - ago))
