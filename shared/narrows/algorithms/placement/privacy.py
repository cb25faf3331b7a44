"""What the rows of each box give away, and whether a site's privacy rules let that leave."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from narrows.model.boxes import Aggregate, Lookup, Source
from narrows.model.names import SITE, fold
from narrows.model.pipelines import Pipeline
from narrows.model.retention import Privacy, with_dead_letters
from narrows.model.schema import NUMBERS, StreamSchema

_AGGREGATES = "count|sum|avg|mean|min|max|variance|var_pop|var_samp|stddev|stddev_pop|stddev_samp"
_PLAIN = re.compile(rf'\s*(?:{_AGGREGATES})\s*\(\s*+(?:\*?|(\w+)|"([^"]+)")\s*\)\s*', re.IGNORECASE)


class Exposure(NamedTuple):
    """How finely some rows tell of one stream. Names are folded."""

    stream: str
    grain_ms: int = 0
    """Every edge of their windows is a multiple of it. 0 is for the rows themselves."""
    by: tuple[str, ...] = ()
    is_by_tags: bool = False


def exposures_of(
    pipeline: Pipeline, streams: Mapping[str, StreamSchema]
) -> dict[str, tuple[Exposure, ...]]:
    """By box. `streams` is by source."""
    found: dict[str, tuple[Exposure, ...]] = {}
    for name in pipeline.in_order():
        box = pipeline.boxes[name]
        given = [one for sender in box.inputs for one in found[sender]]
        if isinstance(box, Source | Lookup):
            given.append(Exposure(fold(box.source if isinstance(box, Source) else box.lookup)))
        elif isinstance(box, Aggregate) and (stream := streams.get(box.after)):
            given = [_coarsened(given[0], box, stream)]
        found[name] = tuple(dict.fromkeys(given))
    return found


def rule_against(exposures: Iterable[Exposure], rules: Iterable[Privacy]) -> Privacy | None:
    by_stream = with_dead_letters({fold(rule.stream): rule for rule in rules})
    for one in exposures:
        if rule := by_stream.get(one.stream):
            is_whole = one.grain_ms and not one.grain_ms % (1000 * rule.granularity)
            allowed = one.is_by_tags if rule.by is None else {*one.by} <= {*map(fold, rule.by)}
            if not (is_whole and allowed):
                return rule
    return None


def private_boxes(
    pipeline: Pipeline, rules: Iterable[Privacy], streams: Mapping[str, StreamSchema]
) -> dict[str, Privacy]:
    """With the rule that holds each back."""
    rules, exposures = list(rules), exposures_of(pipeline, streams)
    return {name: rule for name, some in exposures.items() if (rule := rule_against(some, rules))}


def _coarsened(raw: Exposure, box: Aggregate, stream: StreamSchema) -> Exposure:
    if not box.window or box.timeout is not None:
        return raw
    for sql in box.aggregate.values():
        if not (found := _PLAIN.fullmatch(sql)):
            return raw
        column = stream.column(name) if (name := found[1] or found[2]) else None
        if name and not (column and column.type in NUMBERS):
            return raw
    grain_ms = math.gcd(*(round(1000 * span) for span in (box.window, box.every or 0, box.offset)))
    by = set(map(fold, box.by)) - {SITE}
    return Exposure(raw.stream, grain_ms, tuple(sorted(by)), by <= set(map(fold, stream.tags)))
