"""The control loop's decisions: readings in, drops out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from narrows.algorithms.shedding.inference import Picture, Reading
from narrows.algorithms.shedding.planning import Aims, planned
from narrows.model.shedding import Drops

HOLD_S = 40
"""How long a plan stands without a fresh reading. It outlasts two scrapes at Prometheus's 15 s."""

# A plan that is this near the one in force does not replace it. It is less than any headroom.
_DEADBAND = 0.045


@dataclass
class _Watched:
    updated_at: float
    """Or when the wait for an update began."""
    picture: Picture | None = None
    is_known: bool = False
    keep: Mapping[str, float] = field(default_factory=dict)

    def take(self, reading: Reading, now_s: float) -> None:
        if self.picture is None or not reading.follows(self.picture.latest):
            self.picture, self.is_known = Picture(reading), False
        elif reading.age_s > self.picture.latest.age_s:
            self.picture.update(reading)
            self.updated_at, self.is_known = now_s, True


class Loop:
    def __init__(self) -> None:
        self.blind: set[str] = set()
        """The pipelines that have had no sound, fresh reading for too long."""
        self._watched: dict[str, _Watched] = {}

    def step(
        self, now_s: float, readings: Mapping[str, Reading], aims: Mapping[str, Aims], cores: float
    ) -> dict[str, Drops]:
        """`aims` has the pipelines that may shed. The result has those that are to."""
        watched = self._watched = {
            name: self._watched.get(name) or _Watched(now_s) for name in (*readings, *aims)
        }
        for name, reading in readings.items():
            if reading.is_sound:
                watched[name].take(reading, now_s)
        stale = {name for name, one in watched.items() if now_s - one.updated_at > HOLD_S}
        self.blind = stale & aims.keys()
        pictures = {
            name: one.picture
            for name, one in watched.items()
            if one.picture and one.is_known and name not in stale
        }
        plans = {
            n: _steadied(watched[n].keep, one) for n, one in planned(pictures, aims, cores).items()
        }
        for name, one in watched.items():
            one.keep = plans[name].keep if name in plans else {}
        return {name: one for name, one in plans.items() if one.keep or one.catching_up}


def _steadied(old: Mapping[str, float], new: Drops) -> Drops:
    tasks = old.keys() | new.keep.keys()
    is_near = all(abs(new.keep.get(t, 1) / old.get(t, 1) - 1) < _DEADBAND for t in tasks)
    return new.model_copy(update={"keep": old}) if is_near and new.keep else new
