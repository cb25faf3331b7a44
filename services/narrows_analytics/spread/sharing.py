"""Holds what a pipeline sends out of this site to the site's privacy rules."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from narrows.algorithms.placement.cuts import Cut
from narrows.algorithms.placement.instances import box_of
from narrows.algorithms.placement.privacy import private_boxes, rule_against
from narrows.model.errors import Unavailable
from narrows.model.retention import PRIVACY, Privacy
from narrows.model.spread import Share
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_analytics.entries import letter
from narrows_analytics.journal import Journal
from narrows_analytics.spread.notes import Note, Recut, Rows, chunks_of

_WITHHELD = "They were on their way up when a privacy rule came into force, and are left out."


class Sharing:
    def __init__(self, context: Context, on_change: Callable[[], None]) -> None:
        self.cache = ResourceCache(context, PRIVACY, Privacy, on_change)
        self._site = context.settings.site

    async def rules(self) -> list[Privacy]:
        await self.cache.asked.wait()
        if not self.cache.known:
            raise Unavailable(f"Site {self._site!r} has yet to learn its privacy rules.")
        return list(self.cache.specs.values())

    def breach(self, share: Share, cut: Cut) -> str | None:
        """Why it may not run so."""
        if not (private := self._private(share)):
            return None
        lent = (share.pipeline.boxes.get(box_of(name)) for name in cut.workers)
        leaving = [
            *map(box_of, cut.claim.gives),
            *(one for box in lent if box for one in box.inputs),
        ]
        for box in (box for box in leaving if box in private):
            return (
                f"boxes.{box}: Its rows may not leave. {private[box].in_words(self._site)}. Put "
                "the pipeline again, to have it placed anew."
            )
        return None

    async def cleared(
        self, name: str, share: Share, notes: Sequence[Note], journal: Journal
    ) -> list[Note]:
        """Without any rows or state from before a rule."""
        if not (rules := await self.rules()):
            return list(notes)
        boxes = share.pipeline.boxes
        free, cleared, withheld = boxes.keys() - self._private(share).keys(), [], 0
        for head, tables in notes:
            if isinstance(head, Rows) and rule_against(head.exposures, rules):
                withheld += head.count
                continue
            if isinstance(head, Recut):
                contents = dict(zip(head.chunks, tables, strict=True))
                able = (
                    n
                    for n in head.states
                    if box_of(n) in free and {*boxes[box_of(n)].inputs} <= free
                )
                head.states = {instance: head.states[instance] for instance in able}
                head.chunks = chunks_of(head)
                tables = [contents[chunk] for chunk in head.chunks]
            cleared.append(Note(head, tables))
        if withheld:
            await journal.commit(
                await asyncio.to_thread(letter, name, "arrows", _WITHHELD, withheld)
            )
        return cleared

    def _private(self, share: Share) -> Mapping[str, Privacy]:
        rules = self.cache.specs.values()
        return private_boxes(share.pipeline, rules, share.types.streams) if rules else {}
