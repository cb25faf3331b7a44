"""The child's account of its uplink. It is the one that counts, as only it sees the real socket."""

import math
import time
from datetime import UTC, datetime, timedelta

from narrows.algorithms.budget import Ledger, reconcile
from narrows.model.link import Budget
from narrows.model.link_policy import LinkPolicy, Terms, Usage
from narrows_broker import account
from narrows_broker.account import Account, OnStage
from narrows_broker.exchanges import Exchange
from narrows_broker.greeting import Notice, Standing, written
from narrows_broker.memory import State
from narrows_broker.socket_count import SocketCount
from narrows_broker.wire import Kind

_TELL_EVERY_S = 600
_TELL_EVERY_SHARE = 0.005
_TELL_LEAST_BYTES, _TELL_MOST_BYTES = 16 * 1024, 4 * 2**20
_CLOCK_STEP_S = 1


class UplinkAccount(Account):
    """A box may boot with any date, so its time runs on from the last that it knew."""

    def __init__(self, site: str, state: State, on_stage: OnStage) -> None:
        super().__init__(site, state.books, on_stage)
        self._state = state
        self._anchor = state.parents_time or account.wall_clock(), time.monotonic()
        self._socket: SocketCount | None = None
        self._told: Standing | None = None
        self._told_stopped = self.stopped
        self._told_at = -math.inf

    def now(self) -> datetime:
        known, at = self._anchor
        return known + timedelta(seconds=time.monotonic() - at)

    def decide(self, terms: Terms) -> None:
        self.books.childs = terms
        self._take_terms()
        self.enforce()

    def hear(self, notice: Notice, usage: Usage | None = None) -> None:
        self._anchor = datetime.fromtimestamp(notice.clock, UTC), time.monotonic()
        self.books.parents = notice.terms
        if usage:
            reconcile(self.books.usage, usage, self.now().date())
        self._take_terms()
        self.enforce()

    def watch(self, fileno: int) -> None:
        """Count this socket from its first byte, until `unwatch`."""
        self.unwatch()
        self._socket = SocketCount(fileno)

    def unwatch(self) -> bool:
        """Returns whether there was a socket."""
        socket, self._socket = self._socket, None
        if socket:
            self.charge(socket.take())
            socket.close()
        return socket is not None

    def charge(self, size: int) -> None:
        if size:
            self._ledger.spend(size, self.now())

    def count(self, size: int, exchange: Exchange | None) -> None:
        if self._socket:
            self._socket.saw_message(size)

    def review(self) -> None:
        # A connection is first read once the welcome has said which day it is.
        if self._socket and self.link:
            self.charge(self._socket.take())
        self._state.parents_time = self.now()
        super().review()
        if self.link and self._has_news():
            self.link.tell(Kind.STANDING, written(self.standing()))

    def next_call(self, calls_made: int) -> datetime:
        return self._ledger.next_call(self.now(), calls_made)

    def budget_under(self, policy: LinkPolicy) -> Budget:
        """How the link would stand with `policy`, once its allowances have lapsed."""
        usage = Usage(charged=self.books.usage.charged)
        return Budget(periods=Ledger(usage, policy).periods(self.now()))

    def standing(self) -> Standing:
        """What to tell the parent, which is taken as told."""
        self._told_stopped, self._told_at = self.stopped, time.monotonic()
        self._told = Standing(
            clock=round(account.wall_clock().timestamp(), 2),
            parents_clock=round(self.now().timestamp(), 2),
            usage=self.books.usage.model_copy(deep=True),
            terms=self.books.childs,
        )
        return self._told

    def _has_news(self) -> bool:
        told, policy = self._told, self._ledger.policy
        if not told or self.stopped != self._told_stopped or self.books.childs != told.terms:
            return True
        since_s = time.monotonic() - self._told_at
        budget = min(policy.daily_budget or math.inf, policy.monthly_budget or math.inf)
        enough = max(_TELL_LEAST_BYTES, min(_TELL_MOST_BYTES, _TELL_EVERY_SHARE * budget))
        return (
            since_s >= _TELL_EVERY_S
            or self.books.usage.total - told.usage.total >= enough
            or abs(account.wall_clock().timestamp() - told.clock - since_s) > _CLOCK_STEP_S
        )
