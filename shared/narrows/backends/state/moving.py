"""Taking a site's state along when it changes from one store to another."""

from collections.abc import Iterable

from narrows.backends.state import StateStore
from narrows.model.names import fold


async def move(source: StateStore, target: StateStore, kinds: Iterable[str]) -> int:
    """Empty `source` of `kinds`, and return how many resources `target` gained.

    Where both have a name, the target's stays. A copy takes a new version from the target. After a
    crash or Unavailable, call it again before anything else writes to either store.
    """
    copied = 0
    for kind in kinds:
        resources = await source.resources(kind)
        held = {fold(resource.name) for resource in await target.resources(kind)}
        for resource in sorted(resources, key=lambda resource: resource.version):
            if fold(resource.name) not in held:
                await target.put(kind, resource.name, resource.spec)
                copied += 1
            await source.delete(kind, resource.name)
    return copied
