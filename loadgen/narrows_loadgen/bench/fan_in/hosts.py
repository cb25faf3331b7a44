"""Starts a fleet's sites in a few processes, which take turns."""

import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from narrows_loadgen.processes import Process, Start

HOSTS = 10

_PREFIX = "NARROWS_"


class Hosts:
    """`start` stands in for `Process`. So to kill a site is to kill all that share its host."""

    def __init__(self, start_host: Start) -> None:
        self._start_host = start_host
        self._turns = itertools.cycle(range(HOSTS))
        self._hosts: dict[int, tuple[Process, Path]] = {}

    def start(self, command: Sequence[str], log: Path, env: Mapping[str, str]) -> Process:
        """The log of a host's first site is that of them all."""
        if (turn := next(self._turns)) not in self._hosts:
            (orders := log.with_name("orders")).touch()
            host = [sys.executable, "-m", f"{__package__}.host", str(orders)]
            plain = {name: value for name, value in env.items() if not name.startswith(_PREFIX)}
            self._hosts[turn] = self._start_host(host, log, plain), orders
        process, orders = self._hosts[turn]
        settings = dict(flag[2:].split("=", 1) for flag in command if flag.startswith("--"))
        for name, value in env.items():
            if name.startswith(_PREFIX):
                settings[name.removeprefix(_PREFIX).lower()] = value
        with orders.open("a") as file:
            file.write(f"{json.dumps(settings)}\n")
        return process
