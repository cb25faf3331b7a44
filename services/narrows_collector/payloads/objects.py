"""JSON payloads as flat objects."""

import codecs
import json
import math
import re
from typing import Any

import orjson

from narrows.formats.rows.cells import show
from narrows.model.names import MAX_NAME_BYTES

Flat = dict[str, Any]

_NESTED = frozenset({dict, list})
_MAX_DEPTH = 16
# orjson would round these: an integer past 64 bits, and a time in seconds with its nanoseconds.
_LONG_NUMBER = re.compile(rb"0{20}|-0{19}|0{10}\.0{7}")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


class Written(float):
    """A number that remembers its digits."""

    text: str

    def __new__(cls, text: str) -> "Written":
        number = super().__new__(cls, text)
        if math.isinf(number):
            raise ValueError
        number.text = text
        return number


def objects_in(payload: bytes) -> list[Flat]:
    """Of one object, an array of them, or one on each line. Raises ValueError with the cause."""
    try:
        if b"0" * 10 in (shape := payload.translate(_DIGITS_AS_ZERO)) and _LONG_NUMBER.search(
            shape
        ):
            raise ValueError
        document = orjson.loads(payload)
    except ValueError:
        document = _leniently(payload)
    if type(document) is dict:
        return [document if _NESTED.isdisjoint(map(type, document.values())) else _flat(document)]
    if type(document) is list and all(type(each) is dict for each in document):
        return list(map(_flat, document))
    raise ValueError(
        "The payload is not a JSON object, or an array of them. For bare values, set "
        "`format: value`."
    )


def spelled(value: Any) -> str:
    if type(value) is bool:
        return "true" if value else "false"
    return value.text if type(value) is Written else str(value)


def _leniently(payload: bytes) -> Any:
    """Python's parser keeps every digit, and takes the NaN and Infinity that programs write."""
    decoder, documents = json.JSONDecoder(parse_float=Written), []
    try:
        # Firmware in C often sends its string's terminator too.
        text, at = payload.removeprefix(codecs.BOM_UTF8).decode().rstrip("\0 \t\r\n"), 0
        while at < len(text):
            while text[at : at + 1].isspace():
                at += 1
            document, at = decoder.raw_decode(text, at)
            documents.append(document)
        json.dumps(documents, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("The payload is not UTF-8 text. Send JSON in UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"The payload is not valid JSON: {error.msg.removesuffix(' at')} at line "
            f"{error.lineno}, column {error.colno}. Correct it, or set another format."
        ) from None
    except (RecursionError, ValueError):
        raise ValueError("The payload nests too deep, or has too large a number.") from None
    return documents[0] if len(documents) == 1 else documents


def _flat(members: Flat, prefix: str = "", depth: int = 0) -> Flat:
    flat: Flat = {}
    for key, value in members.items():
        # Too long a name is refused later, and must not first be copied for each member.
        if type(value) is dict and depth < _MAX_DEPTH and len(prefix + key) <= MAX_NAME_BYTES:
            inner = _flat(value, f"{prefix}{key}_", depth + 1)
        else:
            inner = {prefix + key: as_text(value) if type(value) in _NESTED else value}
        if twice := inner.keys() & flat.keys():
            raise ValueError(f"Two values would be the column {show(min(twice))}. Rename one.")
        flat |= inner
    return flat


def as_text(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ValueError("The payload nests too deep. Flatten it.") from None
