"""Writing replication.conf."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Section:
    """One database's section. A setting of None is left out. With `source`, the server applies from there."""

    database: Path
    settings: dict[str, object] = field(default_factory=dict)
    source: Path | None = None

    def text(self, applying: bool = True) -> str:
        settings = dict(self.settings)
        if self.source and applying:
            settings |= {"journal_source_directory": self.source, "apply_idle_timeout": 1, "apply_error_timeout": 1}
        if not settings:
            return ""
        lines = "".join(f"    {key} = {value}\n" for key, value in settings.items() if value is not None)
        return f"database = {self.database}\n{{\n{lines}}}\n"


def journal_settings(journal: Path, archive: Path) -> dict[str, object]:
    return {
        "journal_directory": journal,
        "journal_archive_directory": archive,
        "journal_archive_timeout": 1,
        "journal_segment_count": 10_000,
    }
