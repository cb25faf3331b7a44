"""InfluxDB 1, with default settings but for its usage reports and access log, which are off."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from narrows_loadgen.bench.peers.engines.base import Engine, serving
from narrows_loadgen.bench.peers.workload import MEASUREMENT, Question
from narrows_loadgen.plant import FIELDS, START_S
from narrows_loadgen.ports import Port


class InfluxDB(Engine):
    name = "InfluxDB"
    durable = True

    def flush(self) -> None:
        """It has no such call. Up to 25 MB stay in its log and cache, which queries read."""

    def count(self, measurement: str, end_s: int) -> list[int]:
        counts = ", ".join(f"count({field})" for field in FIELDS)
        (result,) = self._query(f"SELECT {counts} FROM {measurement}").json()["results"]
        return list(result["series"][0]["values"][0][1:])

    def ask(self, question: Question) -> httpx.Response:
        queries = {
            "hour": f"SELECT {', '.join(FIELDS)} FROM {MEASUREMENT} "
            f"WHERE machine = '{question.machine}' AND time >= {question.from_s}s",
            "minutes": f"SELECT mean(temperature) FROM {MEASUREMENT} "
            f"WHERE time >= {START_S}s AND time < {question.end_s}s GROUP BY time(1m)",
            "latest": f"SELECT last(temperature) FROM {MEASUREMENT} GROUP BY machine",
        }
        return self._query(queries[question.kind])

    def temperatures(self, question: Question, answer: httpx.Response) -> Sequence[float]:
        return [row[1] for one in answer.json()["results"][0]["series"] for row in one["values"]]

    def _query(self, query: str) -> httpx.Response:
        return self.http.get("/query", params={"db": "bench", "q": query})


def find() -> str | None:
    return shutil.which("influxd")


@contextmanager
def start(folder: Path, program: str) -> Iterator[Engine]:
    with closing(Port()) as port, closing(Port()) as backups:
        env = {
            "INFLUXDB_REPORTING_DISABLED": "true",
            "INFLUXDB_REPORTING_ENABLED": "false",  # Debian's name for it.
            "INFLUXDB_BIND_ADDRESS": backups.address,
            "INFLUXDB_HTTP_BIND_ADDRESS": port.address,
            "INFLUXDB_HTTP_LOG_ENABLED": "false",
            "INFLUXDB_META_DIR": str(folder / "meta"),
            "INFLUXDB_DATA_DIR": str(folder / "data"),
            "INFLUXDB_DATA_WAL_DIR": str(folder / "wal"),
        }
        command = [program, "run", "-config", "/dev/null"]
        with serving(command, folder, httpx.URL(f"{port.url}/ping"), env) as (http, pid):
            made = http.post("/query", params={"q": "CREATE DATABASE bench"})
            yield InfluxDB(http, pid, made.headers["x-influxdb-version"])
