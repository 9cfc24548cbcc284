"""The output and the exit code of a Nagios plug-in, which Icinga, Naemon and others take too."""

import re
from collections.abc import Sequence
from enum import IntEnum

from fbreplay.diagnosis.report import Diagnosis
from fbreplay.model.states import State
from fbreplay.monitoring.feeds import cause_in_words, feed_names, lag_in_words, summary, unchecked


class Level(IntEnum):
    """The exit codes of a plug-in."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


_LEVELS = {
    State.HEALTHY: Level.OK,
    State.BEHIND: Level.OK,
    State.UNKNOWN: Level.UNKNOWN,
    State.WAITING: Level.WARNING,
    State.BLOCKED: Level.WARNING,
    State.DIVERGING: Level.CRITICAL,
    State.STUCK: Level.CRITICAL,
}
_WORST_LAST = (Level.OK, Level.UNKNOWN, Level.WARNING, Level.CRITICAL)


def report(feeds: Sequence[Diagnosis]) -> tuple[Level, list[str]]:
    """The first line has the verdict and the performance data. A line for each feed follows, the worst first."""
    named = sorted(zip(feed_names(feeds), feeds, strict=True), key=lambda pair: -_rank(pair[1]))
    name, worst = named[0]
    level = _LEVELS[worst.state]
    headline = summary(feeds) if worst.ok else f"{summary(feeds)}; {name}: {cause_in_words(worst)}"
    lags = [feed.lag for feed in feeds if feed.lag]
    figures = (
        f"feeds={len(feeds)};;;0",
        f"problems={sum(not feed.ok for feed in feeds)};;;0;{len(feeds)}",
        f"lag_segments={max((lag.segments for lag in lags), default='U')};;;0",
        f"lag_time={max(lag.seconds for lag in lags)}s;;;0" if lags else "lag_time=U;;;0",
    )
    details = [f"{feed.state.upper()} {name}: lag {lag_in_words(feed)}. {feed.explanation}" for name, feed in named]
    details += [f"Not checked: {sentence}" for sentence in unchecked(feeds)]
    return level, [f"{_first_line(level, headline)} | {' '.join(figures)}", *map(_one_line, details)]


def failure(message: str) -> tuple[Level, list[str]]:
    """For bad usage, or a file that keeps all feeds from being judged."""
    return Level.UNKNOWN, [_first_line(Level.UNKNOWN, message)]


def _rank(feed: Diagnosis) -> int:
    return _WORST_LAST.index(_LEVELS[feed.state])


def _first_line(level: Level, text: str) -> str:
    return f"FBREPLAY {level.name} - {_one_line(text)}"


def _one_line(text: str) -> str:
    """A bar would begin the performance data."""
    return re.sub(r"\s+", " ", text).replace("|", "/").strip()
