"""What a run has done: the members of `--json`, and the same as text."""

from typing import TypedDict

from narrows.model.names import printable

Percentiles = dict[str, float] | None


class Written(TypedDict):
    url: str
    site: str
    rows: int
    backfill_rows: int
    backfill_rows_per_s: float | None
    rows_per_s: float | None
    unconfirmed_rows: int
    retries: int
    latency_ms: Percentiles


class Answers(TypedDict):
    answered: int
    link_bytes: int
    latency_ms: Percentiles


class Queried(Answers):
    url: str
    partial: int
    failed: int
    abandoned: int
    retries: int
    missing_sites: list[str]
    by_name: dict[str, Answers]


class Summary(TypedDict):
    workload: str
    stream: str
    seed: int
    rate: int
    start: str
    elapsed_s: float
    interrupted: bool
    rows: int
    writes: list[Written]
    queries: Queried | None
    failure: str | None


_LATENCIES = ["p50 ms", "p95 ms", "p99 ms", "max ms"]


def as_text(summary: Summary) -> str:
    ending = "interrupted after" if summary["interrupted"] else "ran for"
    lines = [
        f"{summary['workload']}, seed {summary['seed']}, start {summary['start']}: "
        f"{ending} {summary['elapsed_s']} s"
    ]
    if summary["writes"]:
        lines += ["", *_writes(summary["writes"])]
    if summary["queries"]:
        lines += ["", *_queries(summary["queries"])]
    return "\n".join(map(printable, lines))


def _writes(writes: list[Written]) -> list[str]:
    rows = [["site", "rows", "rows/s", "retries", *_LATENCIES]]
    notes = []
    for one in writes:
        counts = map(_whole, (one["rows"], one["rows_per_s"], one["retries"]))
        rows.append([one["site"], *counts, *_milliseconds(one["latency_ms"])])
        if one["backfill_rows"]:
            notes.append(
                f"{one['site']}: {one['backfill_rows']:,} of the rows are history, written at "
                f"{_whole(one['backfill_rows_per_s'])} a second."
            )
    return _aligned(rows) + notes


def _queries(queries: Queried) -> list[str]:
    rows = [["query", "answered", "link bytes", *_LATENCIES]]
    for name, one in [*queries["by_name"].items(), ("all", queries)]:
        counts = map(_whole, (one["answered"], one["link_bytes"]))
        rows.append([name, *counts, *_milliseconds(one["latency_ms"])])
    missing = f" (without {', '.join(queries['missing_sites'])})" if queries["partial"] else ""
    return [
        *_aligned(rows),
        f"Partial: {queries['partial']:,}{missing}. Failed: {queries['failed']:,}. "
        f"Abandoned: {queries['abandoned']:,}. Retries: {queries['retries']:,}.",
    ]


def _whole(number: float | None) -> str:
    return "-" if number is None else f"{number:,.0f}"


def _milliseconds(percentiles: Percentiles) -> list[str]:
    return [f"{ms:,.1f}" for ms in percentiles.values()] if percentiles else ["-"] * len(_LATENCIES)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for name, *numbers in rows
    ]
