"""A repair as a value. The plan that is shown, the one that is rehearsed and the one that runs are the same object."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar, get_args

from fbreplay.engine.login import Login
from fbreplay.model.runs import new_run_id
from fbreplay.model.words import count
from fbreplay.planner.forecast import Forecasts
from fbreplay.planner.plan import Exclusions
from fbreplay.steps.archive import SupplySegments
from fbreplay.steps.skip import SkipTransactions
from fbreplay.steps.step import RepairStep, repeated

S = TypeVar("S", bound=RepairStep)
DEFAULT_MAX_ERRORS = 100
DEFAULT_WAIT = 30
DEFAULT_BATCH_SIZE = 2_500


@dataclass(frozen=True)
class OnBacklog:
    """The plan runs over the backlog. It stops at a place where no transaction is open."""

    kind: ClassVar[str] = "backlog"
    until: int | None = None
    """Stop after this segment."""
    only_past_skips: bool = False
    """Stop after the transactions that are skipped."""


@dataclass(frozen=True)
class OnRepair(OnBacklog):
    """The plan is a stage of `repair`, which has chosen its steps."""

    kind: ClassVar[str] = "repair"
    unproved: tuple[tuple[str, str, tuple[str | None, ...]], ...] = ()
    """The kind, the cause and the tables of each step that is not proved to lose nothing."""


@dataclass(frozen=True)
class OnEntries:
    """The plan runs over entries of the quarantine."""

    kind: ClassVar[str] = "entries"
    ids: tuple[int, ...] | None = None
    """None stands for all that are held."""
    archive: str | None = None
    """A folder of segments, which may show what has happened to the entries' rows."""


@dataclass(frozen=True)
class OnDifferences:
    """The plan runs over the rows that differ from the primary's."""

    kind: ClassVar[str] = "differences"
    tables: tuple[str, ...] = ()


@dataclass(frozen=True)
class OnKeptRows:
    """The plan takes back the rows that an earlier run chose to write."""

    kind: ClassVar[str] = "kept_rows"
    run: str
    displace: bool = False
    """Also delete the rows that stand in the way."""
    partial: bool = False
    """Take back what can be taken back, and leave the rest."""


@dataclass(frozen=True)
class OnSnapshot:
    """The plan gives the replica the rows of a snapshot of the primary, and that snapshot's position."""

    kind: ClassVar[str] = "snapshot"
    archive: str | None = None
    excluded_tables: tuple[str, ...] = ()


@dataclass(frozen=True)
class OnCopy:
    """The plan puts a physical copy of the primary in the replica's place."""

    kind: ClassVar[str] = "copy"
    file: str
    archive: str | None = None
    cascade: bool = False


Work = OnBacklog | OnRepair | OnEntries | OnDifferences | OnKeptRows | OnSnapshot | OnCopy


@dataclass(frozen=True)
class PrimaryName:
    """How a command names the primary. A plan is stored and printed, so it never has the password."""

    dsn: str
    username: str

    @classmethod
    def of(cls, login: Login | None) -> Self | None:
        return cls(login.dsn, login.username) if login else None


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """How a plan is run. None of this changes what it does to the rows."""

    dry_run: bool = False
    on_copy: bool = False
    wait: float = DEFAULT_WAIT
    batch_size: int = DEFAULT_BATCH_SIZE
    primary: Login | None = None
    run: str = field(default_factory=new_run_id)
    """The run's ID, unless it finishes an interrupted run, which has one."""
    forecasts: Forecasts = field(default_factory=Forecasts, compare=False, repr=False)

    def arguments(self) -> list[str]:
        """The options that make a run a dry run."""
        if not self.dry_run:
            return []
        return ["--dry-run", "--on-copy"] if self.on_copy else ["--dry-run"]


@dataclass(frozen=True, kw_only=True)
class RepairPlan:
    """The work to do, and the steps to do it with. Add steps through `with_steps`."""

    work: Work = field(default_factory=OnBacklog)
    steps: tuple[RepairStep, ...] = ()
    """At most one of each kind, in their order."""
    primary: PrimaryName | None = None
    max_errors: int = DEFAULT_MAX_ERRORS
    rewound: bool | None = None

    def with_steps(self, steps: Iterable[RepairStep]) -> Self:
        """This plan with more steps. Two of one kind become one."""
        by_kind = {step.kind: step for step in self.steps}
        for step in steps:
            known = by_kind.get(step.kind)
            by_kind[step.kind] = known.combined_with(step) if known else step
        return replace(self, steps=tuple(sorted(by_kind.values(), key=lambda step: (step.order, step.kind))))

    def without(self, kind: type[RepairStep]) -> Self:
        return replace(self, steps=tuple(step for step in self.steps if not isinstance(step, kind)))

    def find(self, kind: type[S]) -> S | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def is_replay(self) -> bool:
        """Only a replay moves the replica's position."""
        return isinstance(self.work, OnBacklog)

    @property
    def lossless(self) -> bool:
        return all(step.lossless for step in self.steps)

    @property
    def needs_proof(self) -> bool:
        return any(step.needs_proof for step in self.steps)

    @property
    def needs_primary(self) -> bool:
        """A replay needs the primary only for a step. Other work uses it whenever it is named."""
        return any(step.needs_primary for step in self.steps) or (self.primary is not None and not self.is_replay)

    @property
    def sets_aside(self) -> bool:
        return any(step.sets_aside for step in self.steps)

    @property
    def lets_children_wait(self) -> bool:
        return any(step.lets_children_wait for step in self.steps)

    @property
    def allows_merging(self) -> bool:
        return all(step.allows_merging for step in self.steps)

    @property
    def exclusions(self) -> Exclusions:
        """All that its steps leave out, as the user has named it."""
        each = [step.exclusions for step in self.steps]
        return Exclusions(
            transactions=dict.fromkeys(number for part in each for number in part.transactions),
            operations={at for part in each for at in part.operations},
            tables=[name for part in each for name in part.tables],
        )

    def sentences(self) -> list[str]:
        found = [sentence for step in self.steps for sentence in step.sentences()]
        if self.sets_aside:
            found.append(f"Stop after quarantining {count(self.max_errors, 'failing transaction')}.")
        if self.needs_primary and self.primary:
            found.append(f"Read the primary at {self.primary.dsn}.")
        return found

    def arguments(self) -> list[str]:
        """The command that runs this plan, less the program's name and the options that find the replica."""
        words, steps = self._command()
        for step in steps:
            words += step.arguments()
        is_repair = isinstance(self.work, OnRepair)
        if (self.needs_primary or is_repair) and self.primary:
            words += ["--primary", self.primary.dsn, "--primary-username", self.primary.username]
        words += self._work_options()
        if self.sets_aside and not is_repair:
            words += ["--max-errors", str(self.max_errors)]
        if self.rewound is not None:
            words.append("--rewound" if self.rewound else "--not-rewound")
        return words

    def _command(self) -> tuple[list[str], tuple[RepairStep, ...]]:
        """The command's first words, and the steps that they do not stand for."""
        match self.work:
            case OnRepair(unproved=unproved):
                allowed = repeated("--allow", dict.fromkeys(kind for kind, _, _ in unproved))
                return ["repair", *allowed], tuple(step for step in self.steps if isinstance(step, SupplySegments))
            case OnBacklog(only_past_skips=True):
                return ["skip", *map(str, self.exclusions.transactions)], self.without(SkipTransactions).steps
            case OnEntries(ids=ids):
                chosen = ["--all"] if ids is None else map(str, ids)
                return ["quarantine", "retry", *chosen], self.steps
            case OnDifferences():
                return ["verify", "--fix"], self.steps
            case OnKeptRows(run=run):
                return ["undo", run], self.steps
            case OnSnapshot(excluded_tables=tables):
                return ["resync", *repeated("--exclude-table", tables)], self.steps
            case OnCopy(file=file, cascade=cascade):
                return ["seed", "--from", file, *(["--cascade"] if cascade else [])], self.steps
        return ["apply"], self.steps

    def _work_options(self) -> list[str]:
        match self.work:
            case OnRepair():
                return []
            case OnBacklog(until=int(segment)):
                return ["--until", str(segment)]
            case OnEntries(archive=str(folder)) | OnSnapshot(archive=str(folder)) | OnCopy(archive=str(folder)):
                return ["--archive", folder]
            case OnDifferences(tables=tables):
                return repeated("--table", tables)
            case OnKeptRows(displace=displace, partial=partial):
                return [option for option, given in (("--displace", displace), ("--partial", partial)) if given]
        return []

    def to_json(self) -> dict[str, Any]:
        return {
            "work": {"kind": self.work.kind, **asdict(self.work)},
            "steps": [{"kind": step.kind, **asdict(step)} for step in self.steps],
            "primary": self.primary and asdict(self.primary),
            "max_errors": self.max_errors,
            "rewound": self.rewound,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any], kinds: Iterable[type[RepairStep]]) -> Self:
        """Raises KeyError or TypeError if the document is no plan with steps of these kinds."""
        plan = cls(
            work=_record(document["work"], get_args(Work)),
            primary=document["primary"] and PrimaryName(**document["primary"]),
            max_errors=document["max_errors"],
            rewound=document["rewound"],
        )
        return plan.with_steps(_record(step, kinds) for step in document["steps"])


def _record(document: Mapping[str, Any], classes: Iterable[Any]) -> Any:
    members = dict(document)
    chosen = {each.kind: each for each in classes}[members.pop("kind")]
    return chosen(**{name: _with_tuples(value) for name, value in members.items()})


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
