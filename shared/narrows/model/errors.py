"""One family of errors, divided by what the caller should do.

`detail` names the cause and the remedy. Keyword facts become members of the RFC 9457 problem.
"""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, ClassVar


class NarrowsError(Exception):
    """Stop: something is broken, and neither a retry nor another request will mend it."""

    status: ClassVar[int] = 500

    def __init__(self, detail: str, **facts: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.facts = facts

    def problem(self) -> dict[str, Any]:
        title = HTTPStatus(self.status).phrase
        head = {"type": "about:blank", "title": title, "status": self.status}
        return {**head, "detail": self.detail, **self.facts}


class BadInput(NarrowsError):
    """Correct the request."""

    status = 400


class Unauthorized(BadInput):
    status = 401


class Forbidden(BadInput):
    status = 403


class NotFound(BadInput):
    status = 404


class Conflict(BadInput):
    """The request contradicts what is stored."""

    status = 409


class StaleVersion(BadInput):
    """What is stored is no longer the version that the request names."""

    status = 412


class TooLarge(BadInput):
    """The request is past a stated limit."""

    status = 413


class UnsupportedFormat(BadInput):
    status = 415


class TooCostly(BadInput):
    """A query ran past its limit on time, memory, result size or link bytes."""

    status = 422


class Unavailable(NarrowsError):
    """Retry later: overload, a full disk, or a site or service out of reach."""

    status = 503


class SiteUnreachable(Unavailable):
    """No whole answer came from the site that the fact `site` names."""


_FAILURES = {TooCostly: "too_costly", BadInput: "refused", Unavailable: "unavailable"}
FAILURES = (*_FAILURES.values(), "failed")


def failure_of(error: NarrowsError) -> str:
    """One of `FAILURES`, for a metric's label."""
    return next((name for kind, name in _FAILURES.items() if isinstance(error, kind)), "failed")


_KINDS: list[type[NarrowsError]] = [BadInput, *BadInput.__subclasses__(), Unavailable]
_BY_STATUS = {kind.status: kind for kind in _KINDS}


def from_problem(status: int, problem: Mapping[str, Any]) -> NarrowsError:
    """Rebuild the error that another process answered with."""
    facts = {k: v for k, v in problem.items() if k not in ("type", "title", "status", "detail")}
    by_class = BadInput if status < 500 else Unavailable if status > 500 else NarrowsError
    detail = problem.get("detail") or problem.get("message") or problem.get("error")
    return _BY_STATUS.get(status, by_class)(str(detail or f"HTTP status {status}"), **facts)
