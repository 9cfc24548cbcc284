"""Waiting for a condition."""

from collections.abc import Callable

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_random


def until(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll, at uneven intervals so as not to fall into step with the server's own loop."""
    polling = Retrying(
        retry=retry_if_result(lambda done: not done),
        stop=stop_after_delay(seconds),
        wait=wait_random(0.01, 0.1),
        retry_error_callback=lambda _: False,
    )
    return polling(condition)
