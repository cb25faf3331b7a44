"""VictoriaMetrics, with default settings but for a retention that keeps the workload's times."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx

from narrows_loadgen.bench.peers.engines.base import Engine, serving
from narrows_loadgen.bench.peers.workload import MEASUREMENT, Question
from narrows_loadgen.plant import FIELDS, START_S
from narrows_loadgen.ports import Port

_TEMPERATURE = f"{MEASUREMENT}_temperature"


class VictoriaMetrics(Engine):
    name = "VictoriaMetrics"
    durable = False

    def flush(self) -> None:
        self.http.post("/internal/force_flush")

    def count(self, measurement: str, end_s: int) -> list[int]:
        queries = (f"sum(count_over_time({measurement}_{field}[1y]))" for field in FIELDS)
        found = (self._get("query", query=query, time=end_s).json() for query in queries)
        return [sum(int(one["value"][1]) for one in each["data"]["result"]) for each in found]

    def ask(self, question: Question) -> httpx.Response:
        if question.kind == "hour":
            match = {"match[]": f'{{machine="{question.machine}"}}'}
            return self._get("export", start=question.from_s, end=question.end_s, **match)
        if question.kind == "latest":
            return self._get(
                "query", query=f"last_over_time({_TEMPERATURE}[1y])", time=question.end_s
            )
        # A window ends at its time, and includes it.
        span = {"start": START_S + 59, "end": question.end_s + 58, "step": 60}
        return self._get("query_range", query=f"avg(avg_over_time({_TEMPERATURE}[1m]))", **span)

    def temperatures(self, question: Question, answer: httpx.Response) -> Sequence[float]:
        if question.kind == "hour":
            lines = map(json.loads, answer.text.splitlines())
            parts = (one for one in lines if one["metric"]["__name__"] == _TEMPERATURE)
            points = [
                p for one in parts for p in zip(one["timestamps"], one["values"], strict=True)
            ]
        elif question.kind == "latest":
            found = answer.json()["data"]["result"]
            points = [(one["metric"]["machine"], one["value"][1]) for one in found]
        else:
            points = answer.json()["data"]["result"][0]["values"]
        return [float(value) for _, value in sorted(points)]

    def _get(self, route: str, **parameters: str | int) -> httpx.Response:
        return self.http.get(f"/api/v1/{route}", params={"nocache": 1, **parameters})


def find() -> str | None:
    return shutil.which("victoria-metrics") or shutil.which("victoria-metrics-prod")


@contextmanager
def start(folder: Path, program: str) -> Iterator[Engine]:
    with closing(Port()) as port:
        flags = [f"-httpListenAddr={port.address}", f"-storageDataPath={folder / 'data'}"]
        command = [program, *flags, "-retentionPeriod=100y"]
        with serving(command, folder, httpx.URL(f"{port.url}/health")) as (http, pid):
            yield VictoriaMetrics(http, pid, _version(program))


def _version(program: str) -> str:
    # Debian's build does not know its own version.
    for command in [program, "--version"], ["dpkg-query", "--show", "victoria-metrics"]:
        with suppress(OSError):
            output = subprocess.run(command, capture_output=True, text=True).stdout
            if found := re.search(r"\d+\.\d+\.\d+", output):
                return found[0]
    return "unknown"
