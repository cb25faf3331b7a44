"""What an answer says of all that it took from anything but raw rows, or had to leave out."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from narrows.model.batch import microseconds, rfc3339
from narrows.model.quantities import DAY_S, in_words


class Source(BaseModel, frozen=True):
    stream: str
    source: Literal["rollup", "coarsened", "sketch", "expired", "private"]
    use: Literal["exact", "approximate", "left out", "wanted"]
    """A rollup that is wanted tells its own site what a query needs, and is in no answer."""
    sites: tuple[str, ...] = ()
    resolution_s: int | None = None
    first: int | None = None
    last: int | None = None
    """The microseconds of the rows concerned. None is no limit."""
    form: str | None = None
    error: float | None = None

    @classmethod
    def from_shown(cls, shown: Mapping[str, Any]) -> Self:
        ends = (name for name in ("first", "last") if name in shown)
        return cls(**{**shown, **{n: microseconds(datetime.fromisoformat(shown[n])) for n in ends}})

    def blurred(self, width_s: int) -> "Source":
        """With its times moved out to the edges of their buckets."""
        width = width_s * 10**6
        first = self.first and self.first // width * width
        last = None if self.last is None else self.last // width * width + width - 1
        return self.model_copy(update={"first": first, "last": last})

    def shown(self) -> dict[str, Any]:
        times = {name: getattr(self, name) for name in ("first", "last")}
        plain = self.model_dump(mode="json", exclude_defaults=True, exclude=set(times))
        return plain | {name: rfc3339(us) for name, us in times.items() if us is not None}


def combined(sources: Iterable[Source]) -> list[Source]:
    """As they are told: one for all that differ only in their sites, times and error."""
    alike: dict[tuple[object, ...], list[Source]] = {}
    for one in (one for one in sources if one.use != "wanted"):
        key = one.stream, one.source, one.use, one.resolution_s or 0, one.form or ""
        alike.setdefault(key, []).append(one)
    return [_joined(alike[key]) for key in sorted(alike)]


def facts_of(sources: Iterable[Source]) -> dict[str, Any]:
    """The members that an answer gains. One that is from raw rows alone gains none."""
    if not (all_ := combined(sources)):
        return {}
    exact = all(one.use == "exact" for one in all_)
    return {"exact": exact, "sources": [one.shown() for one in all_]}


def in_a_sentence(shown: Mapping[str, Any]) -> str:
    """Of a source, as an answer shows it, that is not exact."""
    if shown["source"] == "sketch":
        return f"Approximate: from a sketch of {shown['form']}, with an error of {shown['error']}."
    ends = (
        f" {word} {shown[end]}" for end, word in (("first", "from"), ("last", "to")) if end in shown
    )
    rows = f"rows of {shown['stream']} at {', '.join(shown['sites'])}{''.join(ends)}"
    width = in_words(shown.get("resolution_s", DAY_S))
    why = {
        "expired": "have expired",
        "coarsened": f"are kept only in buckets of {width}",
        "private": f"are shared only in whole buckets of {width}",
    }
    return f"{shown['use'].capitalize()}: {rows} {why[shown['source']]}."


def _joined(alike: list[Source]) -> Source:
    joined: dict[str, Any] = {"sites": tuple(sorted({s for one in alike for s in one.sites}))}
    for name, widest in (("first", min), ("last", max), ("error", max)):
        values = [getattr(one, name) for one in alike]
        joined[name] = None if None in values else widest(values)
    return alike[0].model_copy(update=joined)
