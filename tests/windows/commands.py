"""Runs on Windows. Each line of input is a command of fbreplay, or some Python; each line of output is its result."""

import io
import json
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout

from fbreplay.cli.app import run


def command(words):
    output, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2))
    with redirect_stdout(output), redirect_stderr(errors):
        code = run(words)
    return code, output.buffer.getvalue().decode(), errors.buffer.getvalue().decode()


def python(first, expression):
    exec(first, names)
    return 0, eval(expression, names), ""


names = {}
questions = sys.stdin
sys.stdin = io.StringIO()
for line in questions:
    question = json.loads(line)
    try:
        answer = command(**question) if "words" in question else python(**question)
    except Exception:  # noqa: BLE001 - the test shows it
        answer = -1, "", traceback.format_exc()
    print(json.dumps(answer, default=str), flush=True)
