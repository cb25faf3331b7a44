"""Each kind of fault, as a block: entering it does the harm, and leaving it mends that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil

from narrows.model.errors import NarrowsError
from narrows_loadgen.faults.damage import WAYS, Damage
from narrows_loadgen.faults.layout import SPLIT
from narrows_loadgen.faults.rig import Rig, listed
from narrows_loadgen.faults.schedule import Fault
from narrows_loadgen.site import SERVICES, Site

_DAY_S = 86_400
_JUMPS_S = (90, 3600, 2 * _DAY_S, 400 * _DAY_S)
_GROUP_MAGIC = b"NWAL"


class Missed(Exception):
    """There was nothing to harm at that moment."""


class Unnoticed(Exception):
    """A site has started on a folder that it had to refuse, or refused it without saying why."""


class Harm(NamedTuple):
    what: str
    sign: str = ""


_Block = Iterator[Harm]


def inject(rig: Rig, fault: Fault) -> AbstractContextManager[Harm]:
    block = contextmanager(_BLOCKS[fault.kind])
    return block(rig, rig.sites[fault.site], Random(fault.seed))


def _kill(_: Rig, site: Site, pick: Random) -> _Block:
    service = pick.choice([None, "datastore", *SERVICES]) if site.name == SPLIT else None
    site.kill(service)
    yield Harm(service or "all")
    site.restart(wait=False)


def _power_cut(rig: Rig, site: Site, _: Random) -> _Block:
    site.kill()
    rig.disks[site.name].cut_power()
    yield Harm("all")
    site.restart(wait=False)


def _stop(_: Rig, site: Site, __: Random) -> _Block:
    site.stop()
    yield Harm("all")
    site.restart(wait=False)


def _freeze(_: Rig, site: Site, pick: Random) -> _Block:
    service = pick.choice(SERVICES)
    process = psutil.Process(site.pid_of(service))
    frozen = [process, *process.children(recursive=True)]
    _to_each(frozen, psutil.Process.suspend)
    yield Harm(service if site.name == SPLIT else "all")
    _to_each(frozen, psutil.Process.resume)


def _kill_workers(_: Rig, site: Site, __: Random) -> _Block:
    if not (workers := psutil.Process(site.pid_of("datastore")).children()):
        raise Missed
    _to_each(workers, psutil.Process.kill)
    yield Harm(f"{len(workers)} of them", "worker died")


def _cut(rig: Rig, site: Site, _: Random) -> _Block:
    rig.uplinks[site.name].cut()
    yield Harm("the uplink")
    rig.uplinks[site.name].mend()


def _slow(rig: Rig, site: Site, pick: Random) -> _Block:
    bits_per_s, round_trip_s = pick.choice([16_000, 64_000, 256_000]), pick.choice([0.1, 0.6, 2])
    rig.uplinks[site.name].reshape(bits_per_s, round_trip_s)
    yield Harm(f"{bits_per_s} bit/s, {round_trip_s} s there and back")
    rig.uplinks[site.name].reshape()


def _half_open(rig: Rig, site: Site, _: Random) -> _Block:
    rig.uplinks[site.name].strand()
    yield Harm("the uplink")


def _full_disk(rig: Rig, site: Site, pick: Random) -> _Block:
    spare_blocks = pick.choice([0, 1, 3, 10])
    rig.disks[site.name].fill(spare_blocks)
    yield Harm(f"{spare_blocks} blocks left")
    rig.disks[site.name].free()


def _clock(rig: Rig, site: Site, pick: Random) -> _Block:
    ahead_s = pick.choice(_JUMPS_S) * pick.choice([1, -1])
    rig.clocks[site.name].set(ahead_s)
    yield Harm(f"{ahead_s:+} s")
    rig.clocks[site.name].set(0)


def _restart_of(name: str) -> Callable[[Rig, Site, Random], _Block]:
    def restart(rig: Rig, _: Site, __: Random) -> _Block:
        rig.servers[name].kill()
        yield Harm("killed")
        rig.servers[name].launch()

    return restart


def _damage_cache(_: Rig, site: Site, pick: Random) -> _Block:
    """Nobody mends it."""
    folder, way, is_stopped = _folder(site), pick.choice(WAYS), pick.random() < 0.25
    replicas = _listed(site, replicas=True)
    patterns = ("latest/*/tags.arrows", "resources-*.json", "outbox/*", "incoming/*")
    if is_stopped:
        site.kill("datastore")
    sorts = [replicas] * len(patterns) + [sorted(folder.glob(one)) for one in patterns]
    try:
        damage = _spoil([pick.choice(paths) for paths in sorts if paths], way, pick)
    finally:
        site.restart(wait=False)
    yield Harm(f"{damage.path.relative_to(folder)} {way}{' while down' * is_stopped}")


def _damage_data(_: Rig, site: Site, pick: Random) -> _Block:
    target = pick.choice([_damage_partition] * 4 + [_damage_log, _lose_catalog])
    yield from target(site, pick)


def _damage_partition(site: Site, pick: Random) -> _Block:
    damage = _spoil(_listed(site, replicas=False), way := pick.choice(WAYS), pick)
    yield Harm(f"a partition {way}", damage.path.name)
    # One that had been read just before may have been compacted away since.
    if way == "deleted" or damage.path.exists():
        damage.undo()


def _damage_log(site: Site, pick: Random) -> _Block:
    site.kill("datastore")
    for path in sorted(_folder(site).glob("wal/*.wal")):
        damage = Damage(path)
        # The last group is spared: damage there cannot be told from a write that was cut short.
        if (last := damage.content.rfind(_GROUP_MAGIC)) > 0:
            damage.do("flipped", pick, before=damage.content.rfind(_GROUP_MAGIC, 0, last) or 12)
            yield from _refused(site, Harm("the log flipped", path.name), [damage])
            return
    site.restart(wait=False)
    yield Harm("only killed, as the log was empty")


def _lose_catalog(site: Site, pick: Random) -> _Block:
    if not _listed(site, replicas=False):
        raise Missed
    site.kill("datastore")
    damages = [Damage(path) for path in _folder(site).glob("catalog.sqlite*")]
    for damage in damages:
        damage.do("deleted", pick)
    yield from _refused(site, Harm("the catalog deleted", "catalog.sqlite"), damages)


def _refused(site: Site, harm: Harm, damages: list[Damage]) -> _Block:
    said = site.log().count(harm.sign)
    site.restart(wait=False)
    yield harm
    with suppress(NarrowsError):
        site.wait_ready()
    is_refused = any(site.exit_codes()) and site.log().count(harm.sign) > said
    site.kill("datastore")
    for damage in damages:
        damage.undo()
    site.restart(wait=False)
    if not is_refused:
        raise Unnoticed(f"With {harm.what}, {site.name} did not refuse to start and name it.")


def _spoil(paths: list[Path], way: str, pick: Random) -> Damage:
    for path in pick.sample(paths, len(paths)):
        with suppress(FileNotFoundError):
            if (damage := Damage(path)).content:
                damage.do(way, pick)
                return damage
    raise Missed


def _listed(site: Site, *, replicas: bool) -> list[Path]:
    names = [Path(one["file"]).name for one in listed(site, replicas=replicas)]
    return [_folder(site) / "partitions" / name for name in names]


def _folder(site: Site) -> Path:
    return site.folder_of("datastore") / "datastore"


def _to_each(processes: list[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)


_BLOCKS: dict[str, Callable[[Rig, Site, Random], _Block]] = {
    "kill": _kill,
    "power-cut": _power_cut,
    "stop": _stop,
    "freeze": _freeze,
    "kill-workers": _kill_workers,
    "cut": _cut,
    "slow": _slow,
    "half-open": _half_open,
    "full-disk": _full_disk,
    "clock": _clock,
    "damage-cache": _damage_cache,
    "damage-data": _damage_data,
    "kafka": _restart_of("kafka"),
    "redis": _restart_of("redis"),
}
