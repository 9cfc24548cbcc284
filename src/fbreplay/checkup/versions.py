"""Releases of Firebird with known faults in replication. The numbers are those of Firebird's own issue tracker."""

from collections.abc import Iterator
from typing import NamedTuple

from fbreplay.checkup.report import Risk, RiskKind

Version = tuple[int, ...]


class Fault(NamedTuple):
    """One fault, with the first release of each major version that is free of it."""

    report: int
    on_primary: bool
    effect: str
    mended_in: tuple[Version, ...]


_FAULTS = (
    Fault(8324, False, "going on from a fresh copy is unreliable", ((4, 0, 6), (5, 0, 2))),
    Fault(8040, False, "an insert that violates a unique key can end in bugcheck 183", ((4, 0, 5), (5, 0, 1))),
    Fault(8058, False, "replicated grants get the wrong grantor", ((4, 0, 5), (5, 0, 1))),
    Fault(8857, False, "a GRANT by a user with the RDB$ADMIN role stops the server", ((4, 0, 7), (5, 0, 4))),
    Fault(6849, False, "a conflicting insert can leave duplicate rows", ((4, 0, 1),)),
    Fault(8350, True, "rows can be missing on the replica", ((4, 0, 6), (5, 0, 2))),
    Fault(8755, True, "two segments can get the same number", ((4, 0, 7), (5, 0, 4))),
    Fault(8541, True, "a rollback is journalled late, and stops the replica with a deadlock", ((4, 0, 7), (5, 0, 4))),
    Fault(7969, True, "text blobs can be garbled if the connection has another character set", ((4, 0, 5), (5, 0, 1))),
    Fault(8858, True, "a transaction that changes no row does not journal its sequences", ((5, 0, 4),)),
    Fault(7387, True, "journalling is unreliable in Classic on Linux", ((4, 0, 3),)),
    Fault(6907, True, "DDL that has failed can be journalled", ((4, 0, 1),)),
    Fault(6848, True, "sequence values may not be journalled", ((4, 0, 1),)),
)


def risks(version: Version, *, on_primary: bool) -> Iterator[Risk]:
    faults = [
        (fault, mended)
        for fault in _FAULTS
        for mended in fault.mended_in
        if fault.on_primary == on_primary and mended[0] == version[0] and version < mended
    ]
    if faults:
        side = "primary" if on_primary else "replica"
        effects = "; ".join(f"{fault.effect} (Firebird issue {fault.report})" for fault, _ in faults)
        text = f"The {side} runs Firebird {_name(version)}, which has known faults: {effects}."
        fix = f"Upgrade the {side}'s server to {_name(max(mended for _, mended in faults))} or later."
        yield Risk(RiskKind.SERVER_VERSION, None, text, fix)


def _name(version: Version) -> str:
    return ".".join(map(str, version))
