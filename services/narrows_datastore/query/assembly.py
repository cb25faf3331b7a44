"""Completes the children's answers with the replicas here, so that each row counts once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from narrows.model.coverage import Ranges
from narrows.model.link import Site
from narrows.model.names import fold
from narrows.model.sources import Source
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Payload
from narrows_datastore.messages import StandIn
from narrows_datastore.query.branches import Branch
from narrows_datastore.query.children import Children
from narrows_datastore.query.inputs import Sources, readable, replica_sources, rollup_sources
from narrows_datastore.query.terms import Contribution, FirstReply, Terms, ViewOutdated, Vouched
from narrows_datastore.replication.appraiser import Spared
from narrows_datastore.replication.replica import Held, Origin, Replica, cut
from narrows_datastore.view import View


@dataclass
class FromBelow:
    """The children's payloads for each fragment, and the replicas that complete them."""

    payloads: list[list[Payload]]
    sources: list[Sources]
    """For each fragment, the copies of rollups, and the replicas that no origin has vouched for."""
    stand_ins: list[dict[str, StandIn]]
    """For each fragment and such origin, what those and the payloads cover."""
    firsts: list[list[FirstReply]]
    """For each fragment, the results that sites hold for a top-k."""
    vouched: dict[Origin, Vouched] = field(default_factory=dict)
    rolled_up: set[Origin] = field(default_factory=set)
    """Those with copies of rollups among the sources."""
    missing: dict[str, int | None] = field(default_factory=dict)
    as_of: float | None = None
    """If any child was not asked, since when its replicas are known to be complete."""
    unasked: set[str] = field(default_factory=set)
    """The sites of such children."""
    spared: list[Spared] = field(default_factory=list)
    notes: list[Source] = field(default_factory=list)


def assemble(
    children: Children,
    view: View,
    sites: Sequence[Site],
    fragments: Sequence[Fragment],
    concerned: Mapping[str, Branch],
    given: Mapping[str, Contribution],
    terms: Terms,
) -> FromBelow:
    """This may block."""
    below = FromBelow(
        payloads=[[] for _ in fragments],
        sources=[[] for _ in fragments],
        stand_ins=[{} for _ in fragments],
        firsts=[[] for _ in fragments],
    )
    below.as_of = min((one.as_of for one in given.values() if one.as_of), default=None)
    archives: dict[Origin, Sequence[Replica]] = {}
    damaged = False
    for child, branch in concerned.items():
        one = given[child]
        below.missing |= one.missing
        below.vouched |= one.vouched
        below.notes += one.notes
        below.unasked.update(branch.sites if one.as_of else ())
        archives |= one.archives
        for index, (number, fragment) in enumerate(branch.fragments.items()):
            below.payloads[number] += [one.payloads[index]] if len(one.payloads[index]) else []
            below.firsts[number] += [first for of, first in one.firsts if of == index]
            below.stand_ins[number] |= one.stand_ins.get(index, {})
            for site in set(branch.sites).difference(fragment.skip):
                held = view.held.get(origin := (site, fold(fragment.stream)), Held())
                if fragment.step or (fragment.is_whole and origin in one.vouched):
                    continue
                if copies := one.rolled_up.get((index, origin)):
                    sources = rollup_sources(site, copies)
                    damaged |= children.discard_damaged(origin, sources)
                    below.sources[number] += sources
                    below.rolled_up.add(origin)
                    read = Ranges.union(copy.ranges for copy in copies)
                    below.spared.append(Spared(child, origin, fragment, read, rolled_up=True))
                if origin in one.vouched:
                    replicas = readable(fragment, one.vouched[origin].replicas)
                elif one.as_of or site in one.missing:
                    usable = held.holding(fragment.reads)
                    replicas = _stand_in(below.stand_ins[number], site, held, usable, fragment)
                else:
                    continue
                sources = replica_sources(fragment, site, replicas)
                damaged |= children.discard_damaged(origin, sources)
                below.sources[number] += [] if origin in one.vouched else sources
                read = Ranges.union(source.partition.ranges for source in sources)
                above = (claim.holding(fragment.reads) for claim in terms.above.get(origin, ()))
                if read := read - Ranges.union(above):
                    below.spared.append(Spared(child, origin, fragment, read))
    if damaged:
        raise ViewOutdated("Replicas keep failing their checksums. Check this site's disk.")

    listed = {site.name for site in sites}
    for number, fragment in enumerate(fragments):
        if fragment.step:
            continue
        stand_ins = below.stand_ins[number]
        for site, held in view.held_of(key := fold(fragment.stream)).items():
            only_here = list(archives.get((site, key), held.archive))
            if site not in listed and (site in stand_ins or not _is_kept_below(view, site, key)):
                only_here += _stand_in(stand_ins, site, held, held.live.ranges, fragment)
            for source in replica_sources(fragment, site, only_here):
                children.files.verify(source.partition)
                below.sources[number].append(source)
    return below


def _stand_in(
    stand_ins: dict[str, StandIn], site: str, held: Held, usable: Ranges, fragment: Fragment
) -> list[Replica]:
    """What these commits add to the copies further down, which may be evicted. It is noted too."""
    lower = stand_ins.get(site, StandIn(stamp=held.stamp))
    if not held.schema or lower.stamp != held.stamp:
        return []
    stand_ins[site] = StandIn(stamp=held.stamp, ranges=Ranges.union([lower.ranges, usable]))
    new, near = usable - lower.ranges, held.live.during(*fragment.time_range)
    return [cut(one, rest) for one in near if (rest := one.ranges & new)]


def _is_kept_below(view: View, site: str, key: str) -> bool:
    return any(site in view.known_of(child, key).kept for child in view.below)
