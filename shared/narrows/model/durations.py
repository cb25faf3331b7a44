"""Lengths of time as people type them."""

import re
from datetime import timedelta

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def typed_duration(text: str) -> timedelta | None:
    """Of a number with a unit, such as 30s or 1.5h. None for anything else."""
    found = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]{1,3})?) ?(ms|s|m|h|d)", text)
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None
