"""The triggers that are in force, and how far each has got."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from narrows.model.coverage import Position
from narrows.model.errors import BadInput
from narrows.model.names import fold
from narrows.model.triggers import Trigger
from narrows_datastore.triggers.jobs import Verdict


@dataclass(eq=False)
class Entry:
    key: str
    name: str
    spec: Trigger
    saved: Position | None
    """Up to which its stored state reaches. None is before the stream's first commit."""
    position: Position | None
    """Up to which its state in the worker reaches."""
    is_loaded: bool = False
    is_suspect: bool = False
    """It was part of a job that failed, so it is next judged alone."""
    rests_until: float = 0
    """By the monotonic clock, as is `saved_at`."""
    saved_at: float = 0
    fault: str | None = None
    """Why it rests."""
    late_rows: int = 0
    last: Verdict = field(default_factory=Verdict)

    @property
    def error(self) -> str | None:
        return self.fault or self.last.fault

    def unload(self) -> None:
        """Nothing has fired since it was saved, so those rows can be judged again."""
        self.is_loaded, self.position = False, self.saved


class Roster:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        """By folded name."""
        self.watching: dict[str, dict[str, Entry]] = {}
        """By folded stream name, all but relays."""
        self.relaying: dict[str, dict[str, Entry]] = {}

    def add(self, entry: Entry) -> None:
        self.entries[entry.key] = entry
        self._index(entry).setdefault(fold(entry.spec.stream), {})[entry.key] = entry

    def remove(self, key: str) -> None:
        if entry := self.entries.pop(key, None):
            index, stream = self._index(entry), fold(entry.spec.stream)
            del index[stream][key]
            if not index[stream]:
                del index[stream]

    def _index(self, entry: Entry) -> dict[str, dict[str, Entry]]:
        return self.relaying if entry.spec.relay else self.watching


class Flows:
    """Which streams feed which through triggers."""

    def __init__(self, specs: Iterable[Trigger] = ()) -> None:
        self._into: Mapping[str, set[str]] = defaultdict(set)
        for spec in specs:
            self.add(spec)

    def add(self, spec: Trigger) -> None:
        # A relay reads no rows of this site's.
        if spec.into and not spec.relay:
            self._into[fold(spec.stream)].add(fold(spec.into))

    def check(self, spec: Trigger) -> None:
        if spec.into and not spec.relay and fold(spec.stream) in self.fed_by(spec.into):
            raise BadInput(
                f"What it writes into {spec.into!r} would come back to {spec.stream!r}, which it "
                "watches, and so could fire it for ever. Write into another stream."
            )

    def fed_by(self, stream: str) -> frozenset[str]:
        """With itself."""
        found, new = set[str](), {fold(stream)}
        while new:
            found |= new
            new = {after for one in new for after in self._into.get(one, ())} - found
        return frozenset(found)
