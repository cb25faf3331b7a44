"""A real site whose pipeline squares numbers in workers."""

import numpy as np

from tests.analytics.engine import table
from tests.analytics.live import put, rows_of, status
from tests.support.live import eventually, metric, write_table

PIPELINE = """
{top}
boxes:
  numbers: {{source: {name}_in, columns: {{n: bigint}}}}
  model: {{python: fragile, replicable: true, {box}}}
outputs:
  out: {{stream: {name}_out}}
"""


class Plant:
    def __init__(self, site, name, top="", box=""):
        self.site, self.name, self.written = site, name, 0
        self.put(top, box)

    def put(self, top="", box=""):
        put(self.site, self.name, PIPELINE.format(name=self.name, top=top, box=box))

    def write(self, count, *odd):
        """The next numbers, with the odd ones in their midst."""
        numbers = np.insert(np.arange(self.written, self.written + count), count // 2, odd)
        self.written += count
        write_table(self.site, f"{self.name}_in", table(np.zeros(len(numbers)), n=numbers))

    @property
    def status(self):
        return status(self.site, self.name).get("scaling", {}).get("model", {"workers": []})

    @property
    def states(self):
        return [one["state"] for one in self.status["workers"]]

    def select(self, what):
        return rows_of(self.site, f"SELECT {what} FROM {self.name}_out")

    def metric(self, name, **labels):
        text = ",".join(f'{k}="{v}"' for k, v in sorted((labels | {"pipeline": self.name}).items()))
        return metric(self.site, f"narrows_{name}{{{text}}}", "analytics")

    def assert_each_once(self):
        eventually(lambda: (self.select("count(*)") or [[0]])[0][0] >= self.written)
        assert sorted(self.select("n, square")) == [[n, n * n] for n in range(self.written)]

    def letters(self):
        sql = f"SELECT row, reason FROM narrows_dead_letters WHERE name = '{self.name}'"
        return rows_of(self.site, f"{sql} AND place = 'boxes.model'") or []
