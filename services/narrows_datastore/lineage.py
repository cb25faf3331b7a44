"""Where each form of a stream's rows at this site came from, and through which steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from narrows.model.batch import rfc3339
from narrows.model.coverage import Ranges
from narrows.model.link import Site
from narrows_datastore.replication.copies import Copy
from narrows_datastore.replication.replica import Held, Replica
from narrows_datastore.storage.partition import Partition
from narrows_datastore.storage.rollups import Rollups
from narrows_datastore.storage.stream import Stream
from narrows_datastore.storage.summary import sketch_in
from narrows_datastore.view import View

Entry = dict[str, Any]

_MAX_RANGES = 16


def lineage(
    view: View, key: str, rollups: Rollups, copies: Sequence[Copy], sites: Sequence[Site]
) -> list[Entry]:
    """Sites below that have the stream are listed too, with nothing held."""
    entries = list(_own(view.site, own, rollups)) if (own := view.own(key)) else []
    for site in sorted(site for site, stream in view.held if stream == key):
        made = [copy for copy in copies if copy.origin == (site, key)]
        entries += _copied(site, view.held[site, key], made, _path(site, view.site, sites))
    listed = {entry["site"] for entry in entries}
    return entries + [
        {"site": site, "form": "remote", "steps": [{"step": "written", "site": site}]}
        for site in view.schemas(key).sites
        if site not in listed
    ]


def _own(site: str, stream: Stream, rollups: Rollups) -> Iterator[Entry]:
    raw = _entry(site, "raw", stream.partitions)
    raw["steps"][0] |= {"identity": stream.schema.identity, "position": str(stream.position)}
    for first, last in stream.aged.expired:
        expiry = {"step": "expired", "site": site, "first": rfc3339(first), "last": rfc3339(last)}
        raw["steps"].append(expiry)
    if seq := stream.aged.deleted_at:
        raw["steps"].append({"step": "deleted from", "site": site, "commit": seq})
    raw_from = stream.aged.raw_from
    yield raw | {"unsealed_rows": stream.head.rows, "writable_from": raw_from and rfc3339(raw_from)}
    for files in _by_form(filter(None, map(rollups.of, stream.partitions))):
        yield _entry(site, "rollup", files)
    for files in _by_form(stream.summaries):
        yield _entry(site, "coarsened", files)


def _copied(site: str, held: Held, copies: Sequence[Copy], path: list[str]) -> Iterator[Entry]:
    by_state = defaultdict[str, list[Replica]](list)
    for replica in held.replicas:
        outlives = replica.outlives and replica.state == "live"
        by_state["outlived" if outlives else replica.state].append(replica)
    for state, replicas in by_state.items():
        for files in _by_form(replicas):
            entry = _entry(site, "coarsened" if files[0].summary else "raw", files)
            entry["steps"] += _climb(files, [one for one in copies if not one.rollup], path)
            lacks = {name for one in replicas if one in files for name in one.lacks}
            yield entry | {"replica": state, "lacks": sorted(lacks)}
    for files in _by_form(held.rollups):
        entry = _entry(site, "rollup", files)
        entry["steps"] += _climb(files, [one for one in copies if one.rollup], path)
        yield entry | {"replica": "live", "lacks": []}


def _climb(files: Sequence[Partition], copies: Sequence[Copy], path: list[str]) -> list[Entry]:
    steps: list[Entry] = [{"step": "copied", "site": above} for above in path]
    commits = Ranges.union(one.ranges for one in files)
    if made := [copy for copy in copies if copy.ranges & commits]:
        steps[-1] |= {
            "why": sorted(set(map(_cause, made))),
            "at": rfc3339(int(max(copy.at for copy in made)) * 10**6),
        }
    return steps


def _cause(copy: Copy) -> str:
    """`replicate-all` marks its copies as pinned too."""
    return "pin" if copy.pinned and copy.strategy != "replicate-all" else copy.strategy


def _by_form(files: Iterable[Partition]) -> list[list[Partition]]:
    by_width = defaultdict(list)
    for one in files:
        by_width[one.width_s].append(one)
    return [by_width[width] for width in sorted(by_width)]


def _entry(site: str, form: str, files: Sequence[Partition]) -> Entry:
    spans = Ranges.union(one.contents.spans for one in files)
    commits = Ranges.union(one.summary.of if one.summary else one.ranges for one in files)
    entry: Entry = {
        "site": site,
        "form": form,
        "files": len(files),
        "rows": sum(one.contents.rows for one in files),
        "bytes": sum(one.contents.size for one in files),
        "first": rfc3339(spans[0][0]) if spans else None,
        "last": rfc3339(spans[-1][1]) if spans else None,
        "steps": [{"step": "written", "site": site, "commits": [*commits.coarsened(_MAX_RANGES)]}],
    }
    if summaries := [one.summary for one in files if one.summary]:
        widths = sorted({width for one in summaries for width in (*one.through, one.width_s)})
        verb = "rolled up" if form == "rollup" else "coarsened"
        entry["steps"] += [{"step": verb, "site": site, "resolution_s": w} for w in widths]
        names = sorted({name for one in files for name, _ in one.contents.columns})
        entry |= {
            "resolution_s": widths[-1],
            "sketches": [s.model_dump() for s in map(sketch_in, names) if s],
        }
    return entry


def _path(origin: str, here: str, sites: Sequence[Site]) -> list[str]:
    """Rows climb one tier at a time."""
    parents, path = {site.name: site.parent for site in sites}, list[str]()
    while (origin := parents.pop(origin, here)) != here:
        path.append(origin)
    return [*path, here]
