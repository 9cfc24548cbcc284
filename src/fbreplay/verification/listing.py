"""Suspects as people read them: by key and value."""

from fbreplay.engine.connection import Database
from fbreplay.verification.digests import blob_digests
from fbreplay.verification.layout import Layout
from fbreplay.verification.report import Difference, Findings
from fbreplay.verification.suspects import Suspect


def images_of(
    layout: Layout, page: list[Suspect], primary: Database, replica: Database
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    """The primary's and the replica's, by identity, where the latest look saw them."""
    return (
        layout.images(primary, ((each.id, each.primary_now.place()) for each in page if each.primary_now.copies)),
        layout.images(replica, ((each.id, each.replica_now.place()) for each in page if each.replica_now.copies)),
    )


def list_rows(
    findings: Findings,
    layout: Layout,
    page: list[Suspect],
    databases: tuple[Database, Database],
    explanation: str | None,
) -> None:
    """Rows that will only be counted are not read."""
    wanted = [suspect.settled() for suspect in page if findings.has_room(layout.name, suspect.kind)]
    theirs, ours = images_of(layout, wanted, *databases)
    for suspect in page:
        findings.add(_difference(layout, suspect, theirs.get(suspect.id), ours.get(suspect.id), explanation))


def _difference(
    layout: Layout, suspect: Suspect, theirs: bytes | None, ours: bytes | None, explanation: str | None
) -> Difference:
    image = theirs or ours
    right = layout.row(theirs) if theirs else None
    wrong = layout.row(ours) if ours else None
    if right and wrong and suspect.keyed:
        digests = zip(blob_digests(suspect.primary.digest), blob_digests(suspect.replica.digest), strict=False)
        names = {field.name for field, (one, other) in zip(layout.blobs, digests, strict=False) if one != other}
        names |= {name for name in right if repr(right[name]) != repr(wrong[name])}
        right, wrong = ({name: value for name, value in row.items() if name in names} for row in (right, wrong))
    key = layout.key_of(image) if image else None
    return Difference(layout.name, suspect.kind, key, right, wrong, abs(suspect.surplus) or 1, explanation)
