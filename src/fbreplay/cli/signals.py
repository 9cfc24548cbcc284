"""Turns a signal into an exception, at a place that can bear one.

Python raises a handler's exception wherever the program happens to be. In the Firebird driver, that leaves an object
half made, or a handle that is then freed twice. In a finalizer, the exception is printed and dropped, and the program
runs on. In both cases, the exception is raised a moment later instead, as a function returns.
"""

import inspect
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from fbreplay.errors import StopRequested
from fbreplay.system import system


class Signalled(BaseException):
    """A signal has arrived. It unwinds the stack, so that the replicator is closed: the server would keep its locks."""


_STOPS = (Signalled, StopRequested)


def stop_at_signals(stop: Callable[[int], None]) -> None:
    """Call `stop` with the number of each signal that asks for the end. It may raise Signalled or StopRequested."""

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            stop(number)
        except _STOPS as error:
            if not _is_in_driver(frame):
                raise
            _raise_later(error)

    for number in system.stop_signals:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle)
    sys.unraisablehook = _after_failed_finalizer


def _after_failed_finalizer(unraisable: Any) -> None:
    if isinstance(unraisable.exc_value, _STOPS):
        _raise_later(unraisable.exc_value)
    else:
        sys.__unraisablehook__(unraisable)


def _raise_later(error: BaseException) -> None:
    def raise_if_safe(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and _may_fail(frame):
            raise error  # Python then removes this profile function

    error.__traceback__ = None  # it would keep the driver's objects alive
    sys.setprofile(raise_if_safe)


def _may_fail(returning: FrameType) -> bool:
    """Can this function raise as it returns? A generator that yields, or an `__enter__`, would lose its clean-up."""
    code = returning.f_code
    if code.co_flags & inspect.CO_GENERATOR or code.co_name == "__enter__":
        return False
    return returning.f_globals is not globals() and not _is_in_driver(returning.f_back)


def _is_in_driver(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_globals.get("__name__", "").startswith("firebird."):
            return True
        frame = frame.f_back
    return False
