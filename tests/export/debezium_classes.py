"""Reading exported records with Kafka Connect's and Debezium's own classes, through Consume.java.

Each record gives one report, a dict with all of these members:

    key                       the key's struct as a dict, or None
    row                       the value after ExtractNewRecordState, or None for a tombstone or a dropped record
    passed                    whether that transform left a value unchanged, as it does with all but envelopes
    is_delete, is_tombstone,
    is_debezium,
    is_schema_change          what Debezium's sink connectors take the record for
    is_heartbeat              whether Debezium's transforms take it for a heartbeat
    source_members_lacking    Debezium's common source fields that the `source` schema lacks, or has with another type
    error                     the exception, if one was thrown. The members that were not reached are then None.

Decimals, floats, dates and times are strings, as Java prints them. Bytes are in lower-case hexadecimal.
"""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

Record = tuple[str, bytes | None, bytes | None]

_SOURCE = Path(__file__).with_name("Consume.java")
_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


def compile_consumer(folder: Path) -> Callable[[Iterable[Record]], list[dict]]:
    """Compile Consume.java into `folder`. Return a function that starts one Java process for each list of records."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fbreplay-debezium")
    if not (home / "ready").exists():
        raise RuntimeError(f"Debezium's jars are not in {home}. Run scripts/unpack-debezium.")
    javac = shutil.which("javac")
    if javac is None:
        raise RuntimeError(
            "javac is not on the PATH. Run scripts/setup --dev, or install a JDK of version 17 or later."
        )
    class_path = os.pathsep.join([str(folder), str(home / "jars" / "*")])
    _run([javac, *(f"-J{flag}" for flag in _QUICK_START), "-proc:none", "-cp", class_path, "-d", folder, _SOURCE])
    java = Path(javac).resolve().with_name("java")  # the java on the PATH may be older than the compiler
    return functools.partial(_consume, [java, *_QUICK_START, "-cp", class_path, "Consume"])


def _consume(command: list, records: Iterable[Record]) -> list[dict]:
    request = [{"topic": topic, "key": _hex(key), "value": _hex(value)} for topic, key, value in records]
    return json.loads(_run(command, json.dumps(request).encode()))


def _hex(data: bytes | None) -> str | None:
    return None if data is None else data.hex()


def _run(command: list, request: bytes = b"") -> bytes:
    result = subprocess.run(command, input=request, capture_output=True, timeout=180)
    if result.returncode != 0:
        raise RuntimeError(
            f"{command[0]} ended with status {result.returncode}:\n{result.stderr.decode(errors='replace')}"
        )
    return result.stdout
