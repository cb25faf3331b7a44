"""What privacy rules change in a site's dealings with its parent, beside the fragments."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from narrows.model.coverage import Coverage, Position, Verdict
from narrows.model.errors import BadInput
from narrows.model.names import fold
from narrows.model.retention import Privacy
from narrows.model.sources import Source, combined
from narrows_datastore.jobs import Sharing
from narrows_datastore.messages import OriginAnswer
from narrows_datastore.view import View


def sharing_of(view: View, rules: Mapping[str, Privacy], keys: Iterable[str]) -> dict[str, Sharing]:
    now_us = time.time_ns() // 1000
    return {
        key: Sharing(view.site, rules[key], _by(view, key, rules[key]), now_us)
        for key in keys
        if key in rules
    }


def told_of(notes: Iterable[Source], sharing: Mapping[str, Sharing]) -> list[Source]:
    """A note's times are those of single rows, and a rollup's width follows local queries."""
    return [
        one.blurred(sharing[one.stream].rule.granularity) if one.stream in sharing else one
        for one in combined(notes)
        if one.source != "rollup" or one.stream not in sharing
    ]


def withdrawn(claims: Sequence[Coverage]) -> OriginAnswer:
    """The verdicts that end every copy, and tell nothing that the claims did not."""
    verdicts = [
        Verdict(
            position=claim.positions[-1] if claim.positions else Position("", 0),
            overwrite_version=claim.overwrite_version,
            stale=claim.ranges,
        )
        for claim in claims
    ]
    return OriginAnswer(verdicts=verdicts)


@contextmanager
def without_values(sharing: Mapping[str, Sharing]) -> Iterator[None]:
    """An error of DuckDB's may quote a row."""
    try:
        yield
    except BadInput as error:
        if type(error) is not BadInput or not sharing:
            raise
        raise BadInput(
            "The query failed on a private stream, so the cause stays here. Run it at this site."
        ) from error


def _by(view: View, key: str, rule: Privacy) -> frozenset[str]:
    """By default, the columns that are a tag wherever they are."""
    if rule.by is not None:
        return frozenset(map(fold, rule.by))
    schemas = view.schemas(key)
    columns = [c for one in (*schemas.sites.values(), *schemas.kept.values()) for c in one.columns]
    fields = {fold(column.name) for column in columns if column.role == "field"}
    return frozenset(fold(column.name) for column in columns) - fields
