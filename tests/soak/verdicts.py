"""One seed of the hunt for false verdicts: whenever a verdict is green, the next commit on the primary must arrive."""

import os
import shutil

from lab import files, wait_for
from soak.hunt import Hunt
from soak.judge import BrokenPromiseError

_GREEN = ("healthy", "behind")
_LOOKS = (["diagnose"], ["diagnose", "--no-probe"], ["status"])
_AN_HOUR = 3600


class VerdictHunt(Hunt):
    """The rounds of `Hunt`, with a verdict tested before and after the commands. A fault of the path comes last."""

    _fault: str | None = None
    _is_upstream = False
    """Nothing on the replica's host shows the fault."""

    def _run_commands(self) -> None:
        self._test_a_verdict()
        super()._run_commands()
        self._test_a_verdict()

    def _finish(self) -> None:
        super()._finish()
        self._test_a_verdict()
        if self.counts["seeds in which the server resumed"]:
            fault = self._command_rng.choice(
                [
                    self._delivery_stops,
                    self._publication_is_turned_off,
                    self._share_is_unmounted,
                    self._replica_is_taken_for_an_older_copy,
                    self._control_file_is_cut_short,
                    self._segment_is_lost,
                    self._segment_arrives_twice,
                    self._key_is_put_in_capitals,
                ]
            )
            self._fault = fault.__name__.strip("_").replace("_", " ")
            self.story.append(f"FAULT: {self._fault}")
            self.counts[f"fault of the path: {self._fault}"] += 1
            fault()
            for look in _LOOKS:
                self._test(look)

    def _test_a_verdict(self) -> None:
        self._test(self._command_rng.choice(_LOOKS))

    def _test(self, look: list[str]) -> None:
        options = self._options()
        evidence = options.maybe(options.primary) + options.maybe(options.archive)
        words = [*look, *evidence, *(["--stalled-after", "0"] if self._fault else [])]
        found = self._verdict(words)
        if found["state"] not in _GREEN:
            self.counts["verdicts: not green"] += 1
            if not (found["remedies"] or found["next_step"] or found["notes"] or found["ahead"] or found["origin"]):
                raise BrokenPromiseError("A verdict that is not green gives no way out", [found["explanation"]])
            return
        if look == ["diagnose"] and self._verdict([*words, "--no-probe"])["state"] not in _GREEN:
            raise BrokenPromiseError("The full diagnosis is greener than --no-probe", [])
        if self._fault is None:
            self._demand_arrival(words, found)
        elif self._is_upstream and "--primary" not in words and "--primary" in " ".join(found["unchecked"]):
            self.counts["verdicts: green, and the fault lay where they said that they had not looked"] += 1
        else:
            raise BrokenPromiseError(f"The verdict is {found['state']}, though no commit can arrive", [self._fault])

    def _verdict(self, words: list[str]) -> dict:
        document = self._judge.ask(words).document
        if "error" in document:
            raise BrokenPromiseError("A look gives an error, and no verdict", [str(document)])
        return document["replicas"][0] if words[0] == "status" else document

    def _demand_arrival(self, words: list[str], found: dict) -> None:
        """An earlier commit may be in the way, if the verdict has named it as untried, and turns once it is tried."""
        had_work = self._judge.now.position < len(self._pair.timeline.commits)
        if self._heartbeat_arrives():
            self.counts["verdicts: green, and the next commit arrived"] += 1
            return
        self._stuck_at = self._judge.now.position
        owned_up = any(part in " ".join(found["unchecked"]) for part in ("backlog", "ndelivered seg", "not archived"))
        if not (had_work and owned_up):
            raise BrokenPromiseError(f"The verdict was {found['state']}, but the next commit did not arrive", [])
        # An error that the server does not log again shows only when the server has had time for a try.
        wait_for(lambda: self._verdict(words)["state"] not in _GREEN, "the verdict to turn", 15)
        self.counts["verdicts: green until the server had tried the earlier commits that they named as unchecked"] += 1

    def _archive_heartbeats(self, number: int) -> list[int]:
        for _ in range(number):
            self._commit_heartbeat()
            self._pair.archive()
        return self._pair.undelivered

    def _delivery_stops(self) -> None:
        self._archive_heartbeats(2)
        self._is_upstream = True

    def _publication_is_turned_off(self) -> None:
        self._lab.commit("ALTER DATABASE DISABLE PUBLICATION")
        self._is_upstream = True

    def _share_is_unmounted(self) -> None:
        self._archive_heartbeats(1)
        self._lab.source.rename(self._lab.root / "share")
        self._lab.source.mkdir()
        os.utime(self._lab.source, (_AN_HOUR, _AN_HOUR))

    def _replica_is_taken_for_an_older_copy(self) -> None:
        files.write_database_sequence(self._lab.control_path, self._lab.control().segment)

    def _control_file_is_cut_short(self) -> None:
        os.truncate(self._lab.control_path, self._command_rng.randint(1, 39))

    def _segment_is_lost(self) -> None:
        self._pair.deliver(withheld=self._command_rng.choice(self._archive_heartbeats(3)[:-1]))

    def _segment_arrives_twice(self) -> None:
        self._archive_heartbeats(2)
        self._pair.deliver()
        segment = self._command_rng.choice(sorted(self._lab.source.glob("*.journal-*"))[-2:])
        shutil.copy(segment, f"{segment}.bak")

    def _key_is_put_in_capitals(self) -> None:
        """No commit arrives after the server's next start."""
        config = self._lab.config
        config.write_text(config.read_text().replace("journal_source_directory", "JOURNAL_SOURCE_DIRECTORY"))
