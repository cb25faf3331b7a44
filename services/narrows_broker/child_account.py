"""The parent's account of one child's link: an estimate between standings, and tokens' shares."""

from collections.abc import Callable
from dataclasses import replace

from narrows.algorithms.budget import Ledger, reconcile
from narrows.model.link_policy import Terms, Usage
from narrows.model.names import fold
from narrows_broker.account import Account, OnStage, in_words, remedy
from narrows_broker.exchanges import Exchange
from narrows_broker.greeting import Standing
from narrows_broker.memory import Child
from narrows_broker.socket_count import estimated


class ChildAccount(Account):
    def __init__(
        self, child: Child, on_stage: OnStage, share_of: Callable[[str], float | None]
    ) -> None:
        super().__init__(child.name, child.books, on_stage)
        self.child = child
        self._share_of = share_of
        self._share_refusals: dict[str, str | None] = {}

    @property
    def is_timed(self) -> bool:
        """Whether time alone can change what the link may carry."""
        policy = self.policy
        return bool(policy.daily_budget or policy.monthly_budget or policy.bulk_hours)

    def decide(self, terms: Terms) -> None:
        self.books.parents = terms
        self._take_terms()
        self.enforce()

    def hear(self, standing: Standing, *, in_greeting: bool = False) -> None:
        """The child's count replaces the estimate. In a greeting, the child may have lost some."""
        books, now = self.books, self.now()
        if in_greeting:
            reconcile(books.usage, standing.usage, now.date())
        else:
            total = max(books.usage.total, standing.usage.total)
            books.usage = standing.usage.model_copy(update={"total": total})
        books.childs = standing.terms
        self.child.clock_skew_s = round(standing.clock - now.timestamp(), 1) or 0.0
        self._take_terms()
        drawn = books.usage.drawn
        books.usage.drawn = {key: drawn[key] for key in self._ledger.allowances if key in drawn}
        self.enforce()

    def count(self, size: int, exchange: Exchange | None) -> None:
        # Without overhead, the estimate stays below the child's count, which may adopt it.
        self._ledger.spend(size, self.now())
        if exchange and exchange.payer and (ledger := self._ledger_of(exchange.payer)):
            ledger.spend(estimated(size), self.now())

    def review(self) -> None:
        self._share_refusals.clear()
        super().review()

    def refusal(self, exchange: Exchange) -> str | None:
        if (reason := super().refusal(exchange)) or not (payer := exchange.payer):
            return reason
        if payer not in self._share_refusals:
            self._share_refusals[payer] = self._share_refusal(payer)
        return self._share_refusals[payer]

    def _share_refusal(self, payer: str) -> str | None:
        ledger = self._ledger_of(payer)
        if not ledger or not (span := ledger.exhausted("control", self.now())):
            return None
        return (
            f"The token {payer!r} has spent its share of the link of {self.site!r}, which is a "
            f"{in_words(span)}. {remedy(span, self.site, payer)}"
        )

    def _ledger_of(self, payer: str) -> Ledger | None:
        if not (share := self._share_of(payer)):
            return None
        if payer not in self.child.shares:
            kept = {name: use for name, use in self.child.shares.items() if self._share_of(name)}
            self.child.shares = kept | {payer: Usage()}
        return replace(
            self._ledger,
            usage=self.child.shares[payer],
            allowances=self._allowances(fold(payer)),
            share=share,
        )
