"""Diagnose and repair stuck Firebird 4 and 5 replicas.

The names in `__all__` are the public library; every module path below this package is private. They are imported on
first use, so that the command starts quickly and loads no database client until it needs one.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fbreplay.applier.api import apply, skip
    from fbreplay.applier.options import ApplyOptions
    from fbreplay.applier.results import ApplyResult, Failure, Operation
    from fbreplay.decisions import Decision
    from fbreplay.diagnosis.diagnose import diagnose
    from fbreplay.diagnosis.report import Diagnosis, Remedy
    from fbreplay.engine.login import Login
    from fbreplay.errors import FbreplayError, FormatError, InputError, RefusedError, UnavailableError
    from fbreplay.export.api import export_changes
    from fbreplay.export.options import ExportOptions, ExportResult
    from fbreplay.redo.keeping import read_quarantine
    from fbreplay.redo.retry import retry_quarantined
    from fbreplay.replica import Replica, find_replica, read_decisions
    from fbreplay.state.quarantine import QuarantineEntry
    from fbreplay.verification.api import verify
    from fbreplay.verification.report import Difference, Verification, VerifyOptions

__version__ = "0.1.0"

__all__ = [
    "ApplyOptions",
    "ApplyResult",
    "Decision",
    "Diagnosis",
    "Difference",
    "ExportOptions",
    "ExportResult",
    "Failure",
    "FbreplayError",
    "FormatError",
    "InputError",
    "Login",
    "Operation",
    "QuarantineEntry",
    "RefusedError",
    "Remedy",
    "Replica",
    "UnavailableError",
    "Verification",
    "VerifyOptions",
    "apply",
    "diagnose",
    "export_changes",
    "find_replica",
    "read_decisions",
    "read_quarantine",
    "retry_quarantined",
    "skip",
    "verify",
]

_HOMES = {
    "applier.api": ("apply", "skip"),
    "applier.options": ("ApplyOptions",),
    "applier.results": ("ApplyResult", "Failure", "Operation"),
    "decisions": ("Decision",),
    "diagnosis.diagnose": ("diagnose",),
    "diagnosis.report": ("Diagnosis", "Remedy"),
    "engine.login": ("Login",),
    "errors": ("FbreplayError", "FormatError", "InputError", "RefusedError", "UnavailableError"),
    "redo.keeping": ("read_quarantine",),
    "redo.retry": ("retry_quarantined",),
    "state.quarantine": ("QuarantineEntry",),
    "export.api": ("export_changes",),
    "export.options": ("ExportOptions", "ExportResult"),
    "replica": ("Replica", "find_replica", "read_decisions"),
    "verification.api": ("verify",),
    "verification.report": ("Difference", "Verification", "VerifyOptions"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fbreplay.{module}"), name)
    raise AttributeError(f"module 'fbreplay' has no attribute {name!r}")
