"""`watch` beside a primary in use, with faults that keep coming back."""

import random
import time
from collections import Counter

from watch.running import Watch, write_settings

from lab import Lab, sql, wait_for

_SCHEMA = (
    "CREATE TABLE ORDERS (ID INTEGER PRIMARY KEY, NUM INTEGER UNIQUE, NOTE BLOB SUB_TYPE TEXT)",
    "CREATE TABLE ITEM (ID INTEGER PRIMARY KEY, ORDER_ID INTEGER)",
    "CREATE TABLE CUSTOMER (ID INTEGER PRIMARY KEY, NOTE BLOB SUB_TYPE TEXT)",
    "CREATE TABLE VISIT (ID INTEGER PRIMARY KEY, CUSTOMER_ID INTEGER REFERENCES CUSTOMER)",
    "CREATE TABLE TALLY (N INTEGER)",  # these two have no key, so a double apply shows
    "CREATE TABLE COUNTER (N INTEGER)",
    "INSERT INTO COUNTER VALUES (0)",
    "INSERT INTO ORDERS VALUES (0, 0, NULL)",
)
_OWN_ROWS = 2_000
_FOREIGN_KEY = "ALTER TABLE ITEM ADD CONSTRAINT FK_ITEM FOREIGN KEY (ORDER_ID) REFERENCES ORDERS"
_PACE = 0.1
_SECONDS_A_FAULT = 6
_SECONDS_A_RESTART = 240


class Vigil:
    def __init__(self, lab: Lab, seed: int, seconds: float) -> None:
        self._lab = lab
        self._rng = random.Random(seed)
        self._seconds = seconds
        self._own_rows = min(int(seconds / _SECONDS_A_FAULT / 8) + 1, _OWN_ROWS)
        self._serial = 0
        self._kill_at: float | None = None
        self._tries_seen = 0
        self.counts = Counter[str]()
        self.memory: list[float] = []
        """Of the process, once a second."""

    def run(self, *, kills: bool) -> None:
        lab = self._lab
        own = [f"INSERT INTO ORDERS VALUES (-{n}, -{n}, 'own')" for n in range(1, self._own_rows + 1)]
        lab.create(*_SCHEMA, replica_only=[_FOREIGN_KEY, *own])
        with lab.primary() as primary:
            sql.commit_each(primary, "ALTER DATABASE EXCLUDE TABLE CUSTOMER FROM PUBLICATION")
        lab.restart(paused=False)
        write_settings(lab, "[[replica.policy]]\nsteps = ['lossless']\nper_hour = 100000\n[watch]\nwait = 20\n")
        self._watch = Watch(lab, "--yes")
        try:
            self._work(kills)
            self._finish()
        finally:
            self._watch.kill()

    def _work(self, kills: bool) -> None:
        lab = self._lab
        start = time.monotonic()
        turns = 0
        while (now := time.monotonic()) < start + self._seconds:
            self._commit()
            if self._rng.random() < _PACE / _SECONDS_A_FAULT or not turns:
                self._rng.choice([self._child_first, self._lost_parent, self._keyless_update, self._row_in_the_way])()
            if turns % 5 == 0:
                lab.ship_archived()
            if turns % 10 == 0:
                assert self._watch.process.poll() is None, self._watch.errors
                self.memory.append(self._watch.memory())
            if kills:
                self._maybe_kill(now)
            if self._rng.random() < _PACE / _SECONDS_A_RESTART:
                lab.restart(paused=False)
                self.counts["watch: restarts of the server"] += 1
            turns += 1
            wait_for(lambda due=now + _PACE: time.monotonic() >= due, "the next transaction's turn")

    def _next(self) -> int:
        self._serial += 1
        return self._serial

    def _commit(self) -> None:
        n = self._next()
        self._lab.commit(
            f"INSERT INTO ORDERS VALUES ({n}, {n}, 'order {n}')",
            f"INSERT INTO ITEM VALUES ({n}, {n})",
            f"UPDATE ORDERS SET NOTE = 'seen by {n}' WHERE ID = {self._rng.randrange(n)}",
            f"INSERT INTO TALLY VALUES ({n})",
        )
        self.counts["watch: transactions"] += 1

    def _fault(self, *statements: str) -> None:
        self._lab.commit(*statements)
        self.counts["watch: faults"] += 1

    def _child_first(self) -> None:
        n = self._next()
        self._fault(f"INSERT INTO ITEM VALUES ({n}, {n})", f"INSERT INTO ORDERS VALUES ({n}, {n}, NULL)")

    def _lost_parent(self) -> None:
        n = self._next()
        self._fault(f"INSERT INTO CUSTOMER VALUES ({n}, 'customer {n}')", f"INSERT INTO VISIT VALUES ({n}, {n})")

    def _keyless_update(self) -> None:
        self._fault("UPDATE COUNTER SET N = N + 1")

    def _row_in_the_way(self) -> None:
        if not self._own_rows:
            self._keyless_update()
            return
        self._fault(f"UPDATE ORDERS SET NUM = -{self._own_rows} WHERE ID = 0")
        self._own_rows -= 1

    def _maybe_kill(self, now: float) -> None:
        """Most kills follow the start of a repair closely, so that they land in it."""
        tries = len(self._watch.events("repairing"))
        is_new = tries > self._tries_seen
        self._tries_seen = tries
        if self._kill_at is None and self._rng.random() < (0.5 if is_new else 0.002):
            self._kill_at = now + self._rng.uniform(0, 1.2)
        if self._kill_at and now >= self._kill_at:
            self._watch.kill()
            self.counts["watch: kills"] += 1
            self.counts["watch: kills that left the fence up"] += self._lab.control().version != 1
            self._tally()
            self._watch = Watch(self._lab, "--yes")
            self._kill_at = None
            self._tries_seen = 0

    def _tally(self) -> None:
        assert "Traceback" not in self._watch.errors, self._watch.errors
        for event in self._watch.events():
            assert "fbreplay has a fault" not in event["message"], event
            assert all(step["lossless"] for step in event["steps"]), event
            if event["event"] in ("steps", "repaired", "needs_decision", "error"):
                self.counts[f"watch: events {event['event']}"] += 1
            if event["event"] in ("needs_decision", "error"):
                print(event)

    def _finish(self) -> None:
        lab = self._lab
        while self._own_rows:
            self._row_in_the_way()
        lab.commit("INSERT INTO TALLY VALUES (0)")
        lab.ship()
        wait_for(lambda: lab.rows("SELECT 1 FROM TALLY WHERE N = 0"), "the last row", 120)
        wait_for(lambda: lab.control().version == 1, "the hand-back")
        self._watch.stop()
        self._tally()
        lab.assert_resumed()
        lab.validate()
