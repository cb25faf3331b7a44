"""One copied file, and what becomes of it as its origin's history goes on or is lost. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, cast

from narrows.model.coverage import Coverage, History, Lack, Position, Ranges, Verdict
from narrows.model.names import NANOS, RESERVED, fold
from narrows.model.schema import Column, ColumnType, Identity, StreamSchema
from narrows_datastore.replication.rollup_copy import RollupCopy
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.partition_list import PartitionList
from narrows_datastore.storage.summary import is_derived

Origin = tuple[str, str]
"""The site where rows were written, and a stream's folded name."""

Lost = Literal["archived", "orphaned"]


class Replica(Partition, frozen=True):
    """Its file may also hold rows outside `ranges`. Those are out of date, and never read."""

    stream: str
    identity: Identity
    tags: tuple[str, ...]
    runs: tuple[Position, ...]
    """The first commit of each run that its commits belong to, and of a few runs before."""
    copied: Position
    """It holds its commits as they stood here."""
    position: Position
    overwrite_version: int
    token: str = ""
    """Of the offer that it came by, unless it has been merged with others."""
    lacks: tuple[str, ...] = ()
    """The folded names of fields that its commits may have, and that were not copied. Sorted."""
    trimmed: bool = False
    outlives: bool = False
    """It has rows that have aged at the origin, and is now their only copy in this form."""
    state: Literal["live"] | Lost = "live"
    """Otherwise the origin has lost these commits. The archive of them that counts is its own
    parent's, so a copy further up is orphaned: kept, but not read."""
    lost_after: int = 0
    """The origin's commits past this one were made after the loss."""
    turn: int = 0
    """Its place in the queue, if it is on its way back to its origin."""

    @property
    def commits(self) -> dict[str, Ranges]:
        """By epoch. Unlike a number alone, that names a commit in any history."""
        return History(runs=self.runs, seq=self.ranges[-1][1]).by_epoch(self.ranges)


class Standing(NamedTuple):
    """What replicas must have in common to be judged, or merged, together."""

    epoch: str
    overwrite_version: int
    lacks: tuple[str, ...]
    outlives: bool


class _Alike(NamedTuple):
    ranges: Ranges
    position: Position
    """The latest."""


@dataclass(frozen=True)
class Held:
    replicas: PartitionList[Replica] = field(default_factory=PartitionList)
    complete_until: int | None = None
    rollups: tuple[RollupCopy, ...] = ()

    @property
    def files(self) -> list[Partition]:
        return [*self.replicas, *self.rollups]

    @property
    def size(self) -> int:
        return self.replicas.size + sum(one.contents.size for one in self.rollups)

    @cached_property
    def rolled_up(self) -> Ranges:
        return Ranges.union(one.ranges for one in self.rollups)

    @cached_property
    def live(self) -> PartitionList[Replica]:
        return self.replicas.only(_is_live)

    @cached_property
    def archive(self) -> list[Replica]:
        return list(self.replicas.only(_is_archived))

    @cached_property
    def outlives(self) -> bool:
        return any(standing.outlives for standing, _ in self._standings)

    @cached_property
    def returning(self) -> list[Replica]:
        return sorted(self.replicas.only(_is_returning), key=lambda one: one.turn)

    @cached_property
    def schema(self) -> StreamSchema | None:
        shapes = (one for block in self.live.blocks for one in block.derived(_of_each_shape))
        readable = _of_each_shape([*shapes, *self.archive])
        return schema_of(readable) if readable else None

    @cached_property
    def coverage(self) -> Coverage | None:
        if not self.live:
            return None
        latest = dict(sorted(alike.position for _, alike in self._standings))
        narrow = defaultdict[tuple[str, ...], list[Ranges]](list)
        for standing, alike in self._standings:
            if standing.lacks:
                narrow[standing.lacks].append(alike.ranges)
        return Coverage(
            ranges=self.live.ranges,
            positions=tuple(Position(*pair) for pair in latest.items()),
            overwrite_version=min(self.overwrite_versions),
            lacks=tuple(Lack(fields=f, ranges=Ranges.union(all_)) for f, all_ in narrow.items()),
        )

    @cached_property
    def overwrite_versions(self) -> set[int]:
        return {standing.overwrite_version for standing, _ in self._standings}

    @cached_property
    def stamp(self) -> str:
        """Equal at two tiers only if the origin lost and overwrote nothing between their copies."""
        epochs = sorted({standing.epoch for standing, _ in self._standings})
        return " ".join([*epochs, str(self.coverage.overwrite_version)]) if self.coverage else ""

    def holding(self, columns: Set[str]) -> Ranges:
        """The live commits that have all of these."""
        return self.coverage.holding(columns) if self.coverage else Ranges()

    def complete_for(self, columns: Set[str]) -> int | None:
        """A time before which it has every row, with these columns."""
        if self.complete_until is None or not self.holding(columns):
            return None
        return min([self.complete_until, *(first for first, _ in self.spans_lacking(columns))])

    def spans_lacking(self, columns: Set[str]) -> list[tuple[int, int]]:
        """Ranges of microseconds with rows that are held without some of these."""
        narrow = self.live.with_commits(self.live.ranges - self.holding(columns))
        return [span for one in narrow for span in one.contents.spans]

    def touched_by(self, verdict: Verdict) -> list[Replica]:
        """The live replicas that `judged` would change."""
        assert verdict.position is not None
        now, commits = (verdict.position.epoch, verdict.overwrite_version), [verdict.stale]
        for standing, alike in self._standings:
            if (standing.epoch, standing.overwrite_version) != now:
                commits.append(alike.ranges)
            elif not standing.outlives and alike.ranges.meets(verdict.handed):
                commits.append(alike.ranges & verdict.handed)
        return list(self.live.with_commits(Ranges.union(commits)))

    @cached_property
    def _standings(self) -> list[tuple[Standing, _Alike]]:
        """Of the live replicas. One may come several times."""
        return [one for block in self.live.blocks for one in block.derived(_by_standing)]


def standing_of(replica: Replica) -> Standing:
    return Standing(
        replica.position.epoch, replica.overwrite_version, replica.lacks, replica.outlives
    )


def _by_standing(replicas: Sequence[Replica]) -> list[tuple[Standing, _Alike]]:
    groups = defaultdict[Standing, list[Replica]](list)
    for replica in replicas:
        groups[standing_of(replica)].append(replica)
    return [
        (standing, _Alike(Ranges.union(r.ranges for r in some), max(r.position for r in some)))
        for standing, some in groups.items()
    ]


def _of_each_shape(replicas: Sequence[Replica]) -> list[Replica]:
    """The first with each set of columns, which is all that `schema_of` needs."""
    firsts = dict[object, Replica]()
    for replica in replicas:
        firsts.setdefault((replica.tags, replica.contents.columns), replica)
    return list(firsts.values())


def _is_live(replica: Replica) -> bool:
    return replica.state == "live"


def _is_archived(replica: Replica) -> bool:
    return replica.state == "archived"


def _is_returning(replica: Replica) -> bool:
    return bool(replica.turn)


def holding(replicas: Iterable[Replica], columns: Set[str]) -> list[Replica]:
    return [replica for replica in replicas if columns.isdisjoint(replica.lacks)]


def joined(replicas: PartitionList[Replica], new: Replica) -> PartitionList[Replica]:
    """No commit is live twice. Of two that share one, `new` keeps it only if it has more fields."""
    narrower, left, ranges = [], [], new.ranges
    for replica in filter(_is_live, replicas.with_commits(new.ranges)):
        if set(new.lacks) < set(replica.lacks):
            narrower.append(replica)
            left += [cut(replica, rest)] if (rest := replica.ranges - new.ranges) else []
        else:
            ranges -= replica.ranges
    return replicas.swapped(narrower, [*left, cut(new, ranges)] if ranges else left)


def judged(replica: Replica, verdict: Verdict) -> Replica | None:
    """The replica as the verdict leaves it: the same object if unchanged, and None if all stale."""
    assert verdict.position is not None
    if not (ranges := replica.ranges - verdict.stale):
        return None
    if ranges & verdict.handed and not replica.outlives:
        replica = replica.model_copy(update={"outlives": True})
    before = (replica.ranges, replica.position.epoch, replica.overwrite_version)
    if before == (ranges, verdict.position.epoch, verdict.overwrite_version):
        return replica
    vouched = {"position": verdict.position, "overwrite_version": verdict.overwrite_version}
    return cut(replica, ranges).model_copy(update=vouched)


def reconciled(
    replica: Replica, history: History, if_lost: Lost, lost_after: int
) -> Replica | None:
    """The replica, now that its origin's history is known to be this one.

    That may be shorter than before, after a restore, or longer again, once a mistake is undone.
    """
    if lost := replica.ranges - history.commits_of(replica.runs):
        if replica.state == "live" or lost != replica.ranges:
            state = if_lost if replica.state == "live" else replica.state
            # The origin has some of a lost summary's rows again.
            shared = max((last for _, last in history.commits_of(replica.runs)), default=0)
            if replica.summary and replica.summary.of & Ranges([(1, shared)]):
                state = "orphaned"
            update = {"state": state, "lost_after": lost_after}
            replica = cut(replica, lost).model_copy(update=update)
        return not_regained(replica, history.regained)
    if history.has_passed(replica.position):
        back = {"state": "live", "turn": 0}
        return replica if replica.state == "live" else replica.model_copy(update=back)
    if history.has_passed(replica.copied):
        as_copied = {"position": replica.copied, "overwrite_version": replica.copied.seq}
        return replica.model_copy(update={**as_copied, "state": "live", "turn": 0})
    # It may lack rows that a lost commit had moved away, and which the origin has again.
    return None


def not_regained(replica: Replica, regained: Mapping[str, Ranges]) -> Replica | None:
    """A copy of lost commits, without those that its origin has got back."""
    back = Ranges.union(one & regained.get(e, Ranges()) for e, one in replica.commits.items())
    return cut(replica, left) if (left := replica.ranges - back) else None


def last_shared(replicas: Iterable[Replica], history: History) -> int:
    """The last commit that `history` is known to share with the one that these were copied from."""
    runs = {run for replica in replicas if replica.state == "live" for run in replica.runs}
    return max((last for _, last in history.commits_of(runs)), default=0)


def cut(replica: Replica, ranges: Ranges) -> Replica:
    if ranges == replica.ranges:
        return replica
    return replica.model_copy(update={"ranges": ranges, "trimmed": True})


def schema_of(replicas: Sequence[Replica]) -> StreamSchema:
    """From the files themselves, since the origin's schema may by now be of another history."""
    columns = dict.fromkeys(column for replica in replicas for column in replica.contents.columns)
    own = [(name, kind) for name, kind in columns if name not in RESERVED and not is_derived(name)]
    return make_schema(
        replicas[0].stream,
        replicas[0].identity,
        dict.fromkeys(tag for replica in replicas for tag in replica.tags),
        cast(list[tuple[str, ColumnType]], own),
    ).model_copy(update={"nanos": any(name == NANOS for name, _ in columns)})


def make_schema(
    name: str, identity: Identity, tags: Iterable[str], typed: Iterable[tuple[str, ColumnType]]
) -> StreamSchema:
    columns = {fold(tag): Column(name=tag, type="VARCHAR", role="tag") for tag in tags}
    for column, kind in typed:
        if fold(column) not in columns or kind == "DOUBLE":
            columns[fold(column)] = Column(name=column, type=kind)
    return StreamSchema(name=name, identity=identity, columns=tuple(columns.values()))
