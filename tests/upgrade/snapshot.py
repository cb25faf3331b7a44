"""The snapshot of the public surface. To add to it: python -m tests.upgrade.snapshot"""

import sys
import tempfile
from pathlib import Path

from tests.upgrade import facts, kept
from tests.upgrade.declared_surface import declared
from tests.upgrade.served_surface import served

FOLDER = Path(__file__).parent / "surface"


def check(surface, folder=FOLDER):
    """`surface` has facts by the name of their file."""
    recorded = _recorded(surface, folder)
    broken = _listed(facts.breaks, recorded, surface)
    assert not broken, f"Programs that use these would break:\n{broken}"
    added = _listed(facts.additions, recorded, surface)
    assert not added, (
        f"These are new or wider. If they are to be public for good, run `make snapshot`:\n{added}"
    )


def refresh(surface, folder=FOLDER):
    recorded = _recorded(surface, folder)
    if broken := _listed(facts.breaks, recorded, surface):
        sys.exit(f"Nothing was written, since programs that use these would break:\n{broken}")
    folder.mkdir(exist_ok=True)
    for part, new in surface.items():
        (folder / f"{part}.txt").write_text(facts.render(facts.merged(recorded[part], new)))


def _recorded(surface, folder):
    paths = {part: folder / f"{part}.txt" for part in surface}
    return {part: facts.parse(at.read_text()) if at.exists() else {} for part, at in paths.items()}


def _listed(compare, recorded, surface):
    return "\n".join(
        f"  {part}: {line}" for part in surface for line in compare(recorded[part], surface[part])
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        kept.opened(kept.versions()[-1], Path(scratch)) as sites,
    ):
        sites.cloud.restart()
        sites.plant.restart()
        refresh(declared() | served(sites))
