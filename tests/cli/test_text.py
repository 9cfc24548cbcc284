"""Text stays text, and a password stays secret."""

import re

from cli.running import failure, fbreplay, in_bash, on_terminal
from shop import item, lax_shop, order, orphan, stick, strict_shop

TITLE = "\x1b]0;x\x07"  # sets a terminal's title
ODD = f"'\"[bold][/x]{TITLE}\x9b2J\nЖ表:smile:"
NAME, TEXT = ODD.replace('"', '""'), ODD.replace("'", "''")
PARENT, CHILD, KEY = f'"P{NAME}"', f'"C{NAME}"', f'"K{NAME}"'
ASCII = {"LC_ALL": "C", "LANG": "C", "PYTHONIOENCODING": "ascii"}


def assert_harmless(screen):
    """Colours, and the progress bar's own cursor movements, are the only codes."""
    plain = re.sub(r"\x1b\[([\d;]*m|\?25[hl]|2K|1A)", "", screen)
    assert not re.search(r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f]", plain), repr(plain)
    assert "[bold][/x]" in re.sub(r"\s", "", plain), plain


def test_odd_names_and_values_in_sql_and_on_every_screen(lab):
    lab.create(
        f"CREATE TABLE {PARENT} ({KEY} VARCHAR(60) PRIMARY KEY)",
        f"CREATE TABLE {CHILD} (ID INTEGER PRIMARY KEY, {KEY} VARCHAR(60))",
        replica_only=[f'ALTER TABLE {CHILD} ADD CONSTRAINT "F{NAME}" FOREIGN KEY ({KEY}) REFERENCES {PARENT}'],
    )
    lab.commit(f"INSERT INTO {CHILD} VALUES (1, '{TEXT}')")
    lab.commit(f"INSERT INTO {PARENT} VALUES ('{TEXT}')")
    lab.unpublished(f"INSERT INTO {PARENT} VALUES ('{TEXT}2')")
    lost = lab.commit(f"INSERT INTO {CHILD} VALUES (2, '{TEXT}2')")
    stick(lab, "violation")
    where = {"env": lab.environment}

    found = lab.json("diagnose", expect=1, env=ASCII)
    assert (found["cause"], found["operation"]["table"]) == ("parent_out_of_order", f"C{ODD}")
    assert found["operation"]["row"] == {"ID": 1, f"K{ODD}": ODD}
    assert (found["logged"]["segment"], found["logged"]["offset"]) == (1, 48)
    assert_harmless(lab.fbreplay("diagnose", expect=1, env=ASCII).stdout)
    assert_harmless(lab.fbreplay("diagnose", "--log", lab.log, where=False, expect=1).stdout)
    assert_harmless(lab.fbreplay("apply", "--dry-run", expect=1, env={"LC_ALL": "C", "LANG": "C"}).stdout)
    assert_harmless(on_terminal("diagnose", "--config", lab.config, expect=1, **where))

    repair = ("apply", "--reorder-fk", "--skip", lost, "--config", lab.config)
    screen = on_terminal(*repair, expect=0, answers=[("[y/N]", "y\n")], **where)
    plan, result = screen.split("[y/N]")
    assert_harmless(plan)
    assert_harmless(result)
    assert "Applying" in result and result.rindex("\x1b[?25h") > result.rindex("\x1b[?25l")
    for command in (["decisions"], ["quarantine", "list"]):
        assert_harmless(lab.fbreplay(*command, env=ASCII | {"COLUMNS": "40"}).stdout)
        assert_harmless(on_terminal(*command, "--config", lab.config, expect=0, **where))
    assert lab.rows(f"SELECT * FROM {CHILD}") == [(1, ODD)]
    lab.assert_resumed(equal=False)


def test_printed_commands_survive_bash(lab4):
    lab = lab4
    lab.replica_path = lab.root / "it's [bold] Ж; `touch ran`.fdb"
    lab.replica_dsn = f"127.0.0.1/{lab.port}:{lab.replica_path}"
    lab.source = lab.source.rename(lab.root / "source's [bold] Ж")
    lax_shop(lab)
    link = lab.root / f"{ODD.replace('/', '')} $(touch ran) !! \\"
    link.symlink_to(lab.source)
    where = ("--database", lab.replica_dsn, "--source-dir", link, "--state-dir", lab.root / "state Ж's")

    for id, locale in enumerate(({}, ASCII), 1):
        lab.commit(item(id, id))
        lab.commit(order(id))
        stick(lab)
        screen = lab.fbreplay("diagnose", *where, where=False, expect=1, env=locale).stdout
        line = re.search(r"^ +(fbreplay apply .*)$", screen, re.M)[1]

        assert "\x1b" not in screen
        assert "APPLIED" in in_bash(f"{line} --yes", lab.root, lab.environment | locale).stdout
        lab.assert_resumed()
    assert [path.name for path in lab.root.glob("state*")] == ["state Ж's"]
    assert not (lab.root / "ran").exists()


def test_errors_quote_odd_text_harmlessly(tmp_path):
    for args in (["--source-dir", tmp_path / ODD], [ODD], [f"--{ODD}"]):
        assert_harmless(fbreplay("diagnose", *args, expect=2).stderr)


def test_no_password_is_shown_or_kept(lab4):
    lab, secret = lab4, "masterkey"
    strict_shop(lab)
    number = orphan(lab)
    stick(lab)
    config, file = lab.root / "copy.conf", lab.root / "password"
    config.write_text(f"{lab.config.read_text()}database = /x.fdb\n{{\nsync_replica = SYSDBA:{secret}@127.0.0.1:/y\n}}")
    file.write_text(f"{secret}\r\n")
    bare = {name: value for name, value in lab.environment.items() if name != "ISC_PASSWORD"}
    runs = [
        fbreplay("diagnose", "--json", "-p", secret, "--config", config, env=bare, expect=1),
        fbreplay("diagnose", "--password-file", file, "--config", config, env=bare, expect=1),
        fbreplay("skip", number, "--json", "--config", config, env=lab.environment, expect=4),
        fbreplay("skip", number, "-user", "SYSDBA", "-password", secret, "--json", expect=2),
        fbreplay("diagnose", "-pass", secret, expect=2),
        fbreplay("diagnose", "--json", "-d", f"SYSDBA:{secret}@{lab.replica_dsn}", "--log", lab.log, expect=2),
    ]
    assert all("missing_parent" in done.stdout for done in runs[:2])
    shown = [done.stdout + done.stderr for done in runs]
    shown.append(failure("diagnose", "-p", f"{secret}?", "--config", config, env=bare, expect=3))

    skip, typed = ("skip", number, "--config", config), ("Password for SYSDBA", f"{secret}\n")
    on_terminal(*skip, env=bare, expect=2, answers=[("Password", "\x04")])
    shown.append(on_terminal(*skip, env=bare, expect=4, answers=[typed, ("[y/N]", "\n")]))
    assert lab.json("quarantine", "list")["entries"] == []
    shown.append(on_terminal(*skip, "-p", secret, env=bare, expect=0, answers=[("[y/N]", "yes\n")]))

    kept = [path.read_text("latin-1") for path in lab.state.rglob("*") if path.is_file()]
    assert kept and not [text for text in shown + kept if secret in text]
    lab.assert_resumed(equal=False)
