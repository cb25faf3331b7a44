"""Plays a workload on a new cloud and its plants, and counts what crosses their links."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

from narrows.model.link import LINK_CHANGES
from narrows.model.replication import Strategy
from narrows_loadgen.demo.oracle import Oracle, census
from narrows_loadgen.demo.workload import PLANTS, Round, Workload
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.processes import wait_until
from narrows_loadgen.wire import Wire

_COPY_TIMEOUT_S = 120
_QUIET_S = 0.3


@dataclass(frozen=True)
class Outcome:
    socket_bytes: int
    """Both ways on all links, from the first handshake on, as counted by the proxies."""
    meter_bytes: int
    """The same, as counted by the cloud's broker."""
    meter_by_purpose: dict[str, int]
    bytes_while_writing: list[int]
    """On the socket, for each round. The first includes the handshakes."""
    bytes_while_asking: list[int]
    replicated_rows: dict[str, int]
    """By stream."""
    answers: int
    wrong_answers: list[str]


class Run:
    """Starts the sites at once, and waits for them only in `play`."""

    def __init__(
        self, fleet: Fleet, strategy: Strategy | None, plants: Sequence[str] = PLANTS
    ) -> None:
        """Without a `strategy`, every setting has its default."""
        self._fleet = fleet
        self._strategy = strategy
        self.cloud = fleet.start("cloud", wait=False, replication=strategy)
        self._wires = [Wire(self.cloud) for _ in plants]
        self.plants = [
            fleet.start(name, parent=wire, wait=False)
            for name, wire in zip(plants, self._wires, strict=True)
        ]

    def play(self, workload: Workload, oracle: Oracle) -> Outcome:
        self._fleet.wait()
        wrong: list[str] = []

        def ask(round_number: int, sql: str) -> None:
            answer = self.cloud.query_table(sql)
            if fault := oracle.difference(round_number, sql, answer):
                wrong.append(f"Round {round_number + 1}: {fault}: {sql}")

        rows, marks = 0, [0]
        for n, round_ in enumerate(workload.rounds):
            with ThreadPoolExecutor() as pool:
                loads = [pool.submit(_load, p, round_, workload.as_lines) for p in self.plants]
                rows += sum(load.result() for load in loads)
            if self._strategy == "replicate-all":
                # Rounds stand for minutes, in which it would have caught up.
                self.await_copies(rows)
            marks.append(self.settled_bytes())
            for sql in round_.queries:
                ask(n, sql)
            marks.append(self.settled_bytes())

        by_purpose = self._meter()
        replicated = self._replicated_rows()
        # The census is the demo's own check, not the workload, so it comes after the count.
        ask(len(workload.rounds) - 1, census(workload))
        answers = sum(len(round_.queries) for round_ in workload.rounds) + 1
        steps = [after - before for before, after in pairwise(marks)]
        return Outcome(
            socket_bytes=marks[-1],
            meter_bytes=sum(by_purpose.values()),
            meter_by_purpose=by_purpose,
            bytes_while_writing=steps[::2],
            bytes_while_asking=steps[1::2],
            replicated_rows=replicated,
            answers=answers,
            wrong_answers=wrong,
        )

    def _replicated_rows(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for partition in self.cloud.client.partitions():
            if partition["replica"] and partition["stream"] != LINK_CHANGES:
                rows[partition["stream"]] = rows.get(partition["stream"], 0) + partition["rows"]
        return rows

    def await_copies(self, rows: int) -> None:
        def copied() -> int:
            return sum(self._replicated_rows().values())

        wait_until(
            lambda: copied() >= rows,
            _COPY_TIMEOUT_S,
            lambda: f"replicate-all copied {copied()} of {rows} rows in {_COPY_TIMEOUT_S} s.",
        )

    def settled_bytes(self) -> int:
        """The proxies' count, once transfers in the background have ended."""
        before = -1
        while (socket_bytes := sum(wire.up + wire.down for wire in self._wires)) != before:
            before = socket_bytes
            time.sleep(_QUIET_S)
        return socket_bytes

    def _meter(self) -> dict[str, int]:
        by_purpose: dict[str, int] = {}
        for meter in (site.link_bytes for site in self.cloud.links().sites if site.link_bytes):
            for purpose, count in [*meter.up.items(), *meter.down.items()]:
                by_purpose[purpose] = by_purpose.get(purpose, 0) + count
        return by_purpose


def _load(plant: Site, round_: Round, as_lines: bool) -> int:
    """Write the plant's share of a round. Returns its rows."""
    writes = [write for write in round_.writes if write.plant == plant.name]
    for write in writes:
        if as_lines:
            plant.client.write_lines(write.lines)
        else:
            plant.append_table(write.stream, write.table, write.tags)
    if round_.sealed:
        plant.client.flush()
    return sum(write.table.num_rows for write in writes)
