"""The values that the flags of `narrows loadgen` take."""

import re
from datetime import UTC, datetime
from pathlib import Path

import httpx

from narrows.model.errors import BadInput
from narrows.model.names import check_name

_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_MAX_SPAN_S = 3650 * _UNITS_S["d"]
_PORTS = range(1, 2**16)
# Rows are numbered from 1970, so the longest history must begin after that.
_YEARS = range(1980, 2201)


def span_s(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12})([smhd]?)", text)
    if not match or (seconds := int(match[1]) * _UNITS_S[match[2]]) > _MAX_SPAN_S:
        raise ValueError(f"{text!r} is not a span such as 90s, 15m, 2h or 1d, of up to 3650d.")
    return seconds


def instant_s(text: str) -> int:
    """Whole seconds since the epoch. A time without a zone is UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2025-01-01T08:00:00Z.") from None
    if moment.year not in _YEARS:
        raise ValueError(f"The year must be from {_YEARS[0]} to {_YEARS[-1]}.")
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def base_url(text: str) -> str:
    url = text if "://" in text else f"http://{text}"
    refusal = ValueError(f"{text!r} is not a base URL such as https://plant-a.example.com.")
    try:
        parts = httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):
        raise refusal from None
    if parts.userinfo:
        raise ValueError("A URL is printed in the summary, so give its secret with --token.")
    if parts.scheme not in ("http", "https") or not parts.raw_host or re.search(r"[?#\s]", url):
        raise refusal
    if parts.port is not None and parts.port not in _PORTS:
        raise refusal
    return url.rstrip("/")


def stream_name(text: str) -> str:
    try:
        return check_name("stream", text)
    except BadInput as error:
        raise ValueError(error.detail) from error


def secret(text: str) -> str:
    """The token itself, or with `@FILE` what that file holds."""
    if text.startswith("@"):
        path = Path(text[1:])
        try:
            text = path.read_text(errors="replace").strip()
        except OSError as error:
            raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
        if not text:
            raise ValueError(f"{path} is empty.")
    if not text.isprintable() or text != text.strip():
        raise ValueError("A token is one line of printable text, with no space at either end.")
    return text
