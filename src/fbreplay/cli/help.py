"""The groups in which --help lists a command's options."""

from collections import defaultdict
from enum import StrEnum
from typing import Any

from typer.core import TyperCommand


class Group(StrEnum):
    """The headings, in the order in which they are shown."""

    GENERAL = "Options"
    LOSSLESS = "Remedies that leave nothing out"
    LOSSY = "Remedies after which the replica may differ from the primary"
    LIMITS = "How far and how fast"
    FILTERS = "Filters"
    CONTENT = "What is written"
    TARGETS = "Kafka and PostgreSQL"
    DECODING = "Decoding rows"
    FOLLOWING = "Following and resuming"
    PRIMARY = "The primary and its archive"
    REPLICA = "Finding the replica (by default from replication.conf)"
    LOGIN = "Logging in"


class GroupedCommand(TyperCommand):
    """A command whose help has a heading for each group. Typer does that only with rich's boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = defaultdict(list)
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or Group.GENERAL
            if parameter.param_type_name == "argument":
                heading = "Arguments"
            if record := parameter.get_help_record(ctx):
                records[heading].append(record)
        for heading in ("Arguments", *Group):
            if records[heading]:
                with formatter.section(heading):
                    formatter.write_dl(records[heading])
