"""Hands a first round's outcome to the topk service, which holds the later ones."""

import asyncio
import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from narrows.formats.parts import join_parts, split_parts
from narrows.model.errors import NarrowsError, TooCostly
from narrows.model.limits import Limits
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.model.topk import FINISH_PATH, MAX_HOLD_S, SALTS, HeldList, Opened, Opening, Progress
from narrows.runtime.health import Health
from narrows.runtime.payer import paying
from narrows.runtime.peers import Peers
from narrows.runtime.settings import Settings
from narrows_datastore import messages
from narrows_datastore.jobs import Input, MergeResults
from narrows_datastore.query.terms import FirstReply, Terms
from narrows_datastore.replication.replica import Held
from narrows_datastore.view import View
from narrows_datastore.workers import Workers

log = logging.getLogger(__name__)

MANY_GROUPS = 256
"""Fewer are not worth a second round trip to a query, and are remembered for its next run."""


class CannotFinish(Exception):
    """The query has to get its groups whole after all."""


@dataclass(frozen=True)
class FirstRound:
    known: Input
    """The fragment with the rows here, and the results that came whole."""
    replies: Sequence[FirstReply]
    missing: Collection[str]
    view: View
    sites: Sequence[Site]


class Handover:
    def __init__(self, settings: Settings, workers: Workers, peers: Peers, health: Health) -> None:
        self._settings = settings
        self._workers = workers
        self._peers = peers
        self._health = health
        # One salt for all queries, so that the links compress a repeated one to almost nothing.
        self._salt = secrets.randbelow(SALTS)

    def opening(self, limits: Limits) -> Opening | None:
        """For a query's planner, which sets k. None while there is no topk service."""
        if not self._peers.has("topk") or "topk" in self._health.degraded:
            return None
        hold_s = min(limits.timeout_s, MAX_HOLD_S)
        return Opening(k=1, min_keys=MANY_GROUPS, salt=self._salt, hold_s=hold_s)

    async def message(
        self, first: FirstRound, progress: Progress, terms: Terms, limits: Limits
    ) -> bytes:
        fragment = first.known.fragment
        assert fragment.ranking is not None
        # The asker's own limit is on the answer. This is a site's result, as the lists below are.
        known = await self._workers.run(MergeResults(first.known, self._settings.max_result_bytes))
        opened = Opened(
            stream=fold(fragment.stream),
            opening=fragment.ranking,
            lists=[_held_list(first, reply) for reply in first.replies],
            limits=replace(limits, timeout_s=terms.remaining_s()),
            progress=progress.model_copy(update={"sources": [*progress.sources, *known.notes]}),
        )
        parts = [messages.encode(opened), known.body, *(one.content for one in first.replies)]
        return await asyncio.to_thread(b"".join, join_parts(parts))

    async def finish(
        self, first: FirstRound, terms: Terms, limits: Limits
    ) -> tuple[Input, Progress]:
        """The leading groups alone, and what they lack."""
        tally = terms.tally
        try:
            body = await self.message(first, Progress(drawn_bytes=tally.drawn_bytes), terms, limits)
            response = await self._peers.request(
                "topk",
                FINISH_PATH,
                method="POST",
                content=body,
                params=paying(),
                within_s=terms.remaining_s(),
            )
        except NarrowsError as error:
            # Every group is merged in another process, and perhaps within its limits.
            of_lists = error.facts.get("limit") in ("result", "memory")
            too_costly = isinstance(error, TooCostly) and not of_lists
            if too_costly or error.facts.keys() & {"missing_sites", "busy"}:
                raise
            log.warning("Asking for every group, as a top-k cannot finish. %s", error)
            raise CannotFinish from error
        header, rows = split_parts(response.content)
        progress = messages.decode(Progress, header)
        tally.links.update(progress.links)
        tally.drawn_bytes = progress.drawn_bytes
        tally.topk_rounds = max(tally.topk_rounds, progress.rounds)
        return Input(first.known.fragment, payloads=(rows,)), progress


def _held_list(first: FirstRound, reply: FirstReply) -> HeldList:
    """A site's list includes whatever came to it whole, from any site below."""
    fragment, covers = first.known.fragment, {}
    for site in _subtree(reply.site, first.sites):
        if site == reply.site or site not in fragment.skip:
            held = first.view.held.get((site, fold(fragment.stream)), Held())
            # For a site that is missing already, the list had some of the replicas' rows.
            covers[site] = None if site in first.missing else held.complete_for(fragment.reads)
    return HeldList(site=reply.site, token=reply.token, covers=covers)


def _subtree(top: str, sites: Sequence[Site]) -> Iterator[str]:
    yield top
    for site in sites:
        if site.parent == top != site.name:
            yield from _subtree(site.name, sites)
