"""Dates, times and time zones."""

import datetime as dt
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_EPOCH = dt.datetime(1858, 11, 17)
_TICKS_A_DAY = 24 * 60 * 60 * 10_000
_FIRST_DAY = (dt.datetime.min - _EPOCH).days
_LAST_DAY = (dt.datetime.max - _EPOCH).days
_DAYS_TICKS = struct.Struct("<iI").unpack
_ZERO_OFFSET = 24 * 60 - 1
_DAY_OF_A_ZONED_TIME = (dt.datetime(2020, 1, 1) - _EPOCH).days
"""The engine applies a region's rules to a TIME as of this day."""


def timestamp(days: int, ticks: int) -> dt.datetime:
    if not 0 <= ticks < _TICKS_A_DAY:
        raise ValueError(f"{ticks} is not a time of day")
    return _EPOCH + dt.timedelta(days, 0, ticks * 100)


def date(days: int) -> dt.date:
    return timestamp(days, 0).date()


def time(ticks: int) -> dt.time:
    return timestamp(0, ticks).time()


def iso(value: dt.datetime | dt.time) -> str:
    """ISO 8601 with Firebird's four decimals."""
    return value.isoformat(timespec="microseconds")[:-2]


@lru_cache(maxsize=1 << 15)
def iso_date(days: int) -> str:
    return str(date(days))


@cache
def _iso_second(second: int) -> str:
    return time(second * 10_000).isoformat()


def iso_timestamp(raw: bytes, separator: str = "T") -> str:
    """As `iso` gives it, straight from the stored bytes."""
    days, ticks = _DAYS_TICKS(raw)
    return f"{iso_date(days)}{separator}{_iso_second(ticks // 10_000)}.{ticks % 10_000:04}"


@dataclass(frozen=True, slots=True)
class Zoned:
    """A TIME or TIMESTAMP WITH TIME ZONE. As in SQL, two are equal when their UTC values are."""

    days: int | None
    ticks: int
    zone: str = field(compare=False)
    """An offset such as +02:00, or a region."""

    @property
    def utc(self) -> dt.datetime:
        return timestamp(_DAY_OF_A_ZONED_TIME if self.days is None else self.days, self.ticks)

    def local(self) -> tuple[dt.datetime, dt.timedelta]:
        """The wall clock and its offset; UTC where this machine does not know the region."""
        offset = self._offset()
        days = _DAY_OF_A_ZONED_TIME if self.days is None else self.days
        shift, ticks = divmod(self.ticks + int(offset.total_seconds()) * 10_000, _TICKS_A_DAY)
        return timestamp(days + shift, ticks), offset

    def _offset(self) -> dt.timedelta:
        if self.zone[0] in "+-":
            return dt.timedelta(hours=int(self.zone[:3]), minutes=int(self.zone[0] + self.zone[4:]))
        # In UTC, the calendar's first and last hours can lie outside it; a day nearby has the same rules.
        days = _DAY_OF_A_ZONED_TIME if self.days is None else min(max(self.days, _FIRST_DAY + 1), _LAST_DAY - 1)
        try:
            moment = timestamp(days, self.ticks).replace(tzinfo=dt.UTC)
            return moment.astimezone(ZoneInfo(self.zone)).utcoffset() or dt.timedelta()
        except (ZoneInfoNotFoundError, ValueError, OverflowError, OSError):
            return dt.timedelta()

    def iso(self) -> str:
        """A region is written as its offset."""
        clock, offset = self.local()
        return iso(clock.time() if self.days is None else clock) + dt.time(tzinfo=dt.timezone(offset)).isoformat()[8:]

    def __str__(self) -> str:
        return self.iso() if self.zone[0] in "+-" else f"{self.iso()} {self.zone}"


def zoned(regions: Mapping[int, str], days: int | None, ticks: int, zone: int) -> Zoned:
    if zone <= 2 * _ZERO_OFFSET:
        hours, minutes = divmod(abs(zone - _ZERO_OFFSET), 60)
        name = f"{'-' if zone < _ZERO_OFFSET else '+'}{hours:02}:{minutes:02}"
    else:
        name = regions.get(zone) or f"zone {zone}"
    if days is not None and -_TICKS_A_DAY < ticks < 0:  # how the engine stores a UTC value before the year 1
        days = days - 1
        ticks = ticks + _TICKS_A_DAY
    value = Zoned(days, ticks, name)
    time(ticks), value.local()  # out of range fails here, not when it is shown
    return value
