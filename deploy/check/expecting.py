"""How a check fails."""

import time
from collections.abc import Callable, Collection

import httpx

from deploy.check.endpoint import Endpoint
from deploy.check.readings import QUERIES, Readings
from narrows.model.errors import NarrowsError
from narrows_loadgen.demo.oracle import difference

_PATIENCE_S = 240


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise NarrowsError(f"{what}: {found!r}, not {wanted!r}")


def eventually(what: str, look: Callable[[], object], wanted: object) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return expect(what, look(), wanted)
        except (NarrowsError, httpx.TransportError):
            if time.monotonic() > deadline:
                raise
        time.sleep(1)


def expect_answers(
    asked: Endpoint, readings: Readings, sites: Collection[str], *, allow_partial: bool = False
) -> None:
    """Every query is answered from all the rows of `sites`, and no others."""
    for sql in QUERIES:
        answer = asked.query(sql, allow_partial=allow_partial)
        if fault := difference(readings.answer(sql, sites), answer):
            raise NarrowsError(f"The answer to `{sql}` is wrong: {fault}.")
