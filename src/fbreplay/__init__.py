"""Diagnose and repair stuck Firebird 4 and 5 replicas.

The names in `__all__` are the public library; every module path below this package is private. They are imported on
first use, so that the command starts quickly and loads no database client until it needs one.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fbreplay.version import __version__ as __version__

if TYPE_CHECKING:
    from fbreplay.checkup.api import check
    from fbreplay.checkup.report import Checkup, Risk, RiskKind
    from fbreplay.diagnosis.diagnose import diagnose
    from fbreplay.diagnosis.report import Diagnosis, Remedy
    from fbreplay.engine.login import Login
    from fbreplay.errors import FbreplayError, FormatError, InputError, RefusedError, UnavailableError
    from fbreplay.export.api import export_changes
    from fbreplay.export.options import ExportOptions, ExportResult
    from fbreplay.export.typed_changes import Commit, DdlChange, RowChange, Unavailable
    from fbreplay.host import find_replica
    from fbreplay.model.causes import Cause
    from fbreplay.model.decisions import Action, Decision
    from fbreplay.model.results import ApplyResult, Failure, Operation
    from fbreplay.model.states import Outcome, State
    from fbreplay.model.step_kinds import StepKind
    from fbreplay.monitoring.api import status
    from fbreplay.quarantine.entries import read_quarantine
    from fbreplay.quarantine.retry import retry_quarantined
    from fbreplay.repair.api import apply, skip
    from fbreplay.repair.report import PlannedStep, RepairOptions, RepairResult
    from fbreplay.repair.whole import repair_replica
    from fbreplay.replica import Replica, read_decisions
    from fbreplay.resync.api import resync_replica
    from fbreplay.resync.report import Resynchronization, ResyncOptions
    from fbreplay.seed.api import seed_replica
    from fbreplay.seed.report import SeedOptions, SeedResult
    from fbreplay.state.quarantine import QuarantineEntry
    from fbreplay.steps.options import ApplyOptions
    from fbreplay.undo.api import undo_run
    from fbreplay.verification.api import verify
    from fbreplay.verification.report import Difference, Verification, VerifyOptions

__all__ = [
    "Action",
    "ApplyOptions",
    "ApplyResult",
    "Cause",
    "Checkup",
    "Commit",
    "DdlChange",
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
    "Outcome",
    "PlannedStep",
    "QuarantineEntry",
    "RefusedError",
    "Remedy",
    "RepairOptions",
    "RepairResult",
    "Replica",
    "ResyncOptions",
    "Resynchronization",
    "Risk",
    "RiskKind",
    "RowChange",
    "SeedOptions",
    "SeedResult",
    "State",
    "StepKind",
    "Unavailable",
    "UnavailableError",
    "Verification",
    "VerifyOptions",
    "apply",
    "check",
    "diagnose",
    "export_changes",
    "find_replica",
    "read_decisions",
    "read_quarantine",
    "repair_replica",
    "resync_replica",
    "retry_quarantined",
    "seed_replica",
    "skip",
    "status",
    "undo_run",
    "verify",
]

_HOMES = {
    "repair.api": ("apply", "skip"),
    "repair.report": ("PlannedStep", "RepairOptions", "RepairResult"),
    "repair.whole": ("repair_replica",),
    "model.step_kinds": ("StepKind",),
    "steps.options": ("ApplyOptions",),
    "model.results": ("ApplyResult", "Failure", "Operation"),
    "model.causes": ("Cause",),
    "model.decisions": ("Action", "Decision"),
    "model.states": ("Outcome", "State"),
    "diagnosis.diagnose": ("diagnose",),
    "diagnosis.report": ("Diagnosis", "Remedy"),
    "engine.login": ("Login",),
    "errors": ("FbreplayError", "FormatError", "InputError", "RefusedError", "UnavailableError"),
    "quarantine.entries": ("read_quarantine",),
    "quarantine.retry": ("retry_quarantined",),
    "state.quarantine": ("QuarantineEntry",),
    "export.api": ("export_changes",),
    "export.options": ("ExportOptions", "ExportResult"),
    "export.typed_changes": ("Commit", "DdlChange", "RowChange", "Unavailable"),
    "checkup.api": ("check",),
    "checkup.report": ("Checkup", "Risk", "RiskKind"),
    "monitoring.api": ("status",),
    "host": ("find_replica",),
    "replica": ("Replica", "read_decisions"),
    "resync.api": ("resync_replica",),
    "resync.report": ("ResyncOptions", "Resynchronization"),
    "seed.api": ("seed_replica",),
    "seed.report": ("SeedOptions", "SeedResult"),
    "undo.api": ("undo_run",),
    "verification.api": ("verify",),
    "verification.report": ("Difference", "Verification", "VerifyOptions"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fbreplay.{module}"), name)
    raise AttributeError(f"module 'fbreplay' has no attribute {name!r}")
