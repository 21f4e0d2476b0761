"""Lengths of time as users give them."""

import re
from datetime import timedelta

from gstore.core.errors import FormatError

_DURATION = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]+)?)\s*(h|hours?|d|days?|w|weeks?)\s*", re.IGNORECASE)
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def duration(given: timedelta | str) -> timedelta:
    """Return a length of time that is given as a timedelta, or as text such as "30d"."""
    if isinstance(given, timedelta) and given >= timedelta():
        return given
    written = _DURATION.fullmatch(given) if isinstance(given, str) else None
    if written is None:
        raise FormatError.of("bad_date", f"{given!r:.60} is not a length of time such as 12h, 30d or 8w")
    number, unit = written.groups()
    return timedelta(**{_UNITS[unit[0].lower()]: min(float(number), timedelta.max.days // 7)})
