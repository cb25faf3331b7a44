"""Where each source begins to read. That is fixed as it is placed, however late a site hears."""

import math
from collections.abc import Collection, Mapping
from datetime import datetime

from narrows.algorithms.placement.instances import Instance
from narrows.algorithms.placement.privacy import Exposure, rule_against
from narrows.algorithms.placement.problem import path_up
from narrows.model.batch import microseconds
from narrows.model.durations import moment_at
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.spread import Outset
from narrows_manager.placement.scouting import Scouted


def outsets_of(
    top: str,
    pipeline: Pipeline,
    instances: Mapping[str, Instance],
    scouted: Scouted,
    known: Mapping[str, Outset],
    now: datetime,
) -> dict[str, Outset]:
    outsets = {}
    for name, one in instances.items():
        if not (source := pipeline.sources.get(one.box)):
            continue
        site, stream = one.lane or top, fold(source.source)
        if name in known and known[name].stream == stream:
            outsets[name] = known[name]
            continue
        start, after = source.start or "now", None
        since = (
            None
            if start == "earliest"
            else microseconds(now if start == "now" else moment_at(start, now))
        )
        grain_us = _grain_us(stream, path_up(scouted.parents, site)[:-1], scouted)
        if start == "now" and site in scouted.heard:
            after, since = (
                scouted.surveys[site].positions.get(one.box),
                since if grain_us > 1 else None,
            )
        # Part of a bucket would tell of its rows more finely than the rule allows.
        since = since and -(-since // grain_us) * grain_us
        outsets[name] = Outset(stream=stream, after=after, since=since)
    return outsets


def _grain_us(stream: str, sites: Collection[str], scouted: Scouted) -> int:
    surveys = (scouted.surveys[site] for site in sites if site in scouted.surveys)
    rules = (rule_against([Exposure(stream)], one.privacy) for one in surveys)
    return math.lcm(*(rule.granularity * 10**6 for rule in rules if rule))
