"""What one query may take, and what it says when it cannot have that or lacks a site."""

from collections.abc import Mapping
from dataclasses import dataclass

from narrows.model.batch import rfc3339
from narrows.model.errors import TooCostly, Unavailable


@dataclass(frozen=True)
class Limits:
    allow_partial: bool
    timeout_s: float
    max_result_bytes: int
    max_link_bytes: int
    max_staleness_s: float = 0
    resolution_s: int = 0
    """Rows in a bucket this wide may count as if at one time."""
    max_error: float = 0
    """Sketches may be this coarse."""
    here_only: bool = False


def past_link_limit(needed: int, max_link_bytes: int) -> TooCostly:
    return TooCostly(
        f"The query would draw at least {needed} bytes over the links, and the limit is "
        f"{max_link_bytes} bytes. Filter or aggregate more, or raise max_link_bytes, "
        "up to the setting max_query_link_bytes.",
        limit="link",
        needed_bytes=needed,
    )


def past_result_limit(max_result_bytes: int, remedy: str) -> TooCostly:
    return TooCostly(
        f"The answer is larger than the limit of {max_result_bytes} bytes. {remedy}, or raise "
        "max_result_bytes.",
        limit="result",
    )


def unreachable(sites: list[str], reason: str) -> Unavailable:
    return Unavailable(
        f"The query needs sites that are out of reach: {', '.join(sorted(sites))}.{reason} "
        "Try again later, or set allow_partial.",
        missing_sites=sorted(sites),
    )


def complete_until(missing: Mapping[str, int | None]) -> dict[str, str | None]:
    """For an answer: up to when replicas have stood in for each missing site."""
    return {site: None if us is None else rfc3339(us) for site, us in sorted(missing.items())}
