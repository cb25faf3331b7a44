"""Cuts the journal's reads into windows for the learners. It has no I/O, and may take a while."""

import base64
import zlib
from itertools import islice
from typing import Any, Literal, Self

from pydantic import BaseModel

from narrows.algorithms.replication.history import Read
from narrows.algorithms.replication.learner import LEARNING, Learner, Limits
from narrows.algorithms.replication.training import Samples
from narrows.model.accesses import Access, Accesses
from narrows.model.names import fold
from narrows.model.replication import Lessons, Strategy
from narrows_manager.accesses import Place
from narrows_manager.replication.lessons import MAX_MARKS, to_publish

LIMITS = Limits(reads=20_000, partitions=10_000, streams=1000, marked=MAX_MARKS)

Training = Literal["trained", "too-little-data", "failed"]

_MAX_BYTES = 2**50
_CLASSIFYING: tuple[Strategy, ...] = ("classifier", "hybrid")
_CHEAP = tuple(strategy for strategy in LEARNING if strategy not in _CLASSIFYING)


class _Saved(BaseModel):
    place: Place = Place()
    opened_at: float | None = None
    in_force: dict[str, Strategy] = {}
    training: Training | None = None
    cheap: dict[str, Any] = {}
    classifying: dict[str, Any] = {}


class Study:
    """A window opens with its first read, and goes by the reads' own times.

    So reading the journal again after a crash gives much the same windows. The cheap strategies
    learn from every stream, and the classifier only from those that use it.
    """

    def __init__(self, window_s: float, saved: _Saved | None = None) -> None:
        saved = saved or _Saved()
        self.place = saved.place
        self.reads = 0
        self.windows = 0
        self.revision = 0
        """It rises whenever the lessons may have changed."""
        self.milestones = 0
        """It rises with each window and each model."""
        self.samples: Samples | None = None
        """Those of the latest window, until its model is adopted."""
        self._window_s = window_s
        self._opened_at = saved.opened_at
        # By stream, the most recently read last.
        self._in_force = saved.in_force
        self._training = saved.training
        self._cheap = Learner(_CHEAP, carry=True, limits=LIMITS, state=saved.cheap)
        self._classifying = Learner(
            _CLASSIFYING, carry=True, limits=LIMITS, state=saved.classifying
        )

    @classmethod
    def unpacked(cls, window_s: float, packed: str) -> Self:
        """Raises ValueError if it is damaged."""
        try:
            content = zlib.decompress(base64.b64decode(packed))
        except zlib.error as error:
            raise ValueError(str(error)) from error
        return cls(window_s, _Saved.model_validate_json(content))

    def packed(self) -> str:
        saved = _Saved.model_construct(
            place=self.place,
            opened_at=self._opened_at,
            in_force=self._in_force,
            training=self._training,
            cheap=self._cheap.state(),
            classifying=self._classifying.state(),
        )
        return base64.b64encode(zlib.compress(saved.model_dump_json().encode())).decode()

    def add(self, batch: Accesses) -> None:
        run: list[Access] = []
        for access in batch.records:
            if access.kind != "read" or access.size <= 0:
                continue
            time = access.time.timestamp()
            if self.is_over(time) or len(run) == self._cheap.room:
                self._observe(run)
                self.end_window()
                run = []
            if self._opened_at is None:
                self._opened_at = time
            run.append(access)
        self._observe(run)
        self.place = Place(batch.journal, batch.last)

    def is_over(self, now: float) -> bool:
        """Whether the open window is. A clock that was set back ends it too."""
        return self._opened_at is not None and abs(now - self._opened_at) >= self._window_s

    def end_window(self) -> None:
        self._cheap.end_window()
        if (samples := self._classifying.end_window()) is None:
            self._training = None
        else:
            self.samples = samples
        self._opened_at = None
        self.windows += 1
        self.milestones += 1
        self.revision += 1

    def adopt(self, samples: Samples, model: dict[str, Any], training: Training) -> None:
        """`model` is what came of `samples`. Another window may have ended since."""
        if samples is self.samples:
            self.samples = None
        self._classifying.adopt(model)
        self._training = training
        self.milestones += 1
        self.revision += 1

    def fault(self) -> str | None:
        """What keeps a classifier that is in use from working, unless more data would mend it."""
        lesson = self._classifying.lessons().others.get("classifier")
        return lesson.fault if lesson and self._training in ("trained", "failed") else None

    def lessons(self) -> Lessons:
        return to_publish([self._cheap.lessons(), self._classifying.lessons()], self._in_force)

    def _observe(self, run: list[Access]) -> None:
        self.reads += len(run)
        self._cheap.observe(map(_read, run))
        marked = self._classifying.observe(_read(a) for a in run if a.strategy in _CLASSIFYING)
        self.revision += any(marked.values())
        for access in run:
            if access.strategy:
                self._in_force.pop(stream := fold(access.stream), None)
                self._in_force[stream] = access.strategy
        if (excess := len(self._in_force) - LIMITS.streams) > 0:
            self._in_force = dict(islice(self._in_force.items(), excess, None))


def _read(access: Access) -> Read:
    # A child states these sizes, and one that no float holds would stop the learning for good.
    cost, result = (min(size or 0, _MAX_BYTES) for size in (access.partition_bytes, access.size))
    return Read(access.time.timestamp(), access.stream, access.partition or "", cost, result)
