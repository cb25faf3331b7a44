"""QuestDB, with default settings but for its telemetry and its other ports, which are off."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from narrows.model.batch import rfc3339
from narrows_loadgen.bench.peers.engines.base import Engine, serving
from narrows_loadgen.bench.peers.workload import MEASUREMENT, Question
from narrows_loadgen.plant import FIELDS
from narrows_loadgen.ports import Port
from narrows_loadgen.processes import wait_until

_APPLY_S = 600


class QuestDB(Engine):
    name = "QuestDB"
    durable = False

    def flush(self) -> None:
        """Queries see a write once it has been applied from the log."""
        behind = "SELECT count() FROM wal_tables() WHERE writerTxn < sequencerTxn"
        wait_until(
            lambda: not self._query(behind).json()["dataset"][0][0],
            _APPLY_S,
            lambda: f"QuestDB has not applied its log after {_APPLY_S} s.",
            0.1,
        )

    def count(self, measurement: str, end_s: int) -> list[int]:
        counts = ", ".join(f"count({field})" for field in FIELDS)
        return list(self._query(f"SELECT {counts} FROM {measurement}").json()["dataset"][0])

    def ask(self, question: Question) -> httpx.Response:
        since = rfc3339(question.from_s * 10**6)
        queries = {
            "hour": f"SELECT timestamp, {', '.join(FIELDS)} FROM {MEASUREMENT} "
            f"WHERE machine = '{question.machine}' AND timestamp >= '{since}'",
            "minutes": f"SELECT timestamp, avg(temperature) FROM {MEASUREMENT} SAMPLE BY 1m",
            "latest": f"SELECT machine, temperature FROM {MEASUREMENT} "
            "LATEST ON timestamp PARTITION BY machine",
        }
        return self._query(queries[question.kind])

    def temperatures(self, question: Question, answer: httpx.Response) -> Sequence[float]:
        return [row[1] for row in sorted(answer.json()["dataset"])]

    def _query(self, sql: str) -> httpx.Response:
        return self.http.get("/exec", params={"query": sql})


@contextmanager
def start(folder: Path, jar: Path) -> Iterator[Engine]:
    with closing(Port()) as port:
        off = "TELEMETRY", "HTTP_MIN", "PG", "LINE_TCP", "LINE_UDP"
        env = {f"QDB_{name}_ENABLED": "false" for name in off}
        env |= {"QDB_HTTP_NET_BIND_TO": port.address, "QDB_HTTP_BIND_TO": port.address}
        command = ["java", "-p", str(jar), "-m", "io.questdb/io.questdb.ServerMain"]
        probe = httpx.URL(f"{port.url}/exec", params={"query": "SELECT build()"})
        with serving([*command, "-d", str(folder)], folder, probe, env) as (http, pid):
            found = re.search(r"QuestDB (\d[\d.]*)", http.get(probe).text)
            yield QuestDB(http, pid, found[1] if found else "unknown")
