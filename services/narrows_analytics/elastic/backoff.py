"""How long a worker that has crashed stays away, and when that is worth reporting."""

from collections import deque

_FIRST_S, _LAST_S = 0.1, 30.0
_RECENT_S, _OFTEN, _WELL_S = 90, 3, 15
_MOST_COUNTED = 100


class Backoff:
    """Each answer makes up for one crash, so that the search for a deadly row is not slowed.

    The time that starts take does not count, or a slow one would hide how often it crashes.

    >>> backoff = Backoff()
    >>> [backoff.crashed(now) for now in range(5)]
    [0.1, 0.2, 0.4, 0.8, 1.6]
    """

    def __init__(self) -> None:
        self._unmade, self._times = 0, deque[float](maxlen=_MOST_COUNTED)
        self._starts_s = 0.0
        self._starting_since: float | None = None

    def starting(self, now: float) -> None:
        self._starting_since = now

    def started(self, now: float) -> None:
        self._starts_s, self._starting_since = now - self._counted(now), None

    def crashed(self, now: float) -> float:
        """The pause before its next start."""
        self.started(now)
        now = self._counted(now)
        self._unmade = min(self._unmade + 1, _MOST_COUNTED) if self._recent(now) else 1
        self._times.append(now)
        return min(_LAST_S, _FIRST_S * max(2.0 ** (self._unmade - 1), self._recent(now)))

    def answered(self) -> None:
        self._unmade = max(0, self._unmade - 1)

    def _counted(self, now: float) -> float:
        """The time on a clock that stands still during a start."""
        return (now if self._starting_since is None else self._starting_since) - self._starts_s

    def _recent(self, now: float) -> int:
        return sum(now - then < _RECENT_S for then in self._times)

    def keeps_crashing(self, now: float, *, is_up: bool) -> bool:
        now = self._counted(now)
        return self._recent(now) >= _OFTEN and not (is_up and now - self._times[-1] > _WELL_S)
