"""A query's rows, and what the site says about them."""

import json
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

import httpx

from narrows.client._display import as_html, as_text
from narrows.model.errors import BadInput

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa


class IncompleteAnswer(UserWarning):
    """An answer lacks a site or some rows, or is approximate."""


@dataclass(frozen=True)
class Stats:
    elapsed_ms: float
    link_bytes: int
    link_bytes_by_site: Mapping[str, int]
    partitions_replicated: int


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    _table: "pa.Table"
    missing_sites: tuple[str, ...]
    complete_until: Mapping[str, datetime | None]
    """For each missing site, up to when its replicas have stood in for it, if at all."""
    exact: bool
    """False if summaries or sketches made it approximate, or rows have aged away."""
    sources: tuple[Mapping[str, Any], ...]
    """What it took from anything but raw rows, or had to leave out."""
    as_of: datetime | None
    """Set if `max_staleness` has spared a link: later writes may be absent."""
    stats: Stats

    @property
    def columns(self) -> list[str]:
        return list(self._table.column_names)

    @property
    def caveats(self) -> list[str]:
        """In words, each way in which it is partial or approximate. Usually empty."""
        said = []
        for site in self.missing_sites:
            until = self.complete_until.get(site)
            kept = f"complete until {until.isoformat()}" if until else "missing"
            said.append(f"Partial: {site} is out of reach, and its rows are {kept}.")
        if not self.exact:
            from narrows.model.sources import in_a_sentence

            said += [in_a_sentence(one) for one in self.sources if one["use"] != "exact"]
        return said

    def to_arrow(self) -> "pa.Table":
        """With the site's own types."""
        return self._table

    def to_pandas(self) -> "pandas.DataFrame":
        """Integers and booleans get nullable dtypes. `attrs["caveats"]` has the caveats."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_pandas needs pandas. Run: pip install pandas") from error
        from narrows.client._types import everyday, nullable_dtype

        frame: pandas.DataFrame = everyday(self._table).to_pandas(types_mapper=nullable_dtype)
        frame.attrs["caveats"] = self.caveats
        return frame

    def to_polars(self) -> "polars.DataFrame":
        try:
            import polars
        except ImportError as error:
            raise ImportError("to_polars needs Polars. Run: pip install polars") from error
        from narrows.client._types import check_for_polars, everyday

        return polars.DataFrame(check_for_polars(everyday(self._table)))

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict for each row."""
        from narrows.client._types import check_distinct, everyday

        return list(check_distinct(everyday(self._table)).to_pylist())

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return as_text(self._table, self._remarks())

    def _repr_html_(self) -> str:
        return as_html(self._table, self._remarks())

    def _remarks(self) -> list[str]:
        return self.caveats + ([f"As of {self.as_of.isoformat()}."] if self.as_of else [])


def read_answer(response: httpx.Response, url: str) -> Answer:
    from narrows.formats.ipc import unpack

    def fact(name: str, default: Any) -> Any:
        text = response.headers.get(f"narrows-{name}")
        return default if text is None else json.loads(text)

    # Without these, a partial answer would pass for a whole one.
    if (missing := fact("missing-sites", None)) is None or not (stats := fact("stats", None)):
        raise BadInput(
            f"The answer from {url} lacks narrows's headers. Check the URL, and that any proxy "
            "passes on those that begin with narrows-."
        )
    return Answer(
        unpack(response.content),
        tuple(missing),
        {site: _moment(text) for site, text in fact("complete-until", {}).items()},
        fact("exact", True),
        tuple(fact("sources", ())),
        _moment(fact("as-of", None)),
        Stats(
            stats["elapsed_ms"],
            stats["link_bytes"],
            stats.get("link_bytes_by_site", {}),
            stats["partitions_replicated"],
        ),
    )


def warn_if_incomplete(answer: Answer) -> None:
    """At the line that called the caller. Unlike `warnings.warn`, it tells of every such answer."""
    if caveats := answer.caveats:
        caller = sys._getframe(2)
        place = caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__")
        warnings.warn_explicit(" ".join(caveats), IncompleteAnswer, *place)


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
