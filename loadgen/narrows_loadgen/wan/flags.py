"""The values that the flags of `narrows wan` take."""

import math
import re

_BITS_PER_S = {"bit": 1, "kbit": 1e3, "mbit": 1e6, "gbit": 1e9}
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?([\w:%-]{1,63}(?:\.[\w%-]{1,63})*)\]?:([0-9]{1,5})", text, re.ASCII)
    if not match or not 0 < int(match[2]) < 2**16:
        raise ValueError(f"{text!r} is not a HOST:PORT such as 127.0.0.1:8420.")
    return match[1], int(match[2])


def bits_per_s(text: str) -> float:
    if text == "unlimited":
        return math.inf
    if not (rate := _quantity(text, _BITS_PER_S)):
        raise ValueError(f"{text!r} is not a rate such as 64kbit or 1.5mbit, or `unlimited`.")
    return rate


def seconds(text: str) -> float:
    if (span := 0 if text == "0" else _quantity(text, _SECONDS)) is None:
        raise ValueError(f"{text!r} is not a span such as 40ms, 30s, 10m or 1h.")
    return span


def _quantity(text: str, units: dict[str, float]) -> float | None:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([a-z]+)", text.lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
