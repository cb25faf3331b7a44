"""The last lines that each process has logged, for whoever cannot reach its standard error."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable

import orjson
from fastapi import APIRouter
from structlog.typing import EventDict

from narrows.model.errors import NarrowsError
from narrows.model.logs import MAX_ANSWER_BYTES, MAX_LINES, LogFilter, LogLines
from narrows.runtime.peers import Peers

MAX_LINE_CHARS = 2000

_OWN_LINES = "/internal/logs"
_ANSWER_WITHIN_S = 3
_FIRST = ("time", "level", "request_id", "logger", "message")
_LEVELS = logging.getLevelNamesMapping()

_ring: deque[dict[str, str]] = deque(maxlen=MAX_LINES)


def remember(_: object, __: str, event: EventDict) -> EventDict:
    """A structlog processor. Of a long traceback it keeps the end, which has the cause."""
    facts = {"message" if key == "event" else key: value for key, value in event.items()}
    line, room = {}, MAX_LINE_CHARS
    for key in dict.fromkeys([*_FIRST, *facts]):
        if key in facts and key != "site" and room > 0:
            text = str(facts[key])
            text = text[-room:] if key == "exception" else text[:room]
            line[key] = text.encode(errors="backslashreplace").decode()
            room -= len(key) + len(text)
    _ring.append(line)
    return event


def router(services: Iterable[str]) -> APIRouter:
    routes, process = APIRouter(), {"services": ",".join(services)}

    @routes.post(_OWN_LINES, include_in_schema=False)
    async def own(wanted: LogFilter) -> LogLines:
        least = _LEVELS[wanted.level.upper()]
        lines = [
            line | process
            for line in _ring.copy()
            if _LEVELS.get(line["level"].upper(), least) >= least
            and wanted.request_id in (None, line.get("request_id"))
        ]
        return _newest(lines, wanted.lines)

    return routes


async def of_site(peers: Peers, wanted: LogFilter) -> LogLines:
    """Of all its processes that answer."""
    missing: dict[str, str] = {}

    async def ask(service: str) -> LogLines:
        try:
            return await peers.fetch(
                service,
                _OWN_LINES,
                LogLines,
                method="POST",
                json=wanted.model_dump(),
                within_s=_ANSWER_WITHIN_S,
            )
        except NarrowsError as error:
            missing[service] = error.detail
            return LogLines(lines=[])

    answers = await asyncio.gather(*map(ask, peers.one_of_each_process))
    lines = sorted((line for each in answers for line in each.lines), key=lambda line: line["time"])
    merged = _newest(lines, wanted.lines)
    cut = merged.cut or (len(merged.lines) < wanted.lines and any(each.cut for each in answers))
    return LogLines(lines=merged.lines, cut=cut, missing=missing)


def _newest(lines: list[dict[str, str]], most: int) -> LogLines:
    kept, room = deque[dict[str, str]](), MAX_ANSWER_BYTES
    for line in reversed(lines[-most:]):
        if (room := room - len(orjson.dumps(line)) - 1) < 0:
            break
        kept.appendleft(line)
    return LogLines(lines=list(kept), cut=room < 0)
