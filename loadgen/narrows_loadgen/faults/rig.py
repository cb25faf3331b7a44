"""The fleet, with the wires, disks, clocks and servers that its faults need."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from narrows_loadgen.faults.clock import Clock
from narrows_loadgen.faults.disk import Disk
from narrows_loadgen.faults.layout import SPLIT, STREAMS, TIERS
from narrows_loadgen.faults.schedule import Fault
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.servers import Kafka, Redis
from narrows_loadgen.site import SERVICES
from narrows_loadgen.wire import Wire

_ON_DISKS = ("full-disk", "power-cut")
_EVERYWHERE: dict[str, Any] = {
    "services": ",".join(SERVICES),
    "partition_rows": 500,
    "seal_after_s": 3,
    "heartbeat_s": 1,
    "query_workers": 1,
    "query_timeout_s": 30,
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "cloud": {"min_free_bytes": "4MiB", "replication_window_s": 20},
    "plant": {"min_free_bytes": "4MiB", "replication": "replicate-all"},
    # With no margin, writes go on until the last block has gone.
    "line": {"min_free_bytes": 1},
}


def lacking(kinds: Collection[str], kafka_libs: Path) -> dict[str, str]:
    """The kinds that this machine cannot do, each with the reason."""
    no_disks = Disk.absent() if set(kinds) & set(_ON_DISKS) else None
    reasons = dict.fromkeys(_ON_DISKS, no_disks)
    reasons |= {"clock": Clock.absent(), "kafka": Kafka.lacks(kafka_libs), "redis": Redis.absent()}
    return {kind: reason for kind in kinds if (reason := reasons.get(kind))}


def listed(site: Site, *, replicas: bool) -> list[dict[str, Any]]:
    """Its own partitions, or its replicas, of the streams that are written."""
    listing = site.client.partitions()
    return [one for one in listing if one["stream"] in STREAMS and one["replica"] == replicas]


class Rig:
    """All that it starts or mounts is in `folder`, and ends with `cleanup`."""

    def __init__(
        self, folder: Path, faults: Sequence[Fault], kafka_libs: Path, cleanup: ExitStack
    ) -> None:
        def struck_by(*kinds: str) -> set[str]:
            return {fault.site for fault in faults if fault.kind in kinds}

        self.disks = {
            site: cleanup.enter_context(closing(Disk(folder / "disks" / site)))
            for site in struck_by(*_ON_DISKS)
        }
        self.clocks = {site: Clock(folder / "clocks" / site) for site in struck_by("clock")}
        self.servers: dict[str, Kafka | Redis] = {}
        backends = {}
        if struck_by("kafka"):
            self.servers["kafka"] = kafka = Kafka(folder / "kafka", kafka_libs)
            backends["kafka_brokers"] = kafka.address
        if struck_by("redis"):
            self.servers["redis"] = redis = Redis(folder / "redis")
            backends["redis_url"] = redis.url
        for server in self.servers.values():
            cleanup.enter_context(closing(server)).start()

        fleet = cleanup.enter_context(Fleet(folder / "sites"))
        self.sites: dict[str, Site] = {}
        self.uplinks: dict[str, Wire] = {}
        for name in TIERS:
            if fleet.sites:
                self.uplinks[name] = Wire(fleet.sites[-1])
            own: dict[str, Any] = _SETTINGS[name] | (backends if name == SPLIT else {})
            self.sites[name] = fleet.start(
                name,
                parent=self.uplinks.get(name),
                split=name == SPLIT,
                wait=False,
                disk=self.disks[name].folder if name in self.disks else None,
                env=self.clocks[name].env if name in self.clocks else None,
                **_EVERYWHERE | own,
            )
        fleet.wait()
