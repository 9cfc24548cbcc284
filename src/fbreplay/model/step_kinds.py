"""The kinds of step that `repair` can take, by the names that `--allow` and the policy of `watch` give them."""

import difflib
from enum import StrEnum, auto

from fbreplay.errors import InputError
from fbreplay.model.causes import Cause, facts_of


class StepKind(StrEnum):
    """Each value is the member's name in lower case."""

    REPLAY = auto()
    REORDER_FK = auto()
    FETCH_PARENTS = auto()
    MATCH_ALL_COLUMNS = auto()
    DELETE_OWN_ROWS = auto()
    SUPPLY_SEGMENTS = auto()
    LEAVE_OUT_DDL = auto()
    COPY_DEFINITION = auto()
    DROP_OWN_KEY = auto()
    GRANT_AS_SYSDBA = auto()
    FINISH_RUN = auto()
    MOVE_STRAY_FILES = auto()
    BRING_ONLINE = auto()
    MAKE_WRITABLE = auto()
    MAKE_REPLICA = auto()
    DELETE_IN_THE_WAY = auto()
    OVERWRITE = auto()
    SKIP_OP = auto()
    EXCLUDE_TABLE = auto()
    EXCLUDE_SEQUENCE = auto()
    QUARANTINE = auto()
    SKIP = auto()
    RESYNC = auto()

    @classmethod
    def named(cls, name: str, where: str) -> "StepKind":
        """`where` is the option or the key that has the name. Hyphens and capitals are taken too."""
        spelled = name.strip().lower().replace("-", "_").lstrip("_")
        names = [kind.value for kind in cls]
        if spelled in names:
            return cls(spelled)
        near = difflib.get_close_matches(spelled, names, 1, 0.75)
        hint = f"Write {near[0]}." if near else f"The kinds of step are: {', '.join(names)}."
        raise InputError(f"{where} cannot take {name}.", hint)


LOSSY = frozenset(
    [
        StepKind.DELETE_IN_THE_WAY,
        StepKind.OVERWRITE,
        StepKind.SKIP_OP,
        StepKind.EXCLUDE_TABLE,
        StepKind.EXCLUDE_SEQUENCE,
        StepKind.QUARANTINE,
        StepKind.SKIP,
        StepKind.RESYNC,
    ]
)
"""These leave changes out, or replace the replica's rows. Each of the others loses nothing, if that is proved."""

ONLY_BY_NAME = frozenset(
    [StepKind.BRING_ONLINE, StepKind.MAKE_WRITABLE, StepKind.MAKE_REPLICA, StepKind.MOVE_STRAY_FILES]
)
"""These reverse what somebody may have done on purpose. `watch` takes them only if its policy names them."""

_IN_THE_DATA = tuple(cause for cause in Cause if facts_of(cause).is_in_the_data)
CAUSES_OF: dict[StepKind, tuple[Cause, ...]] = {
    StepKind.REPLAY: (
        Cause.NOT_APPLIED,
        Cause.CONTROL_FILE,
        Cause.TRANSIENT_ROW,
        Cause.JOURNAL_ORDER,
        Cause.MISSING_START,
        Cause.BLOB_ERROR,
        Cause.NO_KEY,
    ),
    StepKind.QUARANTINE: _IN_THE_DATA,
    StepKind.SKIP: (*_IN_THE_DATA, Cause.DDL_FAILED, Cause.MISSING_SEQUENCE, Cause.DEPENDS, Cause.UNKNOWN),
    StepKind.REORDER_FK: (Cause.PARENT_OUT_OF_ORDER,),
    StepKind.FETCH_PARENTS: (Cause.MISSING_PARENT,),
    StepKind.MATCH_ALL_COLUMNS: (Cause.NO_KEY,),
    StepKind.DELETE_OWN_ROWS: (Cause.DUPLICATE_KEY, Cause.DDL_FAILED),
    StepKind.SUPPLY_SEGMENTS: (Cause.MISSING_SEGMENT, Cause.DAMAGED_SEGMENT, Cause.MISSING_START),
    StepKind.LEAVE_OUT_DDL: (Cause.DDL_FAILED,),
    StepKind.COPY_DEFINITION: (Cause.MISSING_TABLE, Cause.MISSING_SEQUENCE, Cause.FORMAT_MISMATCH),
    StepKind.DROP_OWN_KEY: (Cause.DUPLICATE_KEY, Cause.MISSING_PARENT, Cause.PARENT_OUT_OF_ORDER),
    StepKind.GRANT_AS_SYSDBA: (Cause.DDL_FAILED,),
    StepKind.FINISH_RUN: (Cause.CONTROL_FILE,),
    StepKind.MOVE_STRAY_FILES: (Cause.FOREIGN_SEGMENT,),
    StepKind.BRING_ONLINE: (Cause.DATABASE_UNAVAILABLE,),
    StepKind.MAKE_WRITABLE: (Cause.DATABASE_UNAVAILABLE,),
    StepKind.MAKE_REPLICA: (Cause.NOT_A_REPLICA,),
    StepKind.DELETE_IN_THE_WAY: (Cause.DUPLICATE_KEY,),
    StepKind.OVERWRITE: (Cause.DUPLICATE_KEY,),
    StepKind.SKIP_OP: (Cause.DUPLICATE_KEY, Cause.DDL_FAILED),
    StepKind.EXCLUDE_TABLE: (Cause.MISSING_TABLE,),
    StepKind.EXCLUDE_SEQUENCE: (Cause.MISSING_SEQUENCE,),
    StepKind.RESYNC: (
        Cause.MISSING_SEGMENT,
        Cause.DAMAGED_SEGMENT,
        Cause.MISSING_START,
        Cause.CONTROL_FILE,
        Cause.FAST_FORWARD,
    ),
}
"""The causes for which a kind is ever taken."""

NEED_THE_PRIMARY = frozenset(
    [StepKind.FETCH_PARENTS, StepKind.DELETE_OWN_ROWS, StepKind.COPY_DEFINITION, StepKind.DROP_OWN_KEY, StepKind.RESYNC]
)
