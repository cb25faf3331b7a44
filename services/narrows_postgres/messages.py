"""The messages of PostgreSQL's protocol 3.0, as bytes."""

import struct
from collections.abc import Iterable, Sequence

from narrows_postgres.errors import Fatal, Refusal, State
from narrows_postgres.values.types import PgType

VERSION = 3 << 16
CANCEL_REQUEST, TLS_REQUEST, GSS_REQUEST = (1234 << 16 | code for code in (5678, 5679, 5680))


class Body:
    """Reads the parts of a client's message, in order."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._at = 0
        self.size = len(content)

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._content) - self._at:
            raise Refusal(State.PROTOCOL_VIOLATION, "A message ends too soon.")
        self._at += size
        return self._content[self._at - size : self._at]

    def int32(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def count(self) -> int:
        return int.from_bytes(self.take(2))

    def counted(self, size: int) -> list[int]:
        """A count, and that many unsigned integers of `size` bytes."""
        return [int.from_bytes(self.take(size)) for _ in range(self.count())]

    def value(self) -> bytes | None:
        return None if (size := self.int32()) == -1 else self.take(size)

    def terminated(self) -> bytes:
        found = self.take(self._content.find(0, self._at) - self._at)
        self._at += 1
        return found

    def text(self) -> str:
        return decoded(self.terminated())


def decoded(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Refusal(State.NOT_UTF8, "The text is not UTF-8. Send it in that encoding.") from None


def _message(kind: bytes, *parts: bytes) -> bytes:
    return b"".join((kind, (4 + sum(map(len, parts))).to_bytes(4), *parts))


def _text(text: str) -> bytes:
    return text.replace("\0", " ").encode(errors="replace") + b"\0"


AUTHENTICATED = _message(b"R", (0).to_bytes(4))
PASSWORD_WANTED = _message(b"R", (3).to_bytes(4))
PARSED, BOUND, CLOSED, NO_DATA, SUSPENDED, EMPTY_QUERY = (
    _message(kind) for kind in (b"1", b"2", b"3", b"n", b"s", b"I")
)


def older_version(unknown_options: Sequence[str]) -> bytes:
    counts = struct.pack("!II", VERSION, len(unknown_options))
    return _message(b"v", counts, *map(_text, unknown_options))


def cancel_key(key: bytes) -> bytes:
    return _message(b"K", key)


def setting(name: str, value: str) -> bytes:
    return _message(b"S", _text(name), _text(value))


def ready(*, in_transaction: bool) -> bytes:
    return _message(b"Z", b"T" if in_transaction else b"I")


def complete(tag: str) -> bytes:
    return _message(b"C", _text(tag))


def parameter_types(oids: Sequence[int]) -> bytes:
    return _message(b"t", struct.pack(f"!H{len(oids)}I", len(oids), *oids))


def columns(names: Sequence[str], types: Sequence[PgType], binary: Iterable[bool]) -> bytes:
    described = (
        _text(name) + struct.pack("!IhIhih", 0, 0, kind.oid, kind.size, -1, is_binary)
        for name, kind, is_binary in zip(names, types, binary, strict=True)
    )
    return _message(b"T", len(names).to_bytes(2), *described)


def error(refusal: Refusal) -> bytes:
    severity = "FATAL" if isinstance(refusal, Fatal) else "ERROR"
    return _report(b"E", severity, C=refusal.state, M=refusal.message, **refusal.fields)


def warning(text: str) -> bytes:
    return _report(b"N", "WARNING", C=State.WARNING, M=text)


def _report(kind: bytes, severity: str, **fields: str) -> bytes:
    fields = {"S": severity, "V": severity, **fields}
    return _message(kind, *(_text(letter + text) for letter, text in fields.items()), b"\0")
