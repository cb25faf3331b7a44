"""Reads a box's load for its policy, and tells whether shedding is to wait for its workers."""

import math

from narrows_analytics.elastic.team import Team

SETTLE_S, CATCH_UP_S = 2.0, 30.0
"""How long new workers take to show in the readings, and may take to clear a backlog."""


class Gauge:
    def __init__(self, team: Team, now: float) -> None:
        self.queued = self.load = self.waited_s = 0.0
        """As of the last reading. `load` is the workers' share of time at work, or on a core."""
        self._team, self._read_at, self._cpu_s = team, now, team.cpu_s
        self._lengths, self._longest_s = list[float](), 0.0
        self._grew_at, self._backlog = -math.inf, 0.0

    def sample(self) -> None:
        """Rows further up count only while the pipeline waits for this box, and for no other."""
        line = self._team.line
        self._lengths.append(line.unserved + (line.to_come if self._team.is_pressed else 0))
        self._longest_s = max(self._longest_s, line.waited_s)

    def read(self, now: float, pressed_above: float) -> None:
        """The queue is what has stood for most of the samples: a passing batch is no backlog."""
        team = self._team
        self.sample()
        team.is_pressed = team.line.wanted.take_s() > pressed_above * (now - self._read_at)
        used_s, present_s = max(team.busy.take_s(), team.cpu_s - self._cpu_s), team.present.take_s()
        self.load = min(1, used_s / present_s) if present_s else 0
        self.queued, self.waited_s = sorted(self._lengths)[len(self._lengths) // 4], self._longest_s
        self._read_at, self._cpu_s, self._lengths, self._longest_s = now, team.cpu_s, [], 0

    def is_catching_up(self, now: float, *, is_growing: bool) -> bool:
        """Whether the last new workers are on course to clear what built up before they came."""
        if is_growing:
            self._grew_at, self._backlog = now, 0
        if (since_s := now - self._grew_at - SETTLE_S) <= 0:
            self._backlog = max(self._backlog, self.queued)
        elif not 0 < self.queued < self._backlog * (1 - since_s / CATCH_UP_S):
            self._grew_at = -math.inf
        return self._grew_at > -math.inf
