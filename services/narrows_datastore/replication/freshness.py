"""As of when the replicas here are known to hold all that a fragment would read of an origin."""

from typing import NamedTuple

from narrows.model.batch import MAX_TIME_US
from narrows.model.coverage import Ranges
from narrows_datastore.fragment import Fragment
from narrows_datastore.messages import Gaps
from narrows_datastore.replication.replica import Held, Origin


class Sighting(NamedTuple):
    """At this time, or later, an origin had these commits, and no other rows but in the gaps."""

    at: float
    ranges: Ranges
    overwrite_version: int
    gaps: Gaps


class Freshness:
    """It is not saved: after a restart, each stream's first query asks."""

    def __init__(self) -> None:
        self._sightings: dict[Origin, Sighting] = {}
        self.absent_at: dict[Origin, float] = {}
        """When a site was last known not to have a stream."""

    def note_absence(self, origin: Origin, at: float) -> None:
        self.absent_at[origin] = max(at, self.absent_at.get(origin, at))

    def note(self, origin: Origin, sighting: Sighting) -> None:
        if origin not in self._sightings or self._sightings[origin].at <= sighting.at:
            self._sightings[origin] = sighting

    def as_of(self, origin: Origin, held: Held, fragment: Fragment) -> float | None:
        """In epoch seconds, by this site's clock."""
        seen = self._sightings.get(origin)
        # Only the origin can say which archived rows count.
        if not seen or not held.coverage or held.archive or seen.ranges - held.coverage.ranges:
            return None
        if held.overwrite_versions != {seen.overwrite_version}:
            return None
        if fragment.meets([*seen.gaps.spans, *held.spans_lacking(fragment.reads)]):
            return None
        first = seen.gaps.unsealed_from
        behind = first is not None and fragment.meets([(first, MAX_TIME_US)])
        return seen.at - behind * seen.gaps.unsealed_s
