"""The control loop's decisions: readings in, drops out.

A plan comes from rates and costs, which dropping does not change, so it does not feed on itself.
"""

from collections.abc import Mapping

from narrows.algorithms.shedding.inference import Picture, Reading
from narrows.algorithms.shedding.planning import Aims, planned
from narrows.model.shedding import Drops

HOLD_S = 40
"""How long a plan stands without a fresh reading. It outlasts two scrapes at Prometheus's 15 s."""

# A plan that is this near the one in force does not replace it. It is less than any headroom.
_DEADBAND = 0.045


class Loop:
    def __init__(self) -> None:
        self.blind: set[str] = set()
        """The pipelines that have had no sound, fresh reading for too long."""
        self._pictures: dict[str, Picture] = {}
        self._updated_at: dict[str, float] = {}
        self._awaited_since: dict[str, float] = {}
        self._plans: dict[str, Drops] = {}

    def step(
        self, now_s: float, readings: Mapping[str, Reading], aims: Mapping[str, Aims], cores: float
    ) -> dict[str, Drops]:
        """`aims` has the pipelines that may shed. The result has those that are to."""
        for name, reading in readings.items():
            if reading.is_sound:
                self._take(now_s, name, reading)
        self._awaited_since = {name: self._awaited_since.get(name, now_s) for name in aims}
        self._updated_at = {n: at for n, at in self._updated_at.items() if now_s - at <= HOLD_S}
        self._pictures = {
            n: one for n, one in self._pictures.items() if n in readings or n in self._updated_at
        }
        known = {name: self._pictures[name] for name in self._updated_at}
        waited = (name for name, since in self._awaited_since.items() if now_s - since > HOLD_S)
        self.blind = set(waited) - known.keys()
        plans = {n: self._steadied(n, one) for n, one in planned(known, aims, cores).items()}
        self._plans = {name: one for name, one in plans.items() if one.keep or one.catching_up}
        return self._plans

    def _take(self, now_s: float, name: str, reading: Reading) -> None:
        picture = self._pictures.get(name)
        if picture is None or not reading.follows(picture.latest):
            self._pictures[name] = Picture(reading)
            self._updated_at.pop(name, None)
        elif reading.age_s > picture.latest.age_s:
            picture.update(reading)
            self._updated_at[name] = now_s

    def _steadied(self, name: str, new: Drops) -> Drops:
        old = self._plans.get(name, Drops(run=new.run)).keep
        tasks = old.keys() | new.keep.keys()
        is_near = all(abs(new.keep.get(t, 1) / old.get(t, 1) - 1) < _DEADBAND for t in tasks)
        return new.model_copy(update={"keep": old}) if is_near and new.keep else new
