"""Plays a schedule on a real fleet, and records the history."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

from narrows.model.errors import NarrowsError
from narrows_loadgen.faults.clients import Clients
from narrows_loadgen.faults.history import Finding, History, Injection, Query, Shape
from narrows_loadgen.faults.injection import Missed, Unnoticed, inject
from narrows_loadgen.faults.layout import SPLIT, STREAMS, TIERS
from narrows_loadgen.faults.rig import Rig, listed
from narrows_loadgen.faults.schedule import Episode, Fault, steps
from narrows_loadgen.processes import wait_until

_RECOVERY_S = 120
_POLL_S = 0.1
_LOG_TAIL = 1500


def run(
    folder: Path,
    episodes: Sequence[Episode],
    seed: int,
    kafka_libs: Path,
    history: History,
    say: Callable[[str], None],
) -> None:
    """It adds to `history` as it goes, so that an interrupted run has one too."""
    with ExitStack() as outer, ExitStack() as cleanup:
        rig = Rig(folder, [fault for one in episodes for fault in one], kafka_libs, cleanup)
        started = time.monotonic()

        def now_s() -> float:
            return time.monotonic() - started

        urls = {name: site.url for name, site in rig.sites.items()}
        clients = Clients(urls, seed, history, now_s)
        outer.callback(clients.close)
        cleanup.callback(clients.abandon)
        _Campaign(rig, clients, history, now_s, say).play(episodes)


class _Campaign:
    def __init__(
        self,
        rig: Rig,
        clients: Clients,
        history: History,
        now_s: Callable[[], float],
        say: Callable[[str], None],
    ) -> None:
        self._rig, self._clients, self._history = rig, clients, history
        self._now_s, self._say = now_s, say

    def play(self, episodes: Sequence[Episode]) -> None:
        try:
            self._clients.start_writers()
            self._recover()
            self._clients.start_readers()
            self._recover()
            wait_until(self._has_files, _RECOVERY_S, lambda: "Nothing is sealed and copied.", 1)
            for episode in episodes:
                self._strike(episode)
                self._recover({fault.site for fault in episode if fault.kind == "full-disk"})
            self._clients.finish()
            self._read_everything()
            for name in TIERS[:-1]:
                replicas = listed(self._rig.sites[name], replicas=True)
                self._history.replica_rows[name] = sum(one["rows"] for one in replicas)
        except NarrowsError as error:
            self._note("stuck", str(error))
        for name, site in self._rig.sites.items():
            for line in site.log().splitlines():
                if "Traceback" in line:
                    self._note("traceback", f"{name} logged {line[-_LOG_TAIL:]}")

    def _has_files(self) -> bool:
        sites = self._rig.sites
        own = all(listed(site, replicas=False) for site in sites.values())
        return own and bool(listed(sites[SPLIT], replicas=True))

    def _strike(self, episode: Episode) -> None:
        last_s = 0.0
        under_way: dict[Fault, ExitStack] = {}
        for at_s, fault in steps(episode):
            # A step that takes long delays the rest, and so shortens no fault.
            time.sleep(at_s - last_s)
            last_s = at_s
            if fault not in under_way:
                under_way[fault] = self._begin(fault)
                continue
            try:
                under_way[fault].close()
            except Unnoticed as error:
                self._note("unnoticed", str(error))

    def _begin(self, fault: Fault) -> ExitStack:
        """Closing it mends the fault."""
        mending, began_s = ExitStack(), self._now_s()
        injection = Injection(fault.kind, fault.site, "nothing to harm", began_s)
        mending.callback(lambda: setattr(injection, "ended_s", self._now_s()))
        with suppress(Missed):
            injection.what, injection.sign = mending.enter_context(inject(self._rig, fault))
            self._history.injections.append(injection)
        self._say(f"{began_s:7.1f} s  {fault.kind} at {fault.site}: {injection.what}")
        return mending

    def _recover(self, were_full: Collection[str] = ()) -> None:
        """Until every client has been served again."""
        healed_s, excused = self._now_s(), set(were_full)

        def is_well() -> bool:
            for name, site in self._rig.sites.items():
                if all(code is None for code in site.exit_codes()):
                    continue
                if name not in excused:
                    raise NarrowsError(f"{name} has ended by itself:\n{site.log()[-_LOG_TAIL:]}")
                self._say(f"{name} ended on its full disk: {site.log().splitlines()[-1]}")
                excused.remove(name)
                site.restart(wait=False)
            return not self._clients.unserved_since(healed_s)

        def failure() -> str:
            waiting = ", ".join(self._clients.unserved_since(healed_s))
            return f"{_RECOVERY_S} s after the faults had ended, these were not served: {waiting}."

        wait_until(is_well, _RECOVERY_S, failure, _POLL_S)
        # No client needs a manager, Kafka or Redis, but the next episode may strike them.
        for server in self._rig.servers.values():
            server.start()
        for site in self._rig.sites.values():
            site.wait_ready()

    def _read_everything(self) -> None:
        for site, stream, shape in product(TIERS, STREAMS, get_args(Shape)):
            query = Query(site, stream, shape)
            failure = partial("There is no whole answer to {}.".format, query)
            wait_until(partial(self._clients.ask, query), _RECOVERY_S, failure, poll_s=1)

    def _note(self, kind: str, detail: str) -> None:
        self._history.incidents.append(Finding(kind, self._now_s(), detail))
