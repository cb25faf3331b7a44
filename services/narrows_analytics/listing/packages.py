"""The operators of installed packages. Their code never runs in this process."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.operators import ENTRY_POINTS, Declared, OperatorInfo
from narrows.runtime.worker_process import WorkerProcess

IMPORT_TIMEOUT_S = 20
KEEP_S, KEEP_ERROR_S = 600, 60
"""How long a description holds while nothing is installed, for code that is edited in place."""

_DESCRIBER = "narrows_analytics.listing.describer"


class _Installed(NamedTuple):
    name: str
    target: str
    provider: str
    version: str
    changed_ns: int
    """When a package last came to its folder or left, as one that it imports might."""


class Packages:
    def __init__(
        self, folder: Path, memory_bytes: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._folder, self._memory_bytes, self._clock = folder, memory_bytes, clock
        self._known: dict[_Installed, tuple[float, OperatorInfo]] = {}
        self._worker: WorkerProcess | None = None
        self._lock = asyncio.Lock()

    async def operators(self) -> list[OperatorInfo]:
        async with self._lock:
            installed, now = await asyncio.to_thread(_installed), self._clock()
            self._known = {k: v for k, v in self._known.items() if k in installed and now < v[0]}
            try:
                for one in installed:
                    if one not in self._known:
                        info = await self._describe(one)
                        keep_s = KEEP_ERROR_S if info.error else KEEP_S
                        self._known[one] = self._clock() + keep_s, info
            finally:
                await self._end_worker()
            return [self._known[one][1] for one in installed]

    async def _describe(self, one: _Installed) -> OperatorInfo:
        info = OperatorInfo(
            name=one.name, origin="package", provider=one.provider, version=one.version
        )
        if isinstance(outcome := await self._import(one.target), Declared):
            return info.model_copy(update=outcome.model_dump(exclude={"name", "version"}))
        # Whatever it has left behind must not fail the next one.
        await self._end_worker()
        return info.model_copy(update={"error": outcome})

    async def _import(self, target: str) -> Declared | str:
        try:
            self._worker = self._worker or await asyncio.to_thread(
                WorkerProcess, _DESCRIBER, self._folder, self._memory_bytes
            )
        except OSError as error:
            raise Unavailable(
                f"Cannot start the process that lists operators: {error.strerror}. Try again."
            ) from error
        try:
            async with asyncio.timeout(IMPORT_TIMEOUT_S):
                outcome: Declared | NarrowsError = await asyncio.to_thread(self._worker.do, target)
        except TimeoutError:
            return (
                f"Importing {target} took over {IMPORT_TIMEOUT_S:g} s. Move slow work into the "
                "operator's __init__."
            )
        except (EOFError, OSError):
            return (
                f"Importing {target} ended its process. Mend its package, or raise "
                "pipeline_memory_bytes."
            )
        return outcome.detail if isinstance(outcome, NarrowsError) else outcome

    async def _end_worker(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.process.kill()
            await asyncio.to_thread(worker.end)


def _installed() -> list[_Installed]:
    found = []
    for point in entry_points(group=ENTRY_POINTS):
        if dist := point.dist:
            # A package may be removed just now.
            with suppress(OSError):
                changed_ns = Path(str(dist.locate_file(""))).stat().st_mtime_ns
                name, version = dist.name or "", dist.version or ""
                found.append(_Installed(point.name, point.value, name, version, changed_ns))
    return found
