"""Keeps down what a process loads, and keeps the garbage collector away from it."""

import dis
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import distribution
from types import FrameType, ModuleType

_DATAFRAMES = ("pandas", "polars")
_PROBERS = ("pyarrow", "duckdb")


@contextmanager
def lasting() -> Iterator[None]:
    """For making what lives as long as the process. No collection searches it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_less_often() -> None:
    """So that the objects of a request to some hundred sites die before they count as old.

    Each would otherwise set off a search of the whole heap, which stops the event loop.
    """
    gc.set_threshold(10_000)


def spare_dataframes() -> None:
    """Call this first in a process, so that it never loads pandas or Polars unasked.

    pyarrow and DuckDB import pandas, where it is installed, just to see whether a value is one of
    its own. From here on they find none when narrows calls them. An `import pandas` still works,
    and so does a `to_pandas()` in a user's operator.
    """
    if not any(isinstance(finder, _Doorman) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Doorman())


class _Doorman(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _DATAFRAMES:
            return None
        asker = sys._getframe(1)
        while asker.f_back and _package(asker) in ("importlib", *_PROBERS):
            asker = asker.f_back
        # Compiled code leaves no frame, so its probe seems to come from whoever called it.
        is_stated = _is_importing(asker, name)
        if not is_stated and _package(asker) in _own_packages():
            raise ModuleNotFoundError(f"narrows has no use for {name} here", name=name)
        spec = PathFinder.find_spec(name) if name == "pandas" and is_stated else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _PandasLoader(name, spec.loader.path)
        return spec


class _PandasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        # pyarrow remembers that it found no pandas, and would take a Series for a plain sequence.
        # Needing pandas makes it look again.
        if pyarrow := sys.modules.get("pyarrow"):
            pyarrow.nulls(0).to_pandas()


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__package__")).partition(".")[0]


def _is_importing(frame: FrameType, package: str) -> bool:
    """Whether the frame is at a statement that imports the package, or a part of it."""
    if not any(name.startswith(package) for name in frame.f_code.co_names):
        return False
    step = next(one for one in dis.get_instructions(frame.f_code) if one.offset >= frame.f_lasti)
    return step.opname == "IMPORT_NAME" and step.argval.partition(".")[0] == package


@cache
def _own_packages() -> frozenset[str]:
    return frozenset(one.module.partition(".")[0] for one in distribution("narrows").entry_points)
