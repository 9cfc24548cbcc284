"""One seed of the hunt with lost segments: after each loss, `resync` must leave the primary's rows, or say why not."""

import shutil

from soak.commands import Effect
from soak.hunt import Hunt
from soak.judge import BrokenPromiseError
from soak.oracle import Snapshot


class LossHunt(Hunt):
    """Each round of `Hunt` is followed by one whose segments are lost. Its incidents are lost with them."""

    _needs_a_copy = False

    def _round(self) -> None:
        if self._needs_a_copy:
            return
        if self._rng.random() < 0.5:
            super()._round()
        self._lose_segments()
        self._resync()

    def _lose_segments(self) -> None:
        rng = self._rng
        self._work(rng.randint(0, 3))
        self._deliver()
        for _ in range(rng.randint(0, 2)):
            self._incidents.choose()()
        self._work(rng.randint(1, 6))
        self._commit_heartbeat()
        self._pair.archive()
        self._pair.lose_undelivered(from_the_archive=rng.random() < 0.7)
        self.counts["incident: segments lost"] += 1
        if rng.random() < 0.4:
            self._incidents.choose()()
        self._work(rng.randint(0, 4))
        self._commit_heartbeat()
        self._deliver()
        if rng.random() < 0.5:
            self._server_turn()

    def _lose_the_position(self) -> None:
        fault = self._command_rng.choice(["none", "none", "control file cut short", "control file gone", "state gone"])
        self.story.append(f"FAULT: {fault}")
        self.counts[f"fault beside the loss: {fault}"] += 1
        if fault == "control file cut short":
            self._lab.control_path.write_bytes(self._control[:17])
        elif fault == "control file gone":
            self._lab.control_path.unlink()
        elif fault == "state gone":
            shutil.rmtree(self._lab.state, ignore_errors=True)

    def _resync(self) -> None:
        rng = self._command_rng
        options = self._options()
        words = ["resync", *options.primary, *options.maybe(options.archive)]
        if rng.random() < 0.2:
            self._judge.look("dry run of resync", [*words, "--dry-run"])
        before = self._judge.now
        self._control = before.control
        self._lose_the_position()
        done = self._judge.ask([*words, "--yes"], rng.randint(1, 40) if rng.random() < 0.3 else None)
        if done.code < 0:
            self.counts["kills"] += 1
            done = self._judge.ask([*words, "--yes"])
        if "error" in done.document:
            self._judge_refusal(done.document["error"], before)
            return
        self._judge.take_in_incidents()
        self._judge_rows(done.document)

    def _judge_refusal(self, error: dict, before: Snapshot) -> None:
        if "only a new copy will do" not in error["hint"].lower():
            raise BrokenPromiseError("A resync fails with no way out", [str(error)])
        self._needs_a_copy = True
        self.counts["seeds that needed a new copy"] += 1
        reader = self._pair.reader
        has_replayed = any(self._lab.state.glob("control/*"))
        if not has_replayed and reader.contents(reader.fields()) != before.contents:
            raise BrokenPromiseError("A resync has written before it said that only a new copy will do", [])

    def _judge_rows(self, result: dict) -> None:
        now = self._judge.now
        right = self._pair.timeline.latest.rows
        named = {each["table"] for each in result["fix"]["left"] if each["kind"] != "definition"}
        wrong = [row for row in (now.rows - right) + (right - now.rows) if row.table not in named]
        if wrong or now.fenced:
            raise BrokenPromiseError(
                "A resync left wrong rows that it did not name, or the fence", list(map(str, wrong))
            )
        self.story += [f"    left: {each}" for each in result["fix"]["left"]]
        self.counts["judged: resyncs"] += 1
        self.counts["judged: resyncs that ended equal"] += now.rows == right
        self.counts["judged: resyncs that ran DDL"] += bool(result["sql"])
        self._stuck_at = None
        if not self._heartbeat_arrives() or (not named and self._judge.now.rows != self._pair.timeline.latest.rows):
            raise BrokenPromiseError("After a resync, the server does not go on, or applies a change twice", [])

    def _finish(self) -> None:
        """A held entry is older than the resync, so its retry must leave the right rows as they are."""
        options = self._options() if not self._needs_a_copy else None
        if options and options.held:
            words = ["quarantine", "retry", "--all", "--match-all-columns", *options.evidence()]
            self._judge.write("quarantine retry after a resync", words, Effect.FIXES)
