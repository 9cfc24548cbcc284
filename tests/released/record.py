"""Makes a release's fixtures. `scripts/record-release` runs it in a copy of that release, with that release's lab."""

import lzma
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from faults.harness import AFTER_COMMIT, BEFORE_COMMIT, Scene
from released import surface

import fbreplay
from shop import flushed, order, strict_shop, tally


@pytest.fixture
def out():
    assert Path(fbreplay.__file__).is_relative_to(Path.cwd()), "the release's own code must write its fixtures"
    path = Path(os.environ["FBREPLAY_RECORD_TO"])
    path.mkdir(exist_ok=True)
    return path


def test_the_surface(lab4, out):
    lists = {"library": surface.library(), "options": surface.options(), "json": surface.json_members(lab4)}
    for name, lines in lists.items():
        (out / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))


@pytest.mark.parametrize(
    ("name", "point"), [("killed-before-commit", BEFORE_COMMIT), ("killed-after-commit", AFTER_COMMIT)]
)
def test_an_interrupted_run(lab4, out, name, point):
    """One skip is finished, and a second one is killed."""
    with closing(Scene(lab4)) as scene:
        lab4.fbreplay(*scene.stick())
        scene.kill(scene.stick(), point)
    lab4.stop()
    shutil.copytree(lab4.source, out / name / "source")
    shutil.copytree(lab4.state, out / name / "state")
    for database in (lab4.primary_path, lab4.replica_path):
        (out / name / f"{database.name}.xz").write_bytes(lzma.compress(database.read_bytes()))


def test_an_export_that_has_stopped_half_way(lab4, out):
    """Its offsets file has DDL and an open transaction. `all.jsonl` is the release's export of every segment."""
    lab, folder = strict_shop(lab4), lab4.root / "export"
    lab.commit(order(1, 11, "'a blob'"))
    lab.commit("ALTER TABLE ORDERS ADD PRICE NUMERIC(18, 2)")
    with lab.primary() as writer:
        flushed(writer, tally(1))
        lab.commit("UPDATE ORDERS SET PRICE = 12.5")
        lab.cut()
        shutil.copytree(lab.archive, folder / "first")
        writer.commit()
    lab.commit("DELETE FROM ORDERS")
    lab.cut()
    shutil.copytree(lab.archive, folder / "all")

    lab.fbreplay("formats", "-d", lab.primary_dsn, "-o", folder / "formats.json", where=False)
    export = "export", "--formats", folder / "formats.json"
    lab.fbreplay(*export, folder / "all", "-o", folder / "all.jsonl", where=False)
    lab.fbreplay(
        *export, folder / "first", "-o", folder / "events.jsonl", "--offsets", folder / "offsets.json", where=False
    )
    shutil.rmtree(folder / "first")
    (folder / "offsets.json.lock").unlink()
    shutil.copytree(folder, out / "export")
