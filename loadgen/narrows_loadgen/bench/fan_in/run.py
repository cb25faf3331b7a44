"""The steps, in their order, for one size of fleet. Each checks its own outcome."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from narrows.model.errors import NarrowsError
from narrows_loadgen.bench.fan_in import workload
from narrows_loadgen.bench.fan_in.hosts import HOSTS
from narrows_loadgen.bench.fan_in.meter import Cost, Meter
from narrows_loadgen.bench.fan_in.tree import Tree, await_each, open_tree
from narrows_loadgen.bench.fan_in.workload import STREAM, Oracle, check
from narrows_loadgen.fleet import Site

_RETENTION = {"stream": STREAM, "mode": "drop", "max_bytes": "1GB"}
_PLAN = [{"select": "all", "resources": {"retention": {"keep": _RETENTION}}}]
_TABLE = [{"machine": f"m{number}", "rated_kw": number} for number in range(1000)]


@dataclass
class Figures:
    """All are the root's."""

    sites: int
    middles: int
    steps: dict[str, Cost] = field(default_factory=dict)
    levels: dict[str, float] = field(default_factory=dict)


def measure(
    folder: Path, sites: int, middles: int, rest_s: float, repeats: int, tell: Callable[[str], None]
) -> Figures:
    with open_tree(folder) as tree:
        run = _Run(tree, Figures(sites, middles), repeats, tell)
        run.join_and_rest(rest_s)
        run.list_everything()
        run.hand_down()
        run.query()
        run.copy()
        run.fail()
        return run.figures


class _Run:
    def __init__(
        self, tree: Tree, figures: Figures, repeats: int, tell: Callable[[str], None]
    ) -> None:
        self.figures = figures
        self._tree, self._root = tree, tree.root
        self._repeats = repeats
        self._tell = tell
        self._meter = Meter(lambda: tree.root.pid_of("broker"))
        self._oracle: Oracle

    def join_and_rest(self, rest_s: float) -> None:
        figures, levels, tree = self.figures, self.figures.levels, self._tree
        levels["Memory before any site joins, MB"] = self._meter.memory_mb()
        self._step("All join, in turn", partial(tree.join, figures.sites, figures.middles))
        self._oracle = Oracle([site.name for site in tree.leaves])
        self._step("Each writes and seals a new stream", self._write)

        before = self._link_bytes()
        rest = self._meter.cost(partial(time.sleep, rest_s))
        levels["CPU at rest, % of a core"] = 100 * rest.cpu_ms / rest.wall_ms
        levels["Memory at rest, MB"] = self._meter.memory_mb()
        levels["Open files at rest"] = self._meter.open_files()
        carried = (self._link_bytes() - before) / figures.sites
        levels["Link bytes at rest, a site and minute"] = carried * 60 / rest_s
        self._tell(f"At rest: {rest.cpu_ms:,.0f} CPU ms in {rest.wall_ms:,.0f} ms")

    def query(self) -> None:
        self._root.client.query("SELECT 1")  # Starts its worker.
        self._ask("An aggregate over all, first", workload.AGGREGATE, 1)
        self._ask("The same, repeated", workload.AGGREGATE, self._repeats)
        self._ask("Each machine's last value", workload.LAST_VALUES, self._repeats)
        self._ask("An aggregate of one `_site`", workload.ONE_SITE, 4 * self._repeats)
        self._ask("Ten raw rows from each", workload.RAW_ROWS, self._repeats)
        self._oracle.answer(workload.TOP_CODES)
        self._step("Top 10 of 500 keys", self._rank, self._repeats)
        self.figures.levels["Memory after the queries, with workers, MB"] = self._meter.memory_mb()

    def list_everything(self) -> None:
        def listing(path: str, names: Callable[[str], list[str]], sites: list[Site]) -> int:
            answer = self._root.http.get(self._root.url + path).raise_for_status()
            _check_names(path, names(answer.text), sites)
            return len(answer.content)

        for path, names, sites in (
            ("/v1/sites", _connected, self._tree.below),
            ("/v1/streams", _with_the_stream, self._tree.leaves),
            ("/metrics", _connected_in_metrics, self._tree.below),
        ):
            self._step(f"`GET {path}`", partial(listing, path, names, sites), self._repeats)
        self._step("`narrows status`", self._status)

    def hand_down(self) -> None:
        self._step("A dry run of a plan", self._preview)
        self._step("A retention rule to all, by that plan", self._apply)
        self._step("A table of 1,000 rows to all", self._give_table)

    def copy(self) -> None:
        self._step("A pin copies a partition from each", self._pin)
        self._ask("The aggregate, from those replicas", workload.AGGREGATE, self._repeats)

    def fail(self) -> None:
        self._root.stop()
        self._step("It starts again, and all reconnect", self._restart)
        self._root.client.query("SELECT 1")
        self._checked(workload.BY_SITE)
        down = self._tree.leaves[::HOSTS]
        for site in down:
            site.kill()
        self._tree.await_connected(site for site in self._tree.below if site not in down)
        partly = partial(self._checked, workload.BY_SITE, down)
        self._step("`allow_partial`, with a tenth down", partly, self._repeats)

    def _step(self, name: str, step: Callable[[], int | None], times: int = 1) -> None:
        cost = self.figures.steps[name] = self._meter.cost(step, times)
        self._tell(f"{name}: {cost.cpu_ms:,.0f} CPU ms in {cost.wall_ms:,.0f} ms")

    def _ask(self, name: str, sql: str, times: int) -> None:
        self._oracle.answer(sql)
        self._step(name, partial(self._checked, sql), times)

    def _checked(self, sql: str, down: list[Site] | None = None) -> int:
        """The pin's replicas stand in for all rows of the sites that are down."""
        answer = self._root.client.query(sql, allow_partial=bool(down))
        _check_names("`missing_sites`", answer["missing_sites"], down or [])
        check(sql, answer["rows"], self._oracle.answer(sql))
        return int(answer["stats"]["link_bytes"])

    def _rank(self) -> int:
        answer = self._root.client.topk(STREAM, "code")
        found = [(item["key"], item["score"]) for item in answer["items"]]
        check("The top-k", found, self._oracle.answer(workload.TOP_CODES))
        return int(answer["stats"]["link_bytes"])

    def _write(self) -> None:
        def write(site: Site) -> None:
            site.append_table(STREAM, workload.rows_of(site.name), ["machine"])
            site.client.flush()

        self._tree.at_each_leaf(write)

    def _status(self) -> int:
        command = [sys.executable, "-m", "narrows", "status", "--url", self._root.url]
        shown = subprocess.run(command, capture_output=True, check=True).stdout
        listed = [site.name for site in self._tree.below if site.name.encode() in shown]
        _check_names("`narrows status`", listed, self._tree.below)
        return len(shown)

    def _preview(self) -> None:
        states = self._put(self._root, "/v1/fleet/plan?dry_run=true", _PLAN)["sites"]
        _check_names("The dry run", [s["site"] for s in states if s["changes"]], self._tree.below)

    def _apply(self) -> None:
        def has_it(site: Site) -> bool:
            return site.http.get(f"{site.url}/v1/resources/retention/keep").is_success

        def all_applied(root: Site) -> bool:
            states = root.http.get(f"{root.url}/v1/fleet/sites").json()["sites"]
            return sum(one["state"] == "applied" for one in states) == len(self._tree.below)

        self._put(self._root, "/v1/fleet/plan", _PLAN)
        await_each(self._tree.below, "the rule", has_it)
        await_each([self._root], "word that all have the rule", all_applied)

    def _give_table(self) -> None:
        version = self._root.client.put_table("machines", _TABLE, hand_down=True)["version"]
        await_each(
            self._tree.below,
            "the table",
            lambda site: [one["version"] for one in site.client.tables()] == [version],
        )

    def _pin(self) -> None:
        def has_every_row(root: Site) -> bool:
            rows = sum(one["rows"] for one in root.client.partitions() if one["stream"] == STREAM)
            return bool(rows == self.figures.sites * workload.MACHINES * workload.MINUTES)

        def has_sent(site: Site) -> bool:
            uplink = site.links().uplink
            return bool(uplink and uplink.link_bytes.up["replication"] > 1000)

        for site in [*self._tree.middles, self._root]:
            self._put(site, "/v1/resources/pin/all", {"stream": STREAM})
        await_each(self._tree.below, "sent its rows", has_sent)
        await_each([self._root], "every row", has_every_row)

    def _restart(self) -> None:
        self._root.restart(wait=False)
        self._root.wait_ready()
        self._tree.await_links()

    def _link_bytes(self) -> int:
        return sum(site.link_bytes.total for site in self._root.links().sites if site.link_bytes)

    def _put(self, site: Site, path: str, body: object) -> Any:
        return site.http.put(site.url + path, json=body).raise_for_status().json()


def _check_names(what: str, names: list[str], sites: list[Site]) -> None:
    if wrong := set(names) ^ {site.name for site in sites}:
        raise NarrowsError(f"{what} is wrong about {', '.join(sorted(wrong))}.")


def _connected(listing: str) -> list[str]:
    return [site["name"] for site in json.loads(listing)["sites"] if site["connected"]]


def _with_the_stream(listing: str) -> list[str]:
    streams = (one for one in json.loads(listing)["streams"] if one["name"] == STREAM)
    return [site["name"] for one in streams for site in one["sites"]]


def _connected_in_metrics(text: str) -> list[str]:
    lines = (line for line in text.splitlines() if line.startswith("narrows_site_connected{"))
    return [line.split('"')[1] for line in lines if line.endswith(" 1.0")]
