"""Real sites on loopback, for tests, the demo and benchmarks.

with Fleet(folder) as fleet:
    cloud = fleet.start("cloud", replication="ship-only")
    plant = fleet.start("plant-a", parent=cloud, split=True, partition_rows=500)
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from narrows_loadgen.processes import Start
from narrows_loadgen.site import Site, parent_url
from narrows_loadgen.wire import Wire

__all__ = ["Fleet", "Site"]


class Fleet:
    """Keeps data and logs in `folder`. On leaving, it kills its sites and closes their wires."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        self.sites: list[Site] = []
        self._unawaited: list[Site] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def start(
        self,
        name: str,
        *,
        parent: Site | Wire | str | None = None,
        split: bool | Sequence[str] = False,
        wait: bool = True,
        disk: Path | None = None,
        env: Mapping[str, str] | None = None,
        start: Start | None = None,
        **settings: Any,
    ) -> Site:
        """Start a site in new folders. `settings` are the only NARROWS_* variables that it gets.

        `split` names the services to run, each in a process and a folder of its own; True means
        the datastore, the broker and the manager. With `wait=False`, start several sites and then
        call `wait`. With `disk`, its data goes there, apart from its logs. `env` has further
        variables for its processes, and `start` another way to start them.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        prefix = re.sub(r"[^A-Za-z0-9-]", "_", name)[:40]
        folder = Path(tempfile.mkdtemp(prefix=f"{prefix}.", dir=self.folder))
        if isinstance(parent, Wire):
            self._cleanup.callback(parent.close)
        site = Site(name, folder, parent, split, settings, disk or folder, env or {}, start)
        self._cleanup.callback(site.close)

        target = parent.target_url if isinstance(parent, Wire) else parent_url(parent)
        for other in self.sites:
            if target and other.url_of("broker") == target.rstrip("/"):
                site.above = other
                other.below.append(site)
        self.sites.append(site)
        site.restart(wait=wait)
        if not wait:
            self._unawaited.append(site)
        return site

    def wait(self) -> None:
        """Until every site started with `wait=False` is ready and linked, as `Site.wait` says."""
        sites, self._unawaited = self._unawaited, []
        for site in sites:
            site.wait_ready()
        for site in sites:
            site.wait()
