"""The plant workload, its three questions, and their answers as numpy has them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from narrows_loadgen.plant import START_S, Plant, line_protocol, machine_tags

MEASUREMENT, SINGLES = "plant", "singles"
MACHINES = 200
LINES_PER_REQUEST = 10_000

Kind = Literal["hour", "minutes", "latest"]
TITLES: dict[Kind, str] = {
    "hour": "One machine's last hour, raw",
    "minutes": "The mean of each minute",
    "latest": "Each machine's last value",
}


@dataclass(frozen=True)
class Question:
    kind: Kind
    machine: str
    """Only `hour` uses this and `from_s`."""
    from_s: int
    end_s: int


@dataclass(frozen=True)
class Load:
    bodies: list[bytes]
    temperatures: NDArray[np.float64]
    """By second and machine."""

    @property
    def rows(self) -> int:
        return self.temperatures.size

    @property
    def end_s(self) -> int:
        return START_S + len(self.temperatures)

    def question(self, kind: Kind, number: int) -> tuple[Question, NDArray[np.float64]]:
        """With the temperatures that answer it, by time or by machine."""
        machine, all_ = number % MACHINES, self.temperatures
        name = machine_tags(MACHINES)["machine"][machine].as_py()
        minutes = np.array([all_[at : at + 60].mean() for at in range(0, len(all_), 60)])
        answers = {"hour": all_[-3600:, machine], "minutes": minutes, "latest": all_[-1]}
        return Question(kind, name, self.end_s - 3600, self.end_s), answers[kind]


def plant_load(rows: int) -> Load:
    """At least `rows` rows, in whole requests."""
    plant, bodies, temperatures = Plant(MACHINES), [], []
    for _ in range(0, rows, LINES_PER_REQUEST):
        table = plant.advance(LINES_PER_REQUEST // MACHINES)
        bodies.append(line_protocol(MEASUREMENT, table))
        temperatures.append(np.asarray(table["temperature"]).reshape(-1, MACHINES))
    return Load(bodies, np.concatenate(temperatures))


def single_lines(rows: int) -> list[bytes]:
    return line_protocol(SINGLES, Plant(MACHINES).advance(-(-rows // MACHINES))).splitlines()
