"""fbreplay beside a second Windows process that treats files as the server does. Both have the replica open."""

import shutil
from contextlib import ExitStack, closing, contextmanager

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, PAUSE, at
from windows.wine import RUNTIME, Program, Windows, WindowsLab, on_z

TURNED_AWAY = "open failed (error: 32)"


class SharedLab(WindowsLab):
    """Its Windows engine runs as Classic, so that two processes can attach."""

    @property
    def library(self) -> str:
        return on_z(self.root / "classic/fbclient.dll")

    @property
    def windows_log(self):
        return self.windows_config.with_name("replication.log")

    @property
    def where(self) -> tuple:
        return (*super().where, "--client-library", self.library)

    @contextmanager
    def windows_server(self):
        shutil.copytree(RUNTIME, self.root / "classic")
        (self.root / "classic/firebird.conf").write_text("ServerMode = Classic\n")
        places = map(on_z, (self.replica_path, self.source, self.windows_log))
        with self.paused(), ExitStack() as programs:
            server = programs.enter_context(closing(Program("server_loop.py", self.library, *places)))
            self.windows = programs.enter_context(closing(Windows()))
            yield server


@pytest.fixture
def lab(open_lab, windows):
    with open_lab("5.0", SharedLab) as lab:
        yield lab


def test_the_server_is_kept_out_and_its_open_failed_hides_no_error(scene):
    lab = scene.lab
    command = scene.stick()
    with lab.windows_server() as server:
        assert "FK_CHILD" in server.ask("end")
        rehearsal = scene.start((*command, "--dry-run"), at("after fbreplay.takeover.channel.Channel.send", PAUSE))
        rehearsal.wait_fired()
        assert TURNED_AWAY in server.ask("end")
        lab.fbreplay(*command, "--wait", 0, expect=3)
        rehearsal.resume().finish()

        assert TURNED_AWAY in lab.windows_log.read_text().split("ERROR")[-1]
        for options in (["--no-probe"], []):
            found = lab.json("diagnose", *options, expect=1)
            assert (found["state"], found["transaction"]) == ("stuck", scene.orphans[0])
            assert "FK_CHILD" in found["logged"]["message"] and len(found["findings"]) == 1
        alone = lab.json("diagnose", "--log", on_z(lab.windows_log), where=False, expect=1)
        assert alone["cause"] == "missing_parent"

        run = scene.start(command, at(BEFORE_COMMIT, PAUSE)).wait_fired()
        assert TURNED_AWAY in server.ask("end")
        assert lab.json("diagnose", "--no-probe", expect=1)["cause"] == "run_in_progress"
        assert "restart" not in " ".join(run.resume().finish()["notes"])
        assert lab.json("diagnose")["state"] == "healthy"

        scene.good()
        lab.ship()
        assert server.ask("end") == "done"
        assert list(lab.source.iterdir()) == [lab.control_path]
    scene.assert_repaired()


def test_a_working_server_is_waited_for_and_can_delete_what_is_being_read(scene):
    lab = scene.lab
    lab.assert_resumed()
    lab.wait_caught_up()
    with lab.windows_server() as server:
        shipped = []
        for _ in range(3):
            scene.good()
            shipped += lab.ship()
        opening = f"""from pathlib import Path
from fbreplay.journal.reader import Journal
from fbreplay.journal.source import SourceDirectory
journal = Journal(SourceDirectory.scan(Path({on_z(lab.source)!r})).segments)
blocks = list(journal.blocks())"""
        content = lab.windows.evaluate("[journal.raw(block).hex() for block in blocks]", opening)

        assert server.ask("inside a segment") == "inside a segment"
        assert "applier" in lab.fbreplay("apply", "--yes", "--wait", 0.5, expect=3).stderr
        assert server.ask("between segments") == "between segments"
        takes_lock = at("after fbreplay.takeover.lock.ControlLock.acquire", ("terminate",))
        assert not (waiting := scene.start(("apply", "--yes", "--wait", 0.5), takes_lock)).finish(3)["error"]["cause"]
        assert not waiting.fired, "The lock would have made the server fail at its next segment"
        assert server.ask("end") == "done"

        assert lab.json("diagnose", "--no-probe")["state"] == "healthy"
        assert lab.windows.evaluate("[journal.raw(block).hex() for block in blocks]") == content
        lab.windows.evaluate("journal.close()")
        assert not any(path.exists() for path in shipped)
        assert not lab.windows_log.exists()
    lab.assert_resumed()


def test_a_server_that_has_met_a_fence_keeps_its_mutex_and_fbreplay_does_not_need_it(scene):
    lab = scene.lab
    command = scene.stick()
    with lab.windows_server() as server:
        scene.start(command, at(AFTER_COMMIT, ("terminate",))).finish(9)
        assert "appears corrupted" in server.ask("end")
        mutex = f"kernel.CreateMutexW(None, False, 'firebird_replctl_{lab.control_path.name}')"
        waited = lab.windows.evaluate(
            f"kernel.WaitForSingleObject({mutex}, 0)", "from ctypes import windll\nkernel = windll.kernel32"
        )
        assert waited == 258, "WAIT_TIMEOUT: a second replica of this primary would wait for ever"

        screen = " ".join(lab.fbreplay(*command).stdout.split())

        assert "may need a restart" in screen and "it needs no restart" not in screen
        scene.good()
        lab.ship()
        assert server.ask("end") == "done"
    scene.assert_repaired()


def test_files_that_another_program_keeps_to_itself(scene):
    lab = scene.lab
    lab.assert_resumed()
    lab.wait_caught_up()
    with lab.windows_server() as server:
        scene.good()
        (segment,) = lab.ship()

        with lab.windows.keeping(segment):
            assert server.ask("end") == "done"
            found = lab.json("diagnose", expect=1)
            assert (found["state"], found["cause"]) == ("waiting", "file_access")
        with lab.windows.keeping(lab.control_path, share=1):
            assert TURNED_AWAY in server.ask("end")
            found = lab.json("diagnose", "--no-probe", expect=1)
            assert (found["state"], found["cause"]) == ("waiting", "file_access")
            assert "backup program" in lab.fbreplay("apply", "--yes", "--wait", 0, expect=3).stderr
        assert lab.json("apply", "--yes")["outcome"] == "applied"
        assert lab.json("diagnose")["state"] == "healthy"
    lab.assert_resumed()
