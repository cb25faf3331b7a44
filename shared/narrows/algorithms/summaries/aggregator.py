"""The interface of every aggregator, and finding them by name. What `__all__` lists is public."""

import inspect
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, ClassVar, Self

import orjson

from narrows.model.errors import BadInput, NarrowsError

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["Aggregator", "DamagedSummary", "covers", "create", "deserialise"]

ENTRY_POINTS = "narrows.aggregators"

_FRAME = struct.Struct("<IH")
_MAX_STEPS = 64


class DamagedSummary(NarrowsError):
    pass


class Aggregator(ABC):
    """A summary of rows, whose size does not follow their number.

    Its constructor takes its `settings` as keywords, and raises ValueError for ones out of range.
    However the rows are divided and in whatever order the parts merge, answers keep to `error`.
    """

    kind: ClassVar[str]
    """The name of its entry point."""
    finest: ClassVar[dict[str, Any]] = {}
    """The settings that decide its error, at their finest. Coarsening them passes the defaults."""
    error_is_a_share: ClassVar[bool] = True
    """If so, a requirement's `error` must be less than 1."""

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """JSON, for an empty one of its present precision."""

    @property
    @abstractmethod
    def error(self) -> float:
        """How far an answer may be off, in the kind's own terms. 0 is exact."""

    @abstractmethod
    def add(self, rows: "pa.Table") -> None:
        """Columns go by position. Raises BadInput, having added nothing, if they do not fit."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in another's rows, at the coarser of the two precisions. The other is unchanged."""

    @abstractmethod
    def coarsen(self) -> bool:
        """Give up one step of precision for size. False if there is none left to give."""

    @abstractmethod
    def query(self) -> "pa.Table":
        """Each kind adds keywords of its own, with defaults."""

    @abstractmethod
    def content(self) -> bytes:
        """All of its state but the settings."""

    @abstractmethod
    def restore(self, content: bytes) -> None:
        """The inverse of `content`, for one that is empty and has the same settings."""

    @property
    def bound(self) -> float:
        """The `error` to expect of these settings once it has many rows."""
        return self.error

    def estimate_bytes(self, rows: float) -> float:
        """About what it would take on disk with so many rows, all different."""
        return min(8 * rows, 2**14)

    def steps(self) -> list[dict[str, Any]]:
        """Its settings, and then those after each `coarsen`.

        A kind overrides this only if an empty one does not coarsen as a full one does.
        """
        empty = type(self)(**self.settings)
        found = [empty.settings]
        while len(found) < _MAX_STEPS and empty.coarsen():
            found.append(empty.settings)
        return found

    def serialise(self) -> bytes:
        header = orjson.dumps([self.kind, self.settings])
        body = header + self.content()
        return _FRAME.pack(zlib.crc32(body), len(header)) + body


def create(kind: str, /, **settings: Any) -> Aggregator:
    try:
        return _kind(kind)(**settings)
    except (TypeError, ValueError) as error:
        known = inspect.signature(_kind(kind)).parameters
        if unknown := sorted(settings.keys() - known):
            listed = ", ".join(known) or "none"
            raise BadInput(
                f"The setting {unknown[0]!r} is not valid. {kind!r} has {listed}."
            ) from None
        raise BadInput(f"The settings of {kind!r} are not valid: {error}.") from None


def covers(form: str, fine: Mapping[str, Any], coarse: Mapping[str, Any]) -> bool:
    """Whether zero or more `coarsen` steps take the first settings to the second.

    Defaults complete both. Raises BadInput as `create` does.

    >>> covers("quantiles", {"k": 400}, {"k": 100}), covers("quantiles", {"k": 400}, {"k": 300})
    (True, False)
    """
    return _steps(form, settings_key(coarse))[0] in _steps(form, settings_key(fine))


def deserialise(serialised: bytes) -> Aggregator:
    """Raises DamagedSummary, or BadInput for a kind that is not installed."""
    try:
        (checksum, header_bytes), body = _FRAME.unpack_from(serialised), serialised[_FRAME.size :]
        if zlib.crc32(body) != checksum:
            raise ValueError("its checksum is wrong")
        kind, settings = orjson.loads(body[:header_bytes])
        aggregator = _kind(kind)(**settings)
        aggregator.restore(body[header_bytes:])
    except (struct.error, TypeError, ValueError, LookupError, RuntimeError, OSError) as error:
        raise DamagedSummary(f"A summary cannot be read: {error}.") from error
    return aggregator


def kinds() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def settings_key(settings: Mapping[str, Any]) -> bytes:
    """Equal for equal settings."""
    try:
        return orjson.dumps(dict(settings), option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise BadInput(f"An aggregator's settings must be JSON: {error}.") from None


@lru_cache(maxsize=4096)
def _steps(form: str, settings: bytes) -> list[bytes]:
    return list(map(settings_key, create(form, **orjson.loads(settings)).steps()))


@cache
def _kind(name: str) -> type[Aggregator]:
    for point in entry_points(group=ENTRY_POINTS, name=name):
        try:
            found: type[Aggregator] = point.load()
        except (ImportError, AttributeError) as error:
            raise BadInput(
                f"The aggregator {name!r} does not load: {error}. Reinstall it."
            ) from None
        return found
    raise BadInput(f"There is no aggregator {name!r}. Choose from {', '.join(kinds())}.")
