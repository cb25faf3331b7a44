"""The id that follows a user's request through every service and site that works on it."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HEADER = "x-request-id"

_VALID = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_current: ContextVar[str | None] = ContextVar("request_id", default=None)


def current() -> str | None:
    return _current.get()


def new() -> str:
    """Short, since it crosses each link with each query."""
    return random.randbytes(4).hex()


def accepted(offered: bytes) -> str | None:
    return offered.decode() if _VALID.fullmatch(offered) else None


@contextmanager
def working_on(request_id: str | None) -> Iterator[None]:
    before = _current.set(request_id)
    try:
        yield
    finally:
        _current.reset(before)
