"""Times and lengths of time, as people type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def typed_duration(text: str) -> timedelta | None:
    """Of a number with a unit, such as 30s or 1.5h. None for anything else."""
    found = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]{1,3})?) ?(ms|s|m|h|d)", text)
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None


def any_case(text: str) -> str:
    """Raises ValueError for `6M`, which is as likely to mean months."""
    if re.fullmatch(r"[0-9. ]+M", text := text.strip()):
        raise ValueError(f"{text[:100]!r} is not clear. Write m for minutes, or give days: 180d.")
    return text.lower()


def typed_moment(text: str) -> datetime | timedelta:
    """A time, which is UTC unless it has an offset, or a span before now. Raises ValueError."""
    if (span := typed_duration(any_case(text))) is not None:
        return span
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    raise ValueError(
        f"{text[:100]!r} is not a time. Give one such as 2025-03-01 or 2025-03-01T06:00+01:00, "
        "or a span before now, such as 30d."
    )


def moment_at(text: str, now: datetime) -> datetime:
    """As `typed_moment`, with a span counted back from `now`."""
    if isinstance(moment := typed_moment(text), datetime):
        return moment
    return now - min(moment, now - datetime.min.replace(tzinfo=UTC))
