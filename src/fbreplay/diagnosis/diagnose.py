"""The diagnosis: as much as the parts at hand allow."""

from pathlib import Path

from fbreplay.diagnosis import logged
from fbreplay.diagnosis.examination import Examination, while_segments_go
from fbreplay.diagnosis.report import AtStop, Diagnosis
from fbreplay.engine.login import Login
from fbreplay.errors import InputError
from fbreplay.replica import Replica
from fbreplay.steps.options import ApplyOptions, Progress
from fbreplay.temporary import temporary_files


@temporary_files()
def diagnose(
    replica: Replica,
    *,
    probe: bool = True,
    primary: Login | None = None,
    archive: Path | None = None,
    wait: float = 10,
    stalled_after: float = 600,
    rewound: bool | None = None,
    progress: Progress | None = None,
    at_stop: AtStop | None = None,
) -> Diagnosis:
    """Say what state the replica is in, why, and how to repair it. Changes no data.

    Without `probe` it takes no lock and sends nothing. `primary` and `archive` give the lag, and open more remedies;
    by default they come from fbreplay.toml. Segments that have waited for `stalled_after` seconds are a finding.
    Ahead of a long backlog, `at_stop` is told the operation at which the server is stuck, as soon as that is certain.
    """
    if not (replica.log or replica.source_dir):
        hint = "Give --config with the server's replication.conf; or --source-dir and --database; or at least --log."
        raise InputError("No replica was found.", hint)
    options = ApplyOptions(primary=primary, archive=archive, wait=wait, rewound=rewound)
    with logged.log_of(replica) as log:
        return while_segments_go(
            lambda: Examination(replica, options, stalled_after).run(
                log, probe=probe, progress=progress, at_stop=at_stop
            )
        )
