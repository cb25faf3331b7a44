"""What both ends of a link do with its policy: count, decide what is held back, and say why."""

import logging
import math
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import get_args

from rich.filesize import decimal

from narrows.algorithms.budget import Ledger, Span
from narrows.model.link import MANAGE, Budget, Purpose
from narrows.model.link_policy import Allowance, LinkPolicy
from narrows_broker.exchanges import Exchange
from narrows_broker.gate import Gate
from narrows_broker.link import Link
from narrows_broker.memory import Books

log = logging.getLogger(__name__)

OnStage = Callable[[str, list[Purpose]], None]
"""Called with the site at the lower end of a link, and what is now held back."""


def wall_clock() -> datetime:
    return datetime.now(UTC)


class Account(Gate):
    def __init__(self, site: str, books: Books, on_stage: OnStage) -> None:
        """`site` is at the lower end of the link."""
        self.site = site
        self.books = books
        self.link: Link | None = None
        self._on_stage = on_stage
        self._rooms: dict[Purpose, float] = dict.fromkeys(get_args(Purpose), math.inf)
        self._take_terms()

    @property
    def stopped(self) -> list[Purpose]:
        return self.books.stopped

    @property
    def policy(self) -> LinkPolicy:
        """The one in force."""
        return self._ledger.policy

    def now(self) -> datetime:
        """By the parent's clock."""
        return wall_clock()

    def budget(self) -> Budget:
        return Budget(periods=self._ledger.periods(self.now()), socket_bytes=self.books.usage.total)

    def enforce(self) -> None:
        """Call when the terms have changed, and as time passes."""
        if self.link:
            self.link.enforce()
        else:
            self.review()

    def review(self) -> None:
        self._rooms = self._ledger.rooms(self.now())
        stopped = [purpose for purpose, room in self._rooms.items() if not room]
        if stopped != self.stopped:
            self.books.stopped = stopped
            log.info("The link of %r holds back %s", self.site, ", ".join(stopped) or "nothing")
            self._on_stage(self.site, stopped)

    def room(self, exchange: Exchange) -> float:
        return self._rooms[_charged_as(exchange)]

    def refusal(self, exchange: Exchange) -> str | None:
        return self.why_stopped(_charged_as(exchange))

    def why_stopped(self, purpose: Purpose) -> str | None:
        if purpose not in self.stopped:
            return None
        if span := self._ledger.exhausted(purpose, self.now()):
            state = "is spent" if "control" in self.stopped else f"has no room left for {purpose}"
            return (
                f"The {in_words(span)} of the link of {self.site!r} {state}. "
                f"{remedy(span, self.site)}"
            )
        policy = self._ledger.policy
        if purpose == "replication" and policy.bulk_hours:
            return (
                f"The link of {self.site!r} carries replication only in the hours "
                f"{', '.join(policy.bulk_hours)} ({policy.timezone}). Wait, or change its "
                "link-policy."
            )
        return None

    def _take_terms(self) -> None:
        """The child's own policy goes before its parent's. The allowances of both add up."""
        books = self.books
        policy = books.childs.policy or books.parents.policy or LinkPolicy()
        self._ledger = Ledger(books.usage, policy, self._allowances(None))
        self.bytes_per_s = policy.bytes_per_s

    def _allowances(self, token: str | None) -> dict[str, Allowance]:
        both = self.books.parents.allowances | self.books.childs.allowances
        return {key: each for key, each in both.items() if each.token == token}


def in_words(span: Span) -> str:
    return f"{'daily' if span.name == 'day' else 'monthly'} budget ({decimal(span.budget)})"


def remedy(span: Span, site: str, token: str | None = None) -> str:
    flag = f" --for-token {shlex.quote(token)}" if token else ""
    return (
        f"It resets at {span.resets_at:%Y-%m-%dT%H:%M:%SZ}. Until then, an admin can run "
        f"`narrows allow {shlex.quote(site)} SIZE --for SPAN{flag}`."
    )


def _charged_as(exchange: Exchange) -> Purpose:
    """Whatever a reader can cause stops with queries, or it could spend the reserve."""
    for_a_reader = exchange.request_id and exchange.path != MANAGE.path
    return "query" if exchange.purpose == "control" and for_a_reader else exchange.purpose
