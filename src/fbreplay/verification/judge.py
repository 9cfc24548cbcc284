"""Is a row that did not match a difference, or merely on its way? No I/O."""

from fbreplay.verification.digests import blob_digests
from fbreplay.verification.pending import NetEffect
from fbreplay.verification.suspects import RowState, Suspect


def by_rows(suspect: Suspect, *, read_only: bool) -> RowState:
    """What the two looks at each side show, wherever the replica stands. Never a difference."""
    if suspect.replica_now.matches(suspect.primary_now):
        return RowState.EQUAL
    if not suspect.keyed:
        return RowState.OPEN
    if suspect.replica_now.matches(suspect.primary):
        return RowState.EQUAL
    return RowState.ON_ITS_WAY if read_only and _follows(suspect) else RowState.OPEN


def _follows(suspect: Suspect) -> bool:
    """A row too hot to be caught equal. Replication has just written it whole, but for blobs that did not change."""
    before = suspect.replica
    now = suspect.replica_now
    if not now.copies or now.version == before.version or suspect.primary[:3] == suspect.primary_now[:3]:
        return False
    right = [
        blob_digests(observation.digest) for observation in (suspect.primary, suspect.primary_now) if observation.copies
    ]
    return not before.copies or all(
        blob != old or any(blob == blobs[index] for blobs in right)
        for index, (old, blob) in enumerate(zip(blob_digests(before.digest), blob_digests(now.digest), strict=True))
    )


def by_backlog(suspect: Suspect, change: NetEffect | None, content: bytes | None) -> RowState:
    """For when all that the primary had committed at the first look is applied, or else is in `change`.

    `content` is the fingerprint of the primary's row.
    """
    theirs = suspect.primary_now
    ours = suspect.replica_now
    if change is None:
        return RowState.DIFFERENT if suspect.still else RowState.OPEN
    if not change.sure:
        return RowState.OPEN
    if not suspect.keyed:
        return RowState.ON_ITS_WAY if suspect.still and ours.copies + change.copies == theirs.copies else RowState.OPEN
    pairs = enumerate(zip(blob_digests(theirs.digest), blob_digests(ours.digest), strict=False))
    if any(one != other and not change.blobs >> bit & 1 for bit, (one, other) in pairs):
        return RowState.OPEN
    return RowState.ON_ITS_WAY if change.content == content or suspect.primary[:3] != theirs[:3] else RowState.OPEN
