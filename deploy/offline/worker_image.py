"""Makes a small worker image of the Python that runs this, for a machine with no registry.

    python -m deploy.offline.worker_image ENGINE NAME [FILE_OR_FOLDER]...

It has what a worker needs of narrows, and the further files, which are put on Python's path.
"""

import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from docker import APIClient
from packaging.requirements import Requirement

_NEEDED = ("aiokafka", "psutil", "pyarrow", "pydantic")
_SOURCES = ("narrows", "narrows_analytics", "narrows_loadgen")
_UNUSED = re.compile(r"/(tests?|include|idlelib|ensurepip|config-[^/]*)/|flight|\.pth$")
_LIBRARY = "/opt/worker"


def _python() -> Iterator[Path]:
    yield Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    for path in library.rglob("*"):
        inner = f"/{path.relative_to(library)}"
        if path.is_file() and "-packages/" not in inner and not _UNUSED.search(inner):
            yield path


def _with_requirements(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield name
        stated = map(Requirement, distribution(name).requires or ())
        needed = (
            one.name for one in stated if not one.marker or one.marker.evaluate({"extra": ""})
        )
        yield from _with_requirements(needed)


def _packages(further: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file, and its place on Python's path."""
    for package in map(distribution, {"narrows", *_with_requirements(_NEEDED)}):
        for file in package.files or ():
            if ".." not in file.parts and not _UNUSED.search(f"/{file}"):
                yield Path(str(package.locate_file(file))), Path(file)
    sources = [Path(spec.origin or "").parent for spec in map(find_spec, _SOURCES) if spec]
    for top in (*sources, *further):
        yield from ((path, path.relative_to(top.parent)) for path in (top, *top.rglob("*")))


def _linked(programs: Sequence[Path]) -> set[Path]:
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return set(map(Path, re.findall(r"(/\S+) \(0x", listed)))


def build(engine: str, name: str, further: Sequence[Path] = ()) -> None:
    python = Path(sys.executable).resolve()
    files = {str(path): path for path in _python()}
    files |= {f"{_LIBRARY}/{place}": path for path, place in _packages(further) if path.is_file()}
    packed = {path.resolve() for path in files.values()}
    linked = _linked([python, *(path for path in packed if ".so" in path.suffixes)])
    files |= {str(path.parent.resolve() / path.name): path for path in linked}
    files |= {str(path): path for path in linked if path.name.startswith("ld-")}
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        with tarfile.open(archive.name, "w", dereference=True) as tar:
            for place, path in files.items():
                if (
                    place.startswith(_LIBRARY)
                    or Path(place) == path
                    or path.resolve() not in packed
                ):
                    tar.add(path, place)
            link = tarfile.TarInfo("bin/python")
            link.type, link.linkname = tarfile.SYMTYPE, str(python)
            tar.addfile(link)
            scratch = tarfile.TarInfo("tmp")
            scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(scratch)
        changes = [f"ENV PATH=/bin PYTHONPATH={_LIBRARY}", "USER 10001:10001"]
        with closing(APIClient(engine, "auto", timeout=300)) as client:
            client.import_image_from_file(archive.name, name, changes=changes)
            if not client.images(name):
                raise RuntimeError(f"The engine has not taken {name}. See its log.")


if __name__ == "__main__":
    build(sys.argv[1], sys.argv[2], [Path(one).resolve() for one in sys.argv[3:]])
