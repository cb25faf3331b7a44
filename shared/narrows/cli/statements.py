"""SQL text as it is typed: its tokens, and where its statements end. Pure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""
      (?P<comment>--[^\n]*|/\*)
    | (?P<text>[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'
        |(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag))
    | (?P<quoted>"(?:[^"]|"")*+")
    | (?P<open_quoted>".*)
    | (?P<open_text>(?:[eE]?'|\$(?:[^\W\d]\w*)?\$).*)
    | (?P<word>\w[\w$]*)
    | (?P<sign>\S)
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_LEAVING = ("exit", "quit", r"\q")


@dataclass(frozen=True)
class Token:
    kind: str
    """A group of `_TOKEN`. An `open_` one runs to the end, and an open comment is `open_text`."""
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def name(self) -> str:
        """What a word or an identifier in quotes spells."""
        if self.kind not in ("quoted", "open_quoted"):
            return self.text
        return self.text[1 : -1 if self.kind == "quoted" else None].replace('""', '"')


@dataclass(frozen=True)
class Statement:
    sql: str
    line: int
    is_ended: bool
    """A semicolon follows it."""

    @property
    def leaves(self) -> bool:
        return self.sql.lower() in _LEAVING


def tokens(sql: str) -> Iterator[Token]:
    at = 0
    while match := _TOKEN.search(sql, at):
        kind, at = match.lastgroup or "", match.end()
        if match[0] == "/*":
            kind, at = _block_comment(sql, match.start())
        yield Token(kind, match.start(), sql[match.start() : at])


def split(sql: str) -> list[Statement]:
    """Without their semicolons, the comments around them, and those that are empty."""
    found: list[Statement] = []
    words: list[Token] = []
    line, counted = 1, 0
    for token in (*tokens(sql), None):
        if token is None or token.text == ";":
            if words:
                start, end = words[0].start, words[-1].end
                line, counted = line + sql.count("\n", counted, start), start
                found.append(Statement(sql[start:end], line, is_ended=token is not None))
            words = []
        elif token.kind != "comment":
            words.append(token)
    return found


def _block_comment(sql: str, start: int) -> tuple[str, int]:
    """Its kind and its end. Such comments nest."""
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return "comment", edge.end()
    return "open_text", len(sql)
