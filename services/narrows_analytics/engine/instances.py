"""The Python operators of one version of a pipeline, which the next takes over where it can."""

import json

from narrows.model.boxes import Python
from narrows_analytics.elastic.operators import Loaded

_Key = tuple[str, str, str, tuple[str, ...], int, int]


class Instances:
    def __init__(self, *earlier: "Instances") -> None:
        self._offered: dict[_Key, Loaded] = {k: v for one in earlier for k, v in one._used.items()}
        self._used: dict[_Key, Loaded] = {}

    def of(self, box: str, spec: Python, number: int) -> Loaded:
        """For the task with this number. With other tasks or keys, it would see other rows."""
        key = box, spec.python, json.dumps(spec.params), tuple(spec.by), spec.parallel, number
        if key not in self._used:
            self._used[key] = self._offered.get(key) or Loaded(spec.python, spec.params, number)
        return self._used[key]

    def drop_unused(self) -> None:
        self._offered = {}
