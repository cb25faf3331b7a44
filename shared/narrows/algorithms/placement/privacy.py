"""Which boxes' rows may not leave a site, by its privacy rules."""

import re
from collections.abc import Iterable, Mapping

from narrows.model.boxes import Aggregate, Lookup, Source
from narrows.model.names import SITE, fold
from narrows.model.pipelines import Pipeline
from narrows.model.retention import Privacy, with_dead_letters
from narrows.model.schema import NUMBERS, StreamSchema

_AGGREGATES = "count|sum|avg|mean|min|max|variance|var_pop|var_samp|stddev|stddev_pop|stddev_samp"
_PLAIN = re.compile(rf'\s*(?:{_AGGREGATES})\s*\(\s*(?:\*?|(\w+)|"([^"]+)")\s*\)\s*', re.IGNORECASE)


def private_boxes(
    pipeline: Pipeline, rules: Iterable[Privacy], streams: Mapping[str, StreamSchema]
) -> dict[str, Privacy]:
    """With the rule that holds each back. `streams` is by source."""
    by_stream = with_dead_letters({fold(rule.stream): rule for rule in rules})
    private: dict[str, Privacy] = {}
    for name in pipeline.in_order():
        box = pipeline.boxes[name]
        rule = next((private[one] for one in box.inputs if one in private), None)
        if isinstance(box, Source):
            rule = by_stream.get(fold(box.source))
        elif isinstance(box, Lookup):
            rule = rule or by_stream.get(fold(box.lookup))
        elif isinstance(box, Aggregate) and rule and box.after in pipeline.sources:
            rule = None if _is_coarse(box, rule, streams.get(box.after)) else rule
        if rule:
            private[name] = rule
    return private


def _is_coarse(box: Aggregate, rule: Privacy, stream: StreamSchema | None) -> bool:
    spans = box.window, box.every or 0, box.offset
    if (
        not stream
        or box.timeout is not None
        or any(s is None or s % rule.granularity for s in spans)
    ):
        return False
    if not set(map(fold, box.by)) <= {
        SITE,
        *map(fold, stream.tags if rule.by is None else rule.by),
    }:
        return False
    for sql in box.aggregate.values():
        if not (found := _PLAIN.fullmatch(sql)):
            return False
        if name := found[1] or found[2]:
            column = stream.column(name)
            if not (column and column.type in NUMBERS):
                return False
    return True
