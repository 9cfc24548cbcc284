"""What a replay is asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fbreplay.errors import InputError

Progress = Callable[[int, int], None]
"""Told the bytes of journal done, and the bytes to do."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ApplyOptions:
    dry_run: bool = False
    skip: Sequence[int] = ()
    """Transactions to leave out whole."""
    only_past_skips: bool = False
    """Stop at the first quiet place after them, as the `skip` command does."""
    reorder_fk: bool = False
    rewound: bool | None = None
    """Whether the server has moved its position back over applied work. Needed only when the rows cannot tell."""
    wait: float = 30
    """Seconds to wait for the server to let go, for a lock to clear, or for a lost connection to come back."""
    batch_size: int = 2_500
    """Source transactions in one commit on the replica."""

    def __post_init__(self) -> None:
        if self.batch_size < 1 or self.wait < 0:
            raise InputError("The batch size must be 1 or more, and the wait 0 or more.", "Correct the option.")
        if self.only_past_skips and not self.skip:
            raise InputError("No transaction to skip was given.", "`fbreplay diagnose` names the failing one.")

    def arguments(self) -> list[str]:
        """The command line for these options, less the program's name and the replica."""
        if self.only_past_skips:
            words = ["skip", *map(str, self.skip)]
        else:
            words = ["apply", *(word for number in self.skip for word in ("--skip", str(number)))]
        words += ["--reorder-fk"] * self.reorder_fk
        if self.rewound is not None:
            words.append("--rewound" if self.rewound else "--not-rewound")
        return words + ["--dry-run"] * self.dry_run

    def steps(self) -> list[str]:
        """These options in words, for the plan."""
        return ["Hold each child back until its parent is in."] * self.reorder_fk
