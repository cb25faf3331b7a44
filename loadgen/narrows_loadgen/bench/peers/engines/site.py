"""narrows, with every service and default settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import httpx

from narrows.model.batch import rfc3339
from narrows_loadgen.bench.peers.engines.base import Engine, client
from narrows_loadgen.bench.peers.workload import MEASUREMENT, Question
from narrows_loadgen.fleet import Fleet
from narrows_loadgen.plant import FIELDS


@dataclass(frozen=True)
class Narrows(Engine):
    name = "narrows"
    durable = True

    partitions: Path

    def flush(self) -> None:
        self.http.post("/v1/flush").raise_for_status()

    def count(self, measurement: str, end_s: int) -> list[int]:
        counts = ", ".join(f"count({field})" for field in FIELDS)
        return list(self._query(f"SELECT {counts} FROM {measurement}").json()["rows"][0])

    def ask(self, question: Question) -> httpx.Response:
        return self._query(sql_of(question))

    def temperatures(self, question: Question, answer: httpx.Response) -> Sequence[float]:
        return [row[1] for row in answer.json()["rows"]]

    def _query(self, sql: str) -> httpx.Response:
        return self.http.post("/v1/query", json={"sql": sql}).raise_for_status()


def sql_of(question: Question) -> str:
    """In DuckDB's dialect. The temperature is the second column."""
    since = rfc3339(question.from_s * 10**6)
    return {
        "hour": f"SELECT time, {', '.join(FIELDS)} FROM {MEASUREMENT} "
        f"WHERE machine = '{question.machine}' AND time >= '{since}' ORDER BY time",
        "minutes": "SELECT time_bucket(INTERVAL 1 MINUTE, time) AS minute, avg(temperature) "
        f"FROM {MEASUREMENT} GROUP BY minute ORDER BY minute",
        "latest": f"SELECT machine, arg_max(temperature, time) FROM {MEASUREMENT} "
        "GROUP BY machine ORDER BY machine",
    }[question.kind]


@contextmanager
def start(folder: Path) -> Iterator[Narrows]:
    with Fleet(folder) as fleet:
        site = fleet.start("bench")
        partitions = site.folder_of("datastore") / "datastore" / "partitions"
        with client(site.url) as http:
            yield Narrows(http, site.pid_of("datastore"), version("narrows"), partitions)
