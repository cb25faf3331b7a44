"""A later round of a top-k: answers for the lists held here, and passes the rest down."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from narrows.algorithms.topk.node import RankedList
from narrows.formats.parts import join_parts, split_parts
from narrows.formats.topk import decode_requests, encode_replies
from narrows.formats.wire import Allowance
from narrows.model.errors import BadInput, NarrowsError, TooCostly, Unavailable
from narrows.model.link import ROUND
from narrows.model.topk import Lost, RoundAnswer, RoundAsk
from narrows.runtime.deadline import time_limit
from narrows.runtime.remote import Remote
from narrows.runtime.settings import Settings
from narrows_datastore import messages
from narrows_datastore.directory import Directory
from narrows_datastore.feeds.journal import Journal
from narrows_datastore.query.allowances import share_out
from narrows_datastore.query.terms import PastAllowance, Tally, Terms
from narrows_datastore.ranking.held import HeldLists

_HEADER_BYTES = 2**20


@dataclass
class _Heard:
    """By the places of the lists in the ask."""

    replies: dict[int, bytes] = field(default_factory=dict)
    lost: list[Lost] = field(default_factory=list)


class Rounds:
    def __init__(
        self,
        settings: Settings,
        lists: HeldLists,
        directory: Directory,
        remote: Remote,
        journal: Journal,
    ) -> None:
        self._settings = settings
        self._lists = lists
        self._directory = directory
        self._remote = remote
        self._journal = journal

    async def answer(self, ask: RoundAsk, requests: Sequence[bytes], tally: Tally) -> list[bytes]:
        """The header, and then each list's replies."""
        if len(requests) != len(ask.lists):
            raise BadInput("A round of a top-k has no request for some of its lists.")
        most = min(ask.max_bytes, self._settings.max_query_link_bytes)
        async with time_limit(ask.timeout_s) as deadline:
            try:
                heard = await self._hear(ask, requests, Terms(True, deadline, most, tally=tally))
                needs = sum(map(len, heard.replies.values()))
            except TooCostly as error:
                if (needs := error.facts.get("needed_bytes", 0)) <= ask.max_bytes:
                    raise
        if needs > ask.max_bytes:
            return [messages.encode(RoundAnswer(needs=needs))]
        replies = (heard.replies.get(place, b"") for place in range(len(requests)))
        return [messages.encode(RoundAnswer(lost=heard.lost)), *replies]

    async def _hear(self, ask: RoundAsk, requests: Sequence[bytes], terms: Terms) -> _Heard:
        here, heard, by_child = self._settings.site, _Heard(), dict[str, list[int]]()
        goes_down = any(site != here for site, _ in ask.lists)
        sites = await self._directory.sites() if goes_down else []
        ways = {site.name: site.via for site in sites if site.connected}
        for place, (site, token) in enumerate(ask.lists):
            if site == here and (ranked := self._lists.get(token)):
                heard.replies[place] = await asyncio.to_thread(
                    _reply, ranked, requests[place], self._settings.query_memory_bytes
                )
            elif site == here:
                heard.lost.append(Lost(site, "It has restarted, or let go of its list."))
            elif site in ways:
                by_child.setdefault(ways[site], []).append(place)
            else:
                heard.lost.append(Lost(site, "Its link is down."))
        asking = partial(self._ask, ask, requests, by_child, terms)
        for below in (await share_out(by_child, terms, asking)).values():
            heard.replies |= below.replies
            heard.lost += below.lost
        return heard

    async def _ask(
        self,
        ask: RoundAsk,
        requests: Sequence[bytes],
        by_child: Mapping[str, list[int]],
        terms: Terms,
        child: str,
        max_bytes: int,
    ) -> _Heard | PastAllowance:
        places = by_child[child]
        lists = [ask.lists[place] for place in places]
        own = RoundAsk(
            stream=ask.stream, lists=lists, timeout_s=terms.child_s(), max_bytes=max_bytes
        )
        body = b"".join(join_parts([messages.encode(own), *(requests[place] for place in places)]))
        try:
            async with self._remote.call(child, ROUND, body, timeout_s=terms.wait_s()) as reply:
                try:
                    content = await reply.read(_HEADER_BYTES + max_bytes)
                finally:
                    terms.tally.links[child] += reply.link_bytes
        except (Unavailable, TooCostly) as error:
            if error.facts.get("limit") == "link":
                raise
            return _Heard(lost=[Lost(site, error.detail) for site, _ in lists])
        header, *replies = split_parts(content) or [b""]
        if (answer := messages.decode(RoundAnswer, header)).needs is not None:
            return PastAllowance(answer.needs)
        if len(replies) != len(places):
            raise NarrowsError(f"Site {child!r} did not answer for each list.")
        terms.tally.drawn_bytes += (size := sum(map(len, replies)))
        if ask.stream in self._directory.below.get(child, {}):
            self._journal.add(child, ask.stream, "result", size)
        return _Heard(dict(zip(places, replies, strict=True)), answer.lost)


def _reply(ranked: RankedList, requests: bytes, memory_bytes: int) -> bytes:
    allowance = Allowance.of_setting("query_memory_bytes", memory_bytes)
    try:
        return encode_replies(ranked.answer(decode_requests(requests, allowance)))
    except (NarrowsError, ValueError, pa.ArrowException) as error:
        raise BadInput(f"A top-k request does not fit its list: {error}") from error
