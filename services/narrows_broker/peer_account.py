"""One account for all of a site's links to peers. Its count is estimated from the messages."""

from narrows.algorithms.budget import Ledger
from narrows.model.link import Budget
from narrows.model.link_policy import LinkPolicy, Usage
from narrows_broker import account
from narrows_broker.exchanges import Exchange
from narrows_broker.gate import Gate
from narrows_broker.socket_count import estimated


class PeerAccount(Gate):
    def __init__(self, usage: Usage) -> None:
        self._ledger = Ledger(usage)

    @property
    def why_spent(self) -> str | None:
        if not (span := self._ledger.exhausted("control", account.wall_clock())):
            return None
        return (
            f"The {account.in_words(span)} for links to peers is spent. It resets at "
            f"{span.resets_at:%Y-%m-%dT%H:%M:%SZ}. Until then, an admin can raise it."
        )

    def decide(self, policy: LinkPolicy) -> None:
        self._ledger, self.bytes_per_s = Ledger(self._ledger.usage, policy), policy.bytes_per_s

    def budget(self) -> Budget:
        ledger = self._ledger
        return Budget(periods=ledger.periods(account.wall_clock()), socket_bytes=ledger.usage.total)

    def charge(self, size: int) -> None:
        self._ledger.spend(size, account.wall_clock())

    def count(self, size: int, exchange: Exchange | None) -> None:
        self.charge(estimated(size))

    def refusal(self, exchange: Exchange) -> str | None:
        return self.why_spent
