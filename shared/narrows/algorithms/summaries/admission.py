"""Which requirements a site meets for one stream, and what it offers for the others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from narrows.algorithms.summaries.planning import bucket_s, fewest, meet
from narrows.algorithms.summaries.precision import check_types, coarser, completed, sketch_bytes
from narrows.model.errors import BadInput
from narrows.model.names import TIME
from narrows.model.quantities import DAY_S
from narrows.model.requirements import Capacity, Requirement
from narrows.model.retention import Privacy
from narrows.model.schema import NUMBERS, ColumnType, StreamSchema
from narrows.model.summaries import ROLLUP, Installed, Sketch

_ROW_BYTES, _NUMBER_BYTES, _OTHER_BYTES = 4, 25, 4
# Summaries may weigh as much as the rows that they summarise. Once installed they may reach twice
# that, so that a rate which hovers does not have them dropped and rebuilt.
MOST_WEIGHT, _MOST_WEIGHT_HELD = 1, 2
_WIDTHS_S = [width for width in range(1, DAY_S + 1) if not DAY_S % width]


class Refusal(NamedTuple):
    cause: Literal["privacy", "budget", "columns"]
    reason: str
    """It has no figure of the stream's rows, so it may leave the site under any rule."""


class Asked(NamedTuple):
    requirement: Requirement
    from_above: bool


@dataclass(frozen=True)
class Conditions:
    """Of one stream at one site. Aggregators are `completed`."""

    site: str
    capacity: Capacity
    privacy: Privacy | None = None
    has_budget: bool = False
    """The stream has a `max_bytes` of its own."""
    own: Sequence[Installed] = ()
    """The aggregators that an operator has put."""
    installed: Sequence[Installed] = ()
    """Those that requirements have brought."""


class Admission:
    """What is met already goes first, and then the cheapest, so a newcomer displaces nothing."""

    def __init__(self, asked: Mapping[str, Asked], conditions: Conditions) -> None:
        self.aggregators: list[Installed] = []
        """To have beside the operator's own."""
        self.refusals: dict[str, Refusal] = {}
        self._asked, self._conditions = asked, conditions
        self._held = [*conditions.own, *conditions.installed]

        def rank(key: str) -> tuple[bool, float, str]:
            wanted = completed(asked[key].requirement)
            return not meet(self._held, wanted), self._weight([wanted]), key

        for key in sorted(asked, key=rank):
            if refusal := self._refusal(asked[key]):
                self.refusals[key] = refusal
            else:
                self.aggregators = self._with(completed(asked[key].requirement))

    def offer(self, key: str) -> Requirement | None:
        """The nearest that would be admitted in place of one that was refused."""
        asked, refusal = self._asked[key], self.refusals[key]
        if refusal.cause == "columns":
            return None
        nearby = (asked._replace(requirement=each) for each in _giving_way(asked.requirement))
        return next((each.requirement for each in nearby if not self._refusal(each, True)), None)

    def _refusal(self, asked: Asked, offered: bool = False) -> Refusal | None:
        conditions, wanted = self._conditions, completed(asked.requirement)
        rule = conditions.privacy if asked.from_above else None
        if refusal := forbidden(asked.requirement, rule, conditions.site):
            return refusal
        if not offered and (fault := self._unfit(wanted)):
            return Refusal("columns", fault)
        if meet([*conditions.own, *self.aggregators], wanted):
            return None
        most = _MOST_WEIGHT_HELD if meet(self._held, wanted) else MOST_WEIGHT
        if self._weight([*conditions.own, *self._with(wanted)]) <= most:
            return None
        budget = "its `max_bytes`" if conditions.has_budget else "its room in the site's quota"
        return Refusal(
            "budget",
            f"At {conditions.site!r}, the summaries of {asked.requirement.stream!r} would outweigh "
            f"its raw rows, and so take over half of {budget}.",
        )

    def _with(self, wanted: Installed) -> list[Installed]:
        return fewest([*self.aggregators, wanted], self._conditions.own)

    def _unfit(self, wanted: Installed) -> str | None:
        schema, site = self._conditions.capacity.stream_schema, self._conditions.site
        if schema is None or wanted.form == ROLLUP:
            return None
        types: list[ColumnType] = []
        for name in wanted.columns:
            if not (column := schema.column(name)) and name != TIME:
                return f"At {site!r}, {schema.name!r} has no column {name!r}. Name one that it has."
            types.append(column.type if column else "TIMESTAMPTZ")
        try:
            check_types(wanted, types)
        except BadInput as error:
            typed = ", ".join(map("{} ({})".format, wanted.columns, types))
            return f"At {site!r}, {wanted.form!r} cannot summarise {typed}. {error.detail}"
        return None

    def _weight(self, aggregators: Sequence[Installed]) -> float:
        """The summaries' bytes for each byte of raw rows, where there is a budget to mind."""
        capacity = self._conditions.capacity
        traffic, schema = capacity.traffic, capacity.stream_schema
        if not (traffic and schema and (self._conditions.has_budget or capacity.has_quota)):
            return 0
        rows = max(1, traffic.rows_per_s * bucket_s(aggregators) / traffic.series)
        return group_bytes(schema, aggregators, rows) / (rows * traffic.bytes_per_row)


def group_bytes(schema: StreamSchema, kept: Iterable[Installed | Sketch], rows: float) -> float:
    """An estimate, for one row of a summary that stands for so many `rows`."""
    fields = (column for column in schema.columns if column.role == "field")
    size = _ROW_BYTES + sum(_NUMBER_BYTES if c.type in NUMBERS else _OTHER_BYTES for c in fields)
    return size + sum(sketch_bytes(each, rows) for each in kept if each.form != ROLLUP)


def forbidden(requirement: Requirement, rule: Privacy | None, site: str) -> Refusal | None:
    """For a requirement from above `site`, which has the `rule` for its stream."""
    if rule is None or (
        requirement.form == ROLLUP and not requirement.resolution % rule.granularity
    ):
        return None
    sketches = "" if requirement.form == ROLLUP else ", and never as a sketch"
    return Refusal("privacy", f"{rule.in_words(site)}{sketches}.")


def permitted(requirement: Requirement, rule: Privacy) -> Requirement:
    """The nearest that the rule allows."""
    return next(each for each in _giving_way(requirement) if not forbidden(each, rule, ""))


def coarsest(offers: Sequence[Requirement]) -> Requirement:
    """Of several sites' offers for one requirement, the one that gives way the most."""
    return max(offers, key=lambda each: (each.form == ROLLUP, each.error or 0, each.resolution))


def _giving_way(requirement: Requirement) -> Iterator[Requirement]:
    """First in resolution, then in error, and last in form."""
    rollup = Requirement(
        stream=requirement.stream, resolution=requirement.resolution, select=requirement.select
    )
    for each in (requirement, *coarser(requirement), rollup):
        for width in _WIDTHS_S:
            if width >= requirement.resolution:
                yield each.model_copy(update={"resolution": width})
