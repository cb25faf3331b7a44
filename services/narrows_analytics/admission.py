"""Whether this site takes on a pipeline, or its share of one, beside those that it has."""

import asyncio
from collections import deque
from collections.abc import Mapping

from narrows.algorithms.placement.cuts import Branching
from narrows.model.box_checks import format_fault
from narrows.model.errors import BadInput, Forbidden, TooLarge
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.spread import CHECK_PATH, Share, SurveyAsk, fallback_name
from narrows_analytics.catalog import Catalog
from narrows_analytics.checking import Checker, check_standing
from narrows_analytics.spread.branch import Surroundings
from narrows_analytics.spread.pieces import piece_of

_REMEMBERED_CHECKS = 24
_PLACED_WITHIN_S = 240


class Admission:
    """Each check raises NarrowsError. What has just passed one is not compiled again."""

    def __init__(
        self, around: Surroundings, catalog: Catalog, in_force: Mapping[str, Pipeline]
    ) -> None:
        self.checker = Checker(around.means)
        self._around, self._catalog, self._in_force = around, catalog, in_force
        self._passed = deque[str | Share](maxlen=_REMEMBERED_CHECKS)

    async def check_submitted(self, name: str, pipeline: Pipeline) -> None:
        if pipeline.fallback:
            try:
                await self.check_submitted(fallback_name(name), pipeline.fallback)
            except BadInput as error:
                raise type(error)(f"fallback: {error.detail}") from None
        if pipeline.is_spread:
            check_standing(name, pipeline, {})
            ask = SurveyAsk(name=name, pipeline=pipeline).model_dump_json()
            await self._around.means.context.peers.request(
                "manager", CHECK_PATH, method="POST", content=ask, within_s=_PLACED_WITHIN_S
            )
            return
        self._check_beside_others(name, pipeline)
        ordered = {box: pipeline.boxes[box] for box in pipeline.in_order()}
        if fault := format_fault(ordered, await self._catalog.operators_of(pipeline)):
            raise BadInput(f"{fault}.")
        await self.checker.check(name, pipeline)
        self._passed.append(pipeline.model_dump_json())

    async def check_stored(self, name: str, pipeline: Pipeline) -> None:
        """What a parent has given is checked here alone."""
        self._check_beside_others(name, pipeline)
        if pipeline.model_dump_json() not in self._passed:
            await self.checker.check(name, pipeline)

    async def check_offered_share(self, name: str, share: Share) -> None:
        branching = await asyncio.to_thread(Branching, share)
        cut = await asyncio.to_thread(branching.cut, {}, None)
        piece = await asyncio.to_thread(piece_of, branching, cut, {})
        await self._around.sharing.rules()
        if breach := self._around.sharing.breach(share, cut):
            raise BadInput(breach)
        self._check_beside_others(name, piece)
        try:
            await self.checker.check(name, piece)
        except Forbidden as error:  # From a service, that would be taken for a wrong token.
            raise BadInput(error.detail) from None
        self._passed.append(share)

    async def check_stored_share(self, name: str, share: Share) -> None:
        if share not in self._passed:
            await self.check_offered_share(name, share)

    def _check_beside_others(self, name: str, pipeline: Pipeline) -> None:
        most, running = self._around.means.context.settings.max_pipelines, self._around.running
        if fold(name) not in running and pipeline.continuous.outputs and len(running) >= most:
            raise TooLarge(f"This site runs its limit of {most} pipelines. Raise max_pipelines.")
        check_standing(name, pipeline, {k: p for k, p in self._in_force.items() if not p.is_spread})
