"""Finding the fault in text that is not JSON rows."""

import json
import math
import re

_TOKEN = re.compile(r"[^ \t\r\n]")


def first_fault(text: str, *, by_line: bool) -> tuple[int, str]:
    """The offset of the fault, and what it is."""
    decoder = json.JSONDecoder(parse_float=finite_float)
    is_array = text.lstrip().startswith("[")
    offset = 0
    for piece in text.split("\n") if by_line else [text]:
        at = 0
        while start := _TOKEN.search(piece, at):
            at = start.start()
            try:
                value, end = decoder.raw_decode(piece, at)
            except json.JSONDecodeError as error:
                return offset + error.pos, error.msg.lower().removesuffix(" at")
            except RecursionError:
                return offset + at, "it is nested too deeply"
            except ValueError as error:
                found = piece.find(str(error), at)
                return offset + max(found, at), "a number is too large"
            if not isinstance(value, dict):
                if is_array and piece[end:].strip():
                    return offset + end, "text follows the array"
                return offset + at, "a row is not an object"
            at = end
        offset += len(piece) + 1
    return 0, "a row is not an object"


def finite_float(number: str) -> float:
    value = float(number)
    if math.isinf(value):
        raise ValueError(number)
    return value
