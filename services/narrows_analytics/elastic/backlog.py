"""The rows that have yet to reach a pipeline's elastic boxes: in epochs, and in their streams."""

import asyncio
from collections import Counter, deque
from collections.abc import Mapping
from functools import partial

from narrows.formats.ipc import unpack
from narrows_analytics.agencies import Doer
from narrows_analytics.elastic.team import Team
from narrows_analytics.journal import Place, number_of
from narrows_analytics.messages import Design
from narrows_analytics.sources import Read, Sources

_LOOK_EVERY_S = 0.5
_KEPT_WEIGHT = 0.8


class _Ratio:
    """Older amounts count for less. It is 1 until there are any."""

    def __init__(self) -> None:
        self._above = self._below = 0.0

    @property
    def value(self) -> float:
        return self._above / self._below if self._below else 1

    def add(self, above: float, below: float) -> None:
        if below > 0:
            self._above = _KEPT_WEIGHT * self._above + above
            self._below = _KEPT_WEIGHT * self._below + below


class Backlog:
    """A stream tells its commits and not its rows, so unread ones count as large as recent ones."""

    def __init__(
        self, design: Design, doers: Mapping[str, Doer], places: Mapping[str, Place]
    ) -> None:
        self._teams = {box: one for box, one in doers.items() if isinstance(one, Team)}
        self._feeding = {box: _sources_of(design, box) for box in self._teams}
        self._shares = {box: _Ratio() for box in self._teams}
        self._sizes = {source: _Ratio() for source in places}
        self._read = {source: number_of(place.after) for source, place in places.items()}
        self._ends = dict(self._read)
        self._epochs = deque[tuple[float, Counter[str]]]()
        for box, team in self._teams.items():
            team.line.upstream = partial(self._after, box)

    @property
    def is_scaling(self) -> bool:
        """Whether a box that holds the pipeline up can have more workers."""
        return any(team.is_spared and team.is_pressed for team in self._teams.values())

    async def note_read(self, epoch: float, found: Mapping[str, Read]) -> None:
        if self._teams:
            rows = await asyncio.to_thread(_counted, found)
            self._epochs.append((epoch, rows))
            for source, one in found.items():
                before, self._read[source] = self._read[source], number_of(one.place.after)
                self._sizes[source].add(rows[source], self._read[source] - before)

    def note_commit(self) -> None:
        if self._teams:
            epoch, rows = self._epochs.popleft()
            for box, team in self._teams.items():
                given = sum(rows[source] for source in self._feeding[box])
                self._shares[box].add(team.line.taken.pop(epoch, 0), given)

    async def keep_looking(self, sources: Sources) -> None:
        if not self._teams:
            await asyncio.Event().wait()
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            if any(team.is_pressed for team in self._teams.values()):
                ends = await sources.pinned({})
                self._ends = {source: place.stored_until for source, place in ends.items()}

    def _after(self, box: str, epoch: float) -> float:
        rows = 0.0
        for source in self._feeding[box]:
            rows += sum(counts[source] for at, counts in self._epochs if at > epoch)
            rows += max(0, self._ends[source] - self._read[source]) * self._sizes[source].value
        return rows * self._shares[box].value


def _sources_of(design: Design, box: str) -> set[str]:
    pipeline, before = design.pipeline, {box}
    for name in reversed(pipeline.in_order()):
        before.update(pipeline.boxes[name].inputs if name in before else ())
    return {name for name in before if not pipeline.boxes[name].inputs}


def _counted(found: Mapping[str, Read]) -> Counter[str]:
    return Counter({n: sum(len(unpack(page)) for page in one.contents) for n, one in found.items()})
