"""Windows over positions: microseconds, or the numbers of a key's rows. Each is named by its start.

>>> sliding = Windows(size=10, step=5)
>>> sliding.first_open(12), sliding.last_begun(12), sliding.last_begun(-1)
(5, 10, -5)
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

At = TypeVar("At", int, npt.NDArray[np.int64])


class Windows(NamedTuple):
    size: int
    step: int
    offset: int = 0

    @property
    def panes(self) -> "Windows":
        """The widest tumbling windows that these are made of."""
        width = math.gcd(self.size, self.step)
        return Windows(width, width, self.offset)

    def last_begun(self, at: At) -> At:
        return at - (at - self.offset) % self.step

    def first_open(self, at: At) -> At:
        """The earliest that ends after `at`."""
        return self.last_begun(at - self.size) + self.step

    def last_begun_sql(self, at: str) -> str:
        # Unlike `%` alone, this rounds negative positions down too.
        return f"({at} - (({at} - {self.offset}) % {self.step} + {self.step}) % {self.step})"

    def first_open_sql(self, at: str) -> str:
        return f"({self.last_begun_sql(f'({at} - {self.size})')} + {self.step})"
