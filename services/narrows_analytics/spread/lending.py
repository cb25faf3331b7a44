"""Has a child run the boxes that are lent to it, and turns to the next when it is lost."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from narrows.algorithms.placement.instances import box_of
from narrows.formats.parts import join_parts
from narrows.model.errors import NarrowsError
from narrows.model.link import ERRAND
from narrows.model.names import fold
from narrows.runtime.outside import pauses
from narrows_analytics.agencies import Doer
from narrows_analytics.messages import Design, Loan
from narrows_analytics.spread.branch import Branch
from narrows_analytics.spread.children import Children
from narrows_analytics.spread.parts import Piece, schema_of, signature_of


class _Lent(BaseModel):
    site: str
    fault: str | None = None
    moves: int = 0


class Lending:
    """An agency."""

    def __init__(self, children: Children, branch_of: Callable[[str], Branch | None]) -> None:
        self._children, self._branch_of = children, branch_of
        self._lent: dict[str, dict[str, _Lent]] = {}

    async def described(self, design: Design) -> Design:
        if not isinstance(piece := design.pipeline, Piece):
            return design
        signatures = {name: signature_of(one) for name, one in piece.interfaces.items()}
        tables = {key: schema_of(schema).empty_table() for key, schema in piece.tables.items()}
        return replace(
            design,
            signatures={**design.signatures, **signatures},
            tables={**tables, **design.tables},
            lent=piece.lent,
        )

    @asynccontextmanager
    async def hired(self, design: Design) -> AsyncIterator[Mapping[str, Doer]]:
        if not (design.lent and (branch := self._branch_of(key := fold(design.name)))):
            yield {}
            return
        lent = self._lent[key] = {n: _Lent(site=branch.cut.workers[n][0]) for n in design.lent}
        try:
            yield {name: partial(self._do, branch, name, one) for name, one in lent.items()}
        finally:
            del self._lent[key]

    def status(self, pipeline: str) -> dict[str, Any]:
        lent = self._lent.get(fold(pipeline), {})
        return {"lent": {name: one.model_dump() for name, one in lent.items()}} if lent else {}

    def faults(self) -> Mapping[str, str]:
        every = ((key, name, one) for key, some in self._lent.items() for name, one in some.items())
        return {key: f"boxes.{name}: {one.fault}" for key, name, one in every if one.fault}

    async def _do(self, branch: Branch, name: str, lent: _Lent, content: bytes) -> bytes:
        """An errand changes nothing until its answer is back, so any site may do it, or two."""
        pipeline, waits = branch.pipeline, pauses()
        loan = Loan(
            pipeline=branch.name,
            name=name,
            box=pipeline.boxes[box_of(name)],
            history=pipeline.history,
        )
        body = b"".join(join_parts([loan.model_dump_json().encode(), content]))
        while True:
            version, sites = self._children.version, branch.cut.workers.get(name, ())
            for site in () if branch.is_held() else sorted(sites, key=lambda one: one != lent.site):
                try:
                    answer, _ = await self._children.call(site, ERRAND, body)
                except NarrowsError as error:
                    lent.fault = f"At {site}: {error.detail}"
                else:
                    lent.site, lent.fault, lent.moves = site, None, lent.moves + (site != lent.site)
                    return answer
            await self._children.changed(version, next(waits))
