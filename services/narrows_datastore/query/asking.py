"""One request to one child, with what is held of each site in its subtree."""

import asyncio
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from narrows.formats.parts import split_parts
from narrows.model.coverage import Coverage
from narrows.model.errors import TooCostly
from narrows.model.link import FRAGMENT, OFFERS
from narrows.runtime.remote import Remote
from narrows_datastore import messages
from narrows_datastore.directory import Directory
from narrows_datastore.fragment import PLAN_VERSION, Fragment
from narrows_datastore.messages import Answer, Ask, Claim, StreamAsk
from narrows_datastore.query.terms import Terms, ViewOutdated
from narrows_datastore.replication.archives import Archives
from narrows_datastore.replication.fetcher import Fetcher
from narrows_datastore.replication.outbox import MAX_OUTBOX_BYTES
from narrows_datastore.replication.replica import Held
from narrows_datastore.view import View

_MAX_INLINE_RANGES = 16

# Shares of a query's remaining time. A child gives up before its parent does, so that a slow query
# is told from a silent site.
_CHILD_SHARE, _WAIT_SHARE = 0.8, 0.9


@dataclass(frozen=True)
class Question:
    child: str
    sites: Sequence[str]
    """Those wanted in the child's subtree."""
    thresholds: Mapping[str, float | None]
    """By stream."""
    fragments: Sequence[Fragment] = ()
    """Without any, the child only vouches and offers."""
    may_copy: bool = True


class Asking:
    def __init__(
        self, directory: Directory, remote: Remote, fetcher: Fetcher, archives: Archives
    ) -> None:
        self._directory = directory
        self._remote = remote
        self._fetcher = fetcher
        self._archives = archives
        self._told: OrderedDict[tuple[str, str], None] = OrderedDict()

    async def ask(self, view: View, question: Question, terms: Terms) -> tuple[Answer, list[bytes]]:
        child = question.child
        room = max(0, self._fetcher.room()) if question.may_copy else 0
        for abridged in (True, False):
            ask = Ask(
                version=PLAN_VERSION,
                streams={
                    key: self._about(view, question, key, terms, abridged=abridged)
                    for key in question.thresholds
                },
                fragments=list(question.fragments),
                allow_partial=terms.allow_partial,
                room=room if room < MAX_OUTBOX_BYTES else None,
                # Rounded, so that a repeated request is the same bytes and compresses to nothing.
                timeout_s=float(f"{terms.remaining_s() * _CHILD_SHARE:.2g}"),
            )
            header, *payloads = await self._call(child, ask, terms) or [b""]
            answer = messages.decode(Answer, header)
            if answer.schemas:
                await self._directory.learn(child, answer.schemas)
                raise ViewOutdated(f"The schemas at {child!r} keep changing. Try again shortly.")
            if not answer.unknown_coverage:
                break
        return answer, payloads

    def _about(
        self, view: View, question: Question, key: str, terms: Terms, *, abridged: bool
    ) -> StreamAsk:
        child = question.child
        schemas = view.below.get(child, {}).get(key)
        ask = StreamAsk(
            schemas=schemas.digest if schemas else "",
            threshold=question.thresholds[key],
            archive=self._archives.ask((child, key), view.held.get((child, key), Held())),
        )
        for site in question.sites:
            own = view.held.get((site, key), Held()).coverage
            if (above := terms.above.get((site, key), ())) or own:
                coverages = (own or Coverage(), *above)
                ask.held[site] = [self._claim(child, one, abridged=abridged) for one in coverages]
            if declined := self._fetcher.set_aside.declined((site, key)):
                ask.declined[site] = declined
        return ask

    def _claim(self, child: str, coverage: Coverage, *, abridged: bool) -> Claim:
        if len(coverage.ranges) <= _MAX_INLINE_RANGES:
            return Claim(coverage=coverage)
        version = messages.digest(messages.encode(coverage))
        if abridged and (child, version) in self._told:
            self._told.move_to_end((child, version))
            return Claim(version=version)
        self._told[child, version] = None
        if len(self._told) > messages.REMEMBERED_COVERAGES:
            self._told.popitem(last=False)
        return Claim(coverage=coverage, version=version)

    async def _call(self, child: str, ask: Ask, terms: Terms) -> list[bytes]:
        route, limit, tally = (
            FRAGMENT if ask.fragments else OFFERS,
            terms.max_link_bytes,
            terms.tally,
        )
        body, timeout_s, chunks = messages.encode(ask), terms.remaining_s() * _WAIT_SHARE, []
        async with self._remote.call(child, route, body, timeout_s=timeout_s) as reply:
            try:
                async for chunk in reply.chunks():
                    chunks.append(chunk)
                    tally.result_bytes += len(chunk)
                    if tally.result_bytes > limit:
                        raise TooCostly(
                            f"The query draws more than the limit of {limit} bytes over the links. "
                            "Filter or aggregate more, or raise max_link_bytes, up to the setting "
                            "max_query_link_bytes.",
                            limit="link",
                        )
            finally:
                tally.link_bytes += reply.link_bytes
        return await asyncio.to_thread(lambda: split_parts(b"".join(chunks)))
