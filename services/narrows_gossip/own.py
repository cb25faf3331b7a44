"""This site's values: those that have been put, and those of its standing queries."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import BaseModel

from narrows.algorithms.gossip import Reading
from narrows.model.errors import BadInput, Conflict, NotFound, TooLarge, Unavailable
from narrows.model.gossip import FIGURE, MAX_NAMES, Figure
from narrows.model.names import fold
from narrows.runtime.folder import read_record, write_record
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows.runtime.tasks import to_the_end
from narrows_gossip.node import Node
from narrows_gossip.queries import StandingQuery

_FULL = f"This site has its limit of {MAX_NAMES} names for gossip. Delete one."


class _Stored(BaseModel):
    values: dict[str, Reading] = {}


class Own:
    """Making one blocks. Everything is keyed by folded name."""

    def __init__(self, context: Context, node: Node) -> None:
        self._context, self._node, self._path = context, node, context.folder / "values.json"
        self._put = (read_record(self._path, _Stored, "put its values again") or _Stored()).values
        self._specs, self._queries = dict[str, Figure](), dict[str, StandingQuery]()
        self._changing = asyncio.Lock()
        self.cache = ResourceCache(context, FIGURE, Figure, install=self._install)

    async def put(self, name: str, value: float) -> None:
        """It is durable on return."""
        async with self._changing:
            self._check_unqueried(name)
            if fault := self._misfit(name, value):
                raise BadInput(fault)
            self.check_room(name)
            await to_the_end(self._store(self._put | {name: Reading(value, round(time.time(), 1))}))

    async def delete(self, name: str) -> None:
        async with self._changing:
            self._check_unqueried(name)
            if name not in self._put:
                raise NotFound(f"This site has no value for {name!r}. Delete it where it was put.")
            await to_the_end(self._store({n: one for n, one in self._put.items() if n != name}))

    def check_room(self, name: str) -> None:
        if len({name, *self._put, *self._specs}) > MAX_NAMES:
            raise TooLarge(_FULL)

    def value(self, name: str) -> float | None:
        return one.value if (one := self._readings().get(name)) else None

    def fault(self, name: str) -> str | None:
        if (query := self._queries.get(name)) and query.fault:
            return query.fault
        return None if (value := self.value(name)) is None else self._misfit(name, value)

    def faults(self) -> list[str]:
        return [f"{name}: {fault}" for name in self._specs if (fault := self.fault(name))]

    async def close(self) -> None:
        await asyncio.gather(*(query.stop() for query in self._queries.values()))

    async def _install(self) -> Mapping[str, str]:
        async with self._changing:
            specs, faults = dict[str, Figure](), {}
            for name, spec in self.cache.specs.items():
                if len({fold(name), *self._put, *specs}) > MAX_NAMES:
                    faults[name] = _FULL
                else:
                    specs[fold(name)] = spec
            earlier, self._queries, self._specs = self._queries, {}, specs
            for name, spec in specs.items():
                if (old := earlier.get(name)) and old.spec == spec:
                    self._queries[name] = earlier.pop(name)
                elif spec.query:
                    last = old.reading if old else None
                    self._queries[name] = StandingQuery(self._context.peers, self._give, spec, last)
            await asyncio.gather(*(query.stop() for query in earlier.values()))
            if self._put.keys() & self._queries.keys():
                with suppress(Unavailable):
                    await self._store(
                        {n: v for n, v in self._put.items() if n not in self._queries}
                    )
            self._give()
            return faults

    async def _store(self, values: dict[str, Reading]) -> None:
        await asyncio.to_thread(write_record, self._path, _Stored(values=values))
        self._put = values
        self._give()

    def _give(self) -> None:
        readings = self._readings().items()
        fitting = {name: one for name, one in readings if not self._misfit(name, one.value)}
        self._node.give(fitting, {name: one for name, one in self._specs.items() if one.states})

    def _readings(self) -> dict[str, Reading]:
        put = {name: one for name, one in self._put.items() if name not in self._queries}
        return put | {name: one.reading for name, one in self._queries.items() if one.reading}

    def _misfit(self, name: str, value: float) -> str | None:
        if (spec := self._specs.get(name)) and spec.states and value not in spec.states:
            states = ", ".join(map(repr, spec.states))
            return f"The value {value!r} is not among the figure's states: {states}."
        return None

    def _check_unqueried(self, name: str) -> None:
        if name in self._queries:
            raise Conflict(f"A query gives this site's {name!r}. Change that at /v1/figures.")
