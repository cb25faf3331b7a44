"""What keeps the sites of `narrows demo --keep` busy, so that each page of the console moves."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count

from narrows.formats.problems import read_problem
from narrows.model.errors import NarrowsError
from narrows.model.names import fold
from narrows_loadgen.demo.ovens import IDLE_FAN, OVENS, Ovens, fan_drives
from narrows_loadgen.fleet import Site
from narrows_loadgen.plant import line_protocol

_HISTORY_S = 1800
_HISTORY_PARTS = 6
_DASHBOARD_EVERY_S, _ANALYST_EVERY_S, _SEAL_EVERY_S = 10, 30, 120
_REPORT_EVERY_S = 5
_BUDGETS = ({"daily_budget": "50MB"}, {"monthly_budget": "2GB"}, {"daily_budget": "200MB"})

_PIPELINE = """
boxes:
  readings: {{source: {stream}, columns: {{oven: varchar, temperature: double}}}}
  warm: {{filter: temperature > 65}}
  per-oven:
    aggregate: {{n: count(*), peak: max(temperature)}}
    by: oven
    window: 5s
  overall:
    from: readings
    aggregate: {{mean: avg(temperature)}}
    window: 5s
outputs:
  peaks: {{from: per-oven, stream: {stream}_peaks, tags: oven}}
  trend: {{from: overall, keep: 10m}}
"""


class Afterwards:
    """Every site gets ovens and a trigger. The cloud also gets a pipeline, and control of fans."""

    def __init__(self, cloud: Site, plants: Sequence[Site], taken: Collection[str]) -> None:
        """`taken` are the streams that exist already."""
        self._cloud, self._plants, self._sites = cloud, plants, [cloud, *plants]
        self._ovens = {site.name: Ovens(seed) for seed, site in enumerate(self._sites)}
        self._written_s = int(time.time()) - _HISTORY_S
        self.stream = unused_name(taken)

    @contextmanager
    def installed(self) -> Iterator[None]:
        # The count is made with the defaults, under which savings would first show after a minute.
        self._cloud.stop()
        self._cloud.restart(report_interval_s=_REPORT_EVERY_S)
        with fan_drives(self._ovens) as url:
            for _ in range(_HISTORY_PARTS):
                self._write_until(self._written_s + _HISTORY_S // _HISTORY_PARTS)
                self._seal()
            self._install(url)
            yield

    def run(self) -> None:
        """Until it is interrupted."""
        for second in count():
            self._write_until(int(time.time()))
            # A visitor may stop a site or spend its budget, to see what the console says.
            with suppress(NarrowsError):
                for sql in self._questions(second):
                    self._cloud.client.query(sql, allow_partial=True)
            if (second + 1) % _SEAL_EVERY_S == 0:
                self._seal()
            time.sleep(1 - time.time() % 1)

    def _install(self, drives_url: str) -> None:
        cloud = self._cloud
        for plant, budget in zip(self._plants, _BUDGETS, strict=True):
            _put(cloud, f"resources/link-policy/{plant.name}", json={"site": plant.name} | budget)
        fan = {"http": drives_url, "min": 0, "max": 100, "default": IDLE_FAN}
        for oven in OVENS:
            _put(cloud, f"actuators/fan/{oven}", json=fan | {"max_change_per_s": 60})
        rule = {"trigger": "too-hot", "actuator": "fan/{{ oven }}", "value": 80}
        _put(cloud, "rules/cool-down", json=rule)
        alarm = {"stream": self.stream, "when": "temperature > 80", "clear": "temperature < 70"}
        for site in self._sites:
            _put(site, "triggers/too-hot", json=alarm | {"controller": site is cloud})
        _put(cloud, "triggers/gone-quiet", json={"stream": self.stream, "silent": "30s"})
        _put(cloud, "pipelines/oven-watch", content=_PIPELINE.format(stream=self.stream))

    def _write_until(self, end_s: int) -> None:
        # After the machine has slept, the ovens were off.
        seconds = range(max(self._written_s, end_s - _HISTORY_S), end_s)
        self._written_s = max(self._written_s, end_s)
        for site in self._sites if seconds else ():
            rows = self._ovens[site.name].rows(seconds)
            with suppress(NarrowsError):
                site.client.write_lines(line_protocol(self.stream, rows, ["oven"]))

    def _seal(self) -> None:
        for site in self._sites:
            with suppress(NarrowsError):
                site.client.flush()

    def _questions(self, second: int) -> Iterator[str]:
        recent = f"FROM {self.stream} WHERE time > now() - INTERVAL"
        if second % _DASHBOARD_EVERY_S == 0:
            yield (
                "SELECT _site, time_bucket(INTERVAL 1 MINUTE, time), max(temperature) "
                f"{recent} 5 MINUTE GROUP BY ALL"
            )
        if second % _ANALYST_EVERY_S == 0:
            yield (
                f"SELECT oven, median(temperature) {recent} 15 MINUTE "
                f"AND _site = '{self._plants[0].name}' GROUP BY ALL"
            )


def unused_name(taken: Collection[str]) -> str:
    """For the ovens' stream, and for the start of their pipeline's."""
    name = "ovens"
    while any(fold(one).startswith(name) for one in taken):
        name = f"demo_{name}"
    return name


def _put(site: Site, path: str, *, json: object = None, content: str | None = None) -> None:
    answer = site.http.put(f"{site.url}/v1/{path}", json=json, content=content)
    if not answer.is_success:
        raise read_problem(answer.status_code, answer.content)
