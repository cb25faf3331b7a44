"""How far a pipeline has come with a page. The job hands a page's mark back once it is safe.

Event time is reckoned here, by the embedded runner's rules, and each page tells the tasks theirs.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
from pydantic import BaseModel

from narrows.algorithms.pipelines.progress import NEVER, SKEW_US, EventClock, Progress, Seen, merged
from narrows_analytics.engine.batch import microseconds
from narrows_analytics.flink.plan import Plan
from narrows_analytics.journal import Place
from narrows_analytics.messages import Design, SavedBox, SavedTask


class Mark(BaseModel):
    number: int
    """Of the page, in its session."""
    places: dict[str, Place]
    boxes: dict[str, SavedBox]


class Clocks:
    def __init__(self, design: Design, plan: Plan, saved: Mapping[str, SavedBox]) -> None:
        self.restarted: list[str] = []
        self._design, self._stages = design, plan.stages
        self._sources = {f"boxes.{n}": (n, one) for n, one in design.pipeline.sources.items()}
        self._shapes = {stage.place: stage.shape for stage in plan.stages}
        self._shapes |= {place: one.source.lower() for place, (_, one) in self._sources.items()}
        self._tasks = {place: SavedTask(progress=Progress()) for place in self._shapes}
        self._quiet = dict.fromkeys(self._sources, 0)
        for place in self._shapes.keys() & saved.keys():
            task = saved[place].tasks[0]
            progress, is_source = task.progress, place in self._sources
            if saved[place].shape == self._shapes[place]:
                values = dict(task.values) if is_source else {}
                self._tasks[place] = SavedTask(progress=progress, values=values)
            elif self._shapes[place]:
                self.restarted.append(place)
                if not is_source:
                    # Without their rows, the results that have been given cannot be revised.
                    self._tasks[place].progress = progress._replace(horizon=progress.watermark)

    @property
    def boxes(self) -> dict[str, SavedBox]:
        return {p: SavedBox(shape=self._shapes[p], tasks=[one]) for p, one in self._tasks.items()}

    def tick(
        self,
        times: Mapping[str, npt.NDArray[np.int64]],
        waited_s: Mapping[str, float],
        now_us: int,
    ) -> dict[str, Any]:
        """Moves on by a page, with these times by source. Returns what the tasks need of that."""
        given, progress, furthest = dict[str, Progress](), {}, {}
        for place, inputs, _, windows in self._stages:
            task = self._tasks[place]
            before = task.progress
            if inputs:
                task.progress = merged(before, [given[one] for one in inputs])
            else:
                name, _ = self._sources[place]
                if self._design.feeds[name].series is not None:
                    furthest[name] = task.values.get("furthest", NEVER)
                    task.values["furthest"] = int(times[name].max(initial=furthest[name]))
                self._read(place, times[name], microseconds(waited_s[name]), now_us)
            watermark, horizon, idle, _ = given[place] = task.progress
            if windows:
                given[place] = Progress(
                    windows.first_open(watermark), windows.first_open(horizon), idle
                )
            progress[place] = before.horizon, watermark, horizon
        return {"now": now_us, "progress": progress, "furthest": furthest}

    def _read(self, place: str, times: npt.NDArray[np.int64], waited_us: int, now_us: int) -> None:
        task, (_, source) = self._tasks[place], self._sources[place]
        spans = source.delay, source.idle, self._design.pipeline.history
        seen = Seen(task.values.get("latest", NEVER), self._quiet[place], task.progress)
        latest = int(times.max(initial=NEVER, where=times <= now_us + SKEW_US))
        seen = EventClock(*map(microseconds, spans)).after(
            seen, None if latest == NEVER else latest, waited_us, now_us
        )
        task.values["latest"], self._quiet[place], task.progress = seen
