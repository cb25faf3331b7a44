"""SQL as text: its tokens as DuckDB finds them, and strings that reach it unchanged."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# DuckDB reads these as spaces. After a comment with a quote in it, it does so within strings too.
_SPACES = "\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
_UNQUOTABLE = re.compile(f"[\0{_SPACES}]")
_LETTER = rf"[^\0-@\[-^`{{-\x7f{_SPACES}]"
_WORD = rf"(?:{_LETTER}|[0-9])"
_TAG = rf"\$(?:{_LETTER}{_WORD}*+)?\$"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t-\r{_SPACES}]+|--[^\n\r]*)
    |(?P<comment>/\*)
    |(?P<string>[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'
        |(?P<tag>{_TAG}).*?(?P=tag))
    |(?P<name>"(?:[^"]|"")*+")
    |(?P<unclosed>(?:[eE]?'|"|{_TAG}).*)
    |(?P<word>{_LETTER}(?:{_WORD}|\$)*+)
    |(?P<number>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)
    |(?P<parameter>\$[0-9]{{1,5}}(?!{_WORD}))
    |(?P<placeholder>\?|\${_WORD}++)
    |(?P<sign>::|[<>!]=|<>|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        """A word in lower case, or what is inside plain quotes."""
        if (quote := self.text[0]) in "'\"":
            return self.text[1:-1].replace(quote * 2, quote)
        return self.text.lower() if self.kind == "word" else self.text


def tokens(sql: str) -> Iterator[Token]:
    """Without spaces and comments. A quote or a comment that is `unclosed` runs to the end."""
    at = 0
    while found := _TOKEN.match(sql, at):
        kind, at = str(found.lastgroup), found.end()
        if kind == "comment" and not (at := _after_comment(sql, found.start())):
            yield Token("unclosed", sql[found.start() :], found.start())
            return
        if kind not in ("space", "comment"):
            yield Token(kind, found[0], found.start())


def string_constant(text: str) -> str:
    """It cannot join the SQL on either side of it."""
    if _UNQUOTABLE.search(text):
        return f"(decode(from_hex('{text.encode().hex()}')))"
    return "('" + text.replace("'", "''") + "')"


def _after_comment(sql: str, start: int) -> int:
    """0 if it has no end. Comments nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        if not (depth := depth + (1 if edge[0] == "/*" else -1)):
            return edge.end()
    return 0
