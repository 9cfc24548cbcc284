"""What --to refuses. No message may quote a password."""

import sys

import pytest
from cli.running import fbreplay
from export.test_resume import Archive, whole

from lab.forked import run
from lab.ports import reserved_port


@pytest.fixture
def archive(tmp_path):
    archive = Archive(tmp_path)
    archive.put(1, whole(1, 1))
    return archive


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("--to postgresql://me:hunter2@{here}/db", 3, "Cannot connect"),
        ("--to postgres://{here}/db?password=hunter2", 3, "Cannot connect"),
        ("--to postgresql://me:a@hunter2@{here}/db", 2, "%40"),
        ("--to postgresql://me:1/hunter2@{here}/db", 2, "%2F"),
        ("--to postgresql://me:hunter2%zz@{here}/db", 2, "%25"),
        ("--to postgresql://me:hunter2", 2, "not a valid PostgreSQL URL"),
        ("--to kafka://me:hunter2@{here}/shop", 2, "--kafka-config"),
        ("--to kafka://{here}", 2, "PREFIX"),
        ("--to mysql://me:hunter2@{here}/db", 2, "known kind of target"),
        ("postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("'postgresql://me:hunter2@{here}/db'", 2, "with --to"),
        ("jdbc:postgresql://{here}/db?password=hunter2", 2, "with --to"),
        ("--rules --to=postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("-o postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("--table postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("--exclude-table postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("--use-format postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("--reconnected postgresql://me:hunter2@{here}/db", 2, "with --to"),
        ("--source-guid postgresql://me:hunter2@{here}/db", 2, "Invalid value"),
        ("--to postgresql://{here}/db --offsets file", 2, "--offsets cannot be used with PostgreSQL"),
        ("--to kafka://{here}/shop --format sql", 2, "cannot be used with Kafka"),
        ("--to kafka://{here}/shop -o file", 2, "cannot be combined"),
        ("--format sql --snapshot -o file", 2, "--snapshot cannot be used with --format sql"),
        ("--resnapshot T", 2, "cannot be used with a file or a pipe"),
    ],
)
def test_bad_targets(archive, words, code, said):
    with reserved_port() as port:
        done = run([*map(str, archive.words), *words.format(here=f"127.0.0.1:{port}").split(), "--json"], {})

    assert (done.returncode, said in " ".join(done.stderr.split())) == (code, True), done.stderr
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("text", ["host=127.0.0.1 password=hunter2", "password = hunter2 dbname=db"])
def test_a_connection_string_in_place_of_a_path_is_not_quoted(archive, text):
    done = fbreplay(*archive.words, text, expect=2)

    assert ("with --to" in done.stderr, "hunter2" in done.stdout + done.stderr) == (True, False)


@pytest.mark.parametrize(
    ("scheme", "module", "package"),
    [("kafka", "confluent_kafka", "confluent-kafka"), ("postgresql", "psycopg", "psycopg[binary]")],
)
def test_a_missing_extra_gets_its_command(archive, scheme, module, package):
    without = f"import sys; sys.modules['{module}'] = None; from fbreplay.cli.main import main; main()"
    program = sys.executable, "-c", without

    assert fbreplay(*archive.words, program=program, expect=0).stdout
    said = fbreplay(*archive.words, "--to", f"{scheme}://127.0.0.1:1/shop", program=program, expect=3).stderr

    assert f"-m pip install '{package}>=" in said
