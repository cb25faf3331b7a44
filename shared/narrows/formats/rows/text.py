"""Bytes to blocks of text."""

import codecs
from collections.abc import Iterator
from typing import Protocol

from narrows.formats.rows.options import ReadOptions
from narrows.model.errors import BadInput, TooLarge

BLOCK_BYTES = 1 << 20
MAX_ROW_CHARS = 16 << 20
CUT_CHARACTER = "\ufffd"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def text_blocks(source: Readable, options: ReadOptions) -> Iterator[str]:
    """The text without its byte-order mark, cut anywhere."""
    decoder = codecs.getincrementaldecoder(options.encoding)()
    line, at_start = 1, True
    while True:
        data = source.read(BLOCK_BYTES)
        try:
            # A growing file may end inside a character, which then belongs to a cut line.
            text = decoder.decode(data, final=not data and not options.is_file)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            remedy = options.remedy(
                file="Name its encoding, such as --encoding cp1252 or --encoding utf-16.",
                body="Send UTF-8, or name the charset in Content-Type.",
            )
            raise BadInput(
                f"Line {line} is not {options.encoding} text. {remedy}", line=line
            ) from None
        if not data:
            if decoder.getstate()[0]:
                yield CUT_CHARACTER
            return
        if at_start:
            text, at_start = text.removeprefix("\ufeff"), False
        line += text.count("\n")
        yield text


def line_blocks(source: Readable, options: ReadOptions) -> Iterator[str]:
    """The text in whole lines. A last line without a line end comes as a block of its own."""
    rest = ""
    for block in text_blocks(source, options):
        text = rest + block
        # A final CR may be the first half of a CRLF.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if end:
            yield text[:end]
        rest = text[end:]
        if len(rest) > MAX_ROW_CHARS:
            raise TooLarge(f"A line is longer than the limit of {MAX_ROW_CHARS} characters.")
    if rest:
        yield rest


def count_lines(text: str) -> int:
    """The number of line ends, of any of the three kinds."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def held_back(line: int) -> str:
    return (
        f"Line {line} has no line end and may be half written, so it is left for a later import. "
        "If it is whole, give --last-line keep."
    )
