"""What the three forms of `status` say alike: a feed's name, its lag, and what was not checked."""

from collections import Counter
from collections.abc import Sequence

from fbreplay.diagnosis.report import Diagnosis
from fbreplay.model.states import State
from fbreplay.model.words import count


def feed_names(feeds: Sequence[Diagnosis]) -> list[str]:
    """The database, and as much more as tells its feeds apart."""
    databases = Counter(feed.database for feed in feeds)
    names = []
    for feed, guid in zip(feeds, telling_guids(feeds), strict=True):
        name = feed.database or feed.source_dir or ""
        if feed.database and databases[feed.database] > 1:
            name += f" from {guid or feed.source_dir}"
        names.append(name)
    return names


def telling_guids(feeds: Sequence[Diagnosis]) -> list[str]:
    """Each feed's source GUID if another feed has its database and directory, and else nothing."""
    places = Counter((feed.database, feed.source_dir) for feed in feeds)
    return [(feed.source_guid or "") if places[feed.database, feed.source_dir] > 1 else "" for feed in feeds]


def lag_in_words(feed: Diagnosis) -> str:
    lag = feed.lag
    if lag is None:
        return "?"
    if lag.where is None:
        return "none" if lag.not_archived or lag.not_delivered else "no backlog"
    return f"{count(lag.segments, 'segment')}, {lag.stages[lag.where].waited}"


def cause_in_words(feed: Diagnosis) -> str:
    """For a feed that is only behind, it is where the lag lies."""
    return feed.cause or (feed.lag.where if feed.lag else None) or "-"


def summary(feeds: Sequence[Diagnosis]) -> str:
    states = Counter(feed.state for feed in feeds)
    return ", ".join(f"{states[state]:,} {state}" for state in reversed(State) if states[state])


def unchecked(feeds: Sequence[Diagnosis]) -> list[str]:
    """What the green verdicts leave out, each sentence once."""
    green = [feed for feed in feeds if feed.ok]
    sentences = Counter(sentence for feed in green for sentence in feed.unchecked)
    return [
        sentence if number == len(green) else f"For {count(number, 'feed')}: {sentence}"
        for sentence, number in sentences.items()
    ]
