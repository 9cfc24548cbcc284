"""A real primary and replica on a private Firebird server, for one test."""

from lab.lab import Lab
from lab.sql import run
from lab.waiting import wait_for

__all__ = ["Lab", "run", "wait_for"]
