"""Takes a pipeline from one version to the next within its process."""

import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from narrows.formats.ipc import unpack
from narrows.model.errors import Conflict
from narrows_analytics.engine.assembly import Assembly
from narrows_analytics.engine.runner import Runner
from narrows_analytics.messages import Design, Start


class Versions:
    def __init__(
        self,
        assemble: Callable[[Design, Sequence[Assembly]], Assembly],
        max_bytes: int,
        began_at: float,
    ) -> None:
        """`began_at` is when the process did, by the wall clock."""
        self._assemble, self._max_bytes, self._began_at = assemble, max_bytes, began_at
        self._made: list[Assembly] = []
        """The one that runs, and then any that is prepared."""
        self.runner: Runner | None = None

    def prepare(self, design: Design) -> None:
        """While the last version runs. Raises NarrowsError if this process cannot have it."""
        if self._made:
            _check_code(self._began_at)
        self._made = [*self._made[:1], self._assemble(design, self._made)]

    def start(self, start: Start) -> Runner:
        """Every epoch of the last version must have been committed."""
        if not (self._made[1:] and self._made[-1].design == start.design):
            self.prepare(start.design)
        self._made = self._made[-1:]
        chunks = {name: unpack(content) for name, content in start.chunks.items()}
        if self.runner:
            chunks |= self.runner.chunks
            self.runner.push(None)
        self.runner = Runner(self._made[0], start.state, chunks, self._max_bytes)
        return self.runner


def _check_code(began_at: float) -> None:
    """Python never loads a module twice, so an operator's new release needs a new process."""
    importlib.invalidate_caches()
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and spec.has_location and _changed_at(Path(spec.origin)) > began_at:
            raise Conflict(f"{spec.name} has changed since it was loaded.")


def _changed_at(path: Path) -> float:
    """For a file that is gone, or lies in an archive, that of what holds it."""
    return next(one for one in (path, *path.parents) if one.exists()).stat().st_ctime
