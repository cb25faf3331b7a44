"""Payloads that are one bare value: a number, true or false, or text."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from narrows.formats.rows.cells import show
from narrows.model.batch import Batch
from narrows.model.subscriptions import Subscription
from narrows_collector.payloads.messages import (
    Decoded,
    Known,
    Message,
    Rows,
    tag_columns,
    time_columns,
    times_of,
)
from narrows_collector.payloads.readings import Value, value_columns

_WORDS: dict[str, Value] = {"true": (1.0, None), "false": (0.0, None), "null": (None, None)}
_PLAIN = re.compile(r"[-+]?((\d++\.?\d*+|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.ASCII | re.I)
_CODE = re.compile(r"[-+]?(0\d+(e\d+)?|\d{16,})", re.ASCII | re.I)
_NOT_ZERO = re.compile(r"[-+0.]*[1-9]")
_GROUPED = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other} '\u00a0\u202f]\d{{3}})+|\d+)([{mark}]\d+(e[-+]?\d+)?)?",
        re.ASCII | re.I,
    )
    for mark, other in (".,", ",.")
}
_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")


class Values:
    def __init__(self, spec: Subscription) -> None:
        assert spec.stream
        self._stream, self._decimal = spec.stream, spec.decimal

    def decode(self, messages: Sequence[Message], known: Known) -> Decoded:
        decoded, read, values = Decoded(), [], []
        for message in messages:
            try:
                if not message.is_repeat:
                    values.append(self._value(message.payload.decode("utf-8-sig")))
                    read.append(message)
            except UnicodeDecodeError:
                decoded.refuse(message, "The payload is not UTF-8 text. Send a value as text.")
            except ValueError as error:
                decoded.refuse(message, str(error))
        if read:
            tags = tag_columns([{**message.tags, **message.untimed_tags} for message in read])
            columns = time_columns(*times_of(read)) | tags
            table = pa.table(columns | value_columns(*zip(*values, strict=True)))
            batch, places = Batch(self._stream, table, tuple(tags)), [each.topic for each in read]
            decoded.tables.append(Rows(batch, np.arange(len(read)), places))
        return decoded

    def _value(self, given: str) -> Value:
        text = given.strip("\0 \t\r\n")
        if self._decimal == "," and (plain := _with_mark(text, ",")):
            return _number(plain, text)
        if _PLAIN.fullmatch(text):
            return _number(text, text)
        plains = {_with_mark(text, mark) for mark in self._decimal or ".,"} - {""}
        if len(plains) > 1:
            raise ValueError(
                f"{show(text)} may have a decimal comma or a thousands mark. Set `decimal` to "
                "',' or '.'."
            )
        return _number(plains.pop(), text) if plains else _WORDS.get(text.lower(), (None, given))


def _number(plain: str, text: str) -> Value:
    """With its text, where a float would lose what may be an id."""
    number = float(plain)
    is_past_floats = abs(number) in (0, math.inf) and _NOT_ZERO.match(plain)
    return number, text if is_past_floats or _CODE.fullmatch(plain) else None


def _with_mark(text: str, mark: str) -> str:
    """As Python writes a number. Empty if it is none with that decimal mark."""
    if not _GROUPED[mark].fullmatch(text) or _ADDRESS.fullmatch(text):
        return ""
    return re.sub(rf"[^-+0-9eE{mark}]", "", text).replace(",", ".")
