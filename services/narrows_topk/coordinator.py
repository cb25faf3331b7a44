"""Carries a top-k's requests to the lists and their replies back, through the datastore."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import httpx
import pyarrow as pa

from narrows.algorithms.topk.messages import Ranking, Replies
from narrows.algorithms.topk.run import Run
from narrows.formats.parts import join_parts, split_parts
from narrows.formats.topk import decode_replies, encode_requests
from narrows.formats.wire import Allowance
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.limits import past_link_limit, unreachable
from narrows.model.link import ROUND
from narrows.model.topk import (
    LINK_BYTES_HEADER,
    LISTS_PATH,
    HeldList,
    ListsAsk,
    Opened,
    Progress,
    RoundAnswer,
    RoundAsk,
)
from narrows.runtime.payer import paying
from narrows.runtime.peers import Peers

T = TypeVar("T")

MAX_RUNNING = 64

# Shares of the remaining time for one round. A partial answer needs more rounds after a silence.
_ROUND_SHARE, _PARTIAL_ROUND_SHARE = 0.9, 0.5
# The caller's own limit on time ends a call first, and says so.
_GRACE_S = 5


@dataclass(frozen=True)
class Outcome:
    ranking: Ranking
    progress: Progress


class Coordinator:
    def __init__(self, peers: Peers, memory_bytes: int) -> None:
        self.running = 0
        self._peers, self._memory_bytes = peers, memory_bytes

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if self.running >= MAX_RUNNING:
            raise Unavailable(f"{MAX_RUNNING} top-ks are running. Try again shortly.", busy=True)
        self.running += 1
        try:
            yield
        finally:
            self.running -= 1

    async def open(self, ask: ListsAsk) -> bytes:
        """The first round. Its outcome is for `finish`."""
        body = ask.model_dump_json().encode()
        return (await self._call(LISTS_PATH, body, ask.limits.timeout_s)).content

    async def finish(self, first_round: bytes) -> Outcome:
        """Raises Unavailable with `missing_sites`, unless a partial answer is allowed."""
        opened, run = await _computed(lambda: _start(first_round, self._memory_bytes))
        lists, progress = {one.site: one for one in opened.lists}, opened.progress
        deadline = asyncio.get_running_loop().time() + opened.limits.timeout_s
        while run.ranking is None:
            await self._round(run, opened, lists, deadline)
        progress.rounds, progress.items = run.rounds, progress.items + run.items
        return Outcome(run.ranking, progress)

    async def _round(
        self, run: Run, opened: Opened, lists: Mapping[str, HeldList], deadline: float
    ) -> None:
        limits, progress, sites = opened.limits, opened.progress, list(run.requests)
        left_s = max(0.001, deadline - asyncio.get_running_loop().time())
        ask = RoundAsk(
            stream=opened.stream,
            lists=[(site, lists[site].token) for site in sites],
            timeout_s=left_s * (_PARTIAL_ROUND_SHARE if limits.allow_partial else _ROUND_SHARE),
            max_bytes=max(0, limits.max_link_bytes - progress.drawn_bytes),
        )
        requests = await _computed(lambda: list(map(encode_requests, run.requests.values())))
        body = b"".join(join_parts([ask.model_dump_json().encode(), *requests]))
        response = await self._call(ROUND.path, body, left_s)
        header, *contents = await asyncio.to_thread(split_parts, response.content)
        answer = RoundAnswer.model_validate_json(header)
        progress.links.update(json.loads(response.headers[LINK_BYTES_HEADER]))
        if answer.needs is not None:
            raise past_link_limit(progress.drawn_bytes + answer.needs, limits.max_link_bytes)
        progress.drawn_bytes += sum(map(len, contents))

        given = {site: content for site, content in zip(sites, contents, strict=True) if content}
        lost = {s: t for site in sites if site not in given for s, t in lists[site].covers.items()}
        if lost and not limits.allow_partial:
            reasons = (
                f" {one.site!r} was lost between rounds. {one.reason}" for one in answer.lost
            )
            raise unreachable(list(lost), next(reasons, ""))
        progress.missing |= lost
        await _computed(lambda: run.take(_decoded(given, self._memory_bytes)))

    async def _call(self, path: str, body: bytes, within_s: float) -> httpx.Response:
        return await self._peers.request(
            "datastore",
            path,
            method="POST",
            content=body,
            params=paying(),
            within_s=within_s + _GRACE_S,
        )


def _start(first_round: bytes, memory_bytes: int) -> tuple[Opened, Run]:
    header, known, *contents = split_parts(first_round)
    opened = Opened.model_validate_json(header)
    given = {one.site: content for one, content in zip(opened.lists, contents, strict=True)}
    if len(given) < len(contents):
        raise ValueError("a site has answered twice")
    firsts = {site: replies[0] for site, replies in _decoded(given, memory_bytes).items()}
    return opened, Run(opened.opening, pa.ipc.open_stream(known).read_all(), firsts)


def _decoded(contents: Mapping[str, bytes], memory_bytes: int) -> Replies:
    allowance = Allowance.of_setting("query_memory_bytes", memory_bytes)
    return {site: decode_replies(content, allowance) for site, content in contents.items()}


async def _computed(work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except (ValueError, LookupError, TypeError, pa.ArrowException) as error:
        raise NarrowsError(f"A site's replies to a top-k do not fit: {error!r}") from error
