"""What a link may still carry, given its policy, its usage and the time.

>>> ledger = Ledger(Usage(), LinkPolicy(monthly_budget="5GB"))
>>> now = datetime(2025, 3, 10, tzinfo=UTC)
>>> ledger.spend(4_100_000_000, now)
>>> ledger.rooms(now)
{'control': 900000000, 'query': 650000000, 'pipeline': 400000000, 'replication': 0}
"""

import math
from calendar import monthrange
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, NamedTuple, get_args

from narrows.model.link import Period, Purpose
from narrows.model.link_policy import DAYS_KEPT, Allowance, LinkPolicy, Usage

IDLE_BYTES_PER_HOUR = 150_000
"""Somewhat more than heartbeats and reports take at their default intervals."""
CALL_BYTES = 8000
"""To dial, shake hands, greet and hang up."""

_LEAST_RESERVE, _MOST_RESERVE = 0.05, 0.5
# What may be on its way, in both directions, when queries are stopped.
_LEAST_RESERVE_BYTES = 96 * 1024
# How long before queries each of these stops, as a share of the budget.
_PIPELINE_MARGIN, _REPLICATION_MARGIN = 0.05, 0.15
_SPENT_ON_CALLS = 0.005
_EARLY_WAITS = [timedelta(minutes=minutes) for minutes in (1, 2, 4, 8, 16, 32)]
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_FORECAST_DAYS = 7


class Span(NamedTuple):
    """One budget, from one reset to the next."""

    name: Literal["day", "month"]
    budget: int
    first: date
    next_first: date
    resets_at: datetime

    def sum(self, days: Mapping[date, int]) -> int:
        # Copied in one step, since metrics are read in another thread.
        return sum(size for day, size in list(days.items()) if self.first <= day < self.next_first)


@dataclass(frozen=True)
class Ledger:
    """Changes `usage` in place. Every `now` has a time zone."""

    usage: Usage
    policy: LinkPolicy = field(default_factory=LinkPolicy)
    allowances: Mapping[str, Allowance] = field(default_factory=dict)
    share: float = 1
    """The part of the policy's budgets that applies."""

    def spend(self, size: int, now: datetime) -> None:
        """Allowances pay first, so what they have paid for never counts against a budget."""
        usage, today = self.usage, self._today(now)
        usage.total += size
        for key, left in self._left(now).items():
            if taken := min(size, left):
                drawn = {k: v for k, v in usage.drawn.items() if k in self.allowances}
                usage.drawn = drawn | {key: drawn.get(key, 0) + taken}
                _add(usage.allowed, today, taken)
                size -= taken
        _add(usage.charged, today, size)

    def rooms(self, now: datetime) -> dict[Purpose, float]:
        """How many more bytes the link may carry before each purpose stops."""
        by_span = [self._rooms(span, now) for span in self.spans(now)]
        purposes: tuple[Purpose, ...] = get_args(Purpose)
        rooms = {p: min((each[p] for each in by_span), default=math.inf) for p in purposes}
        if not self.policy.allows_bulk_at(now.astimezone(self.policy.zone).time()):
            rooms["replication"] = 0
        return rooms

    def exhausted(self, purpose: Purpose, now: datetime) -> Span | None:
        """Of the budgets that stop `purpose`, the last to reset."""
        spent = [span for span in self.spans(now) if not self._rooms(span, now)[purpose]]
        return max(spent, key=lambda span: span.resets_at, default=None)

    def next_call(self, now: datetime, calls_made: int) -> datetime:
        """When a child that has hung up next asks for an allowance or a corrected policy.

        That is soon at first, and then hourly. Where the calls would add up to a noticeable
        overdraft they are fewer, but there is always an early one, and one each day.
        """
        if not (span := self.exhausted("control", now)):
            return now
        calls = _SPENT_ON_CALLS * span.budget / CALL_BYTES
        early = _EARLY_WAITS[-max(1, int(calls / 2)) :]
        spread = (span.next_first - span.first) / max(1, calls - len(early))
        wait = early[calls_made] if calls_made < len(early) else min(max(_HOUR, spread), _DAY)
        return min(now + wait, span.resets_at)

    def periods(self, now: datetime) -> list[Period]:
        periods, left = [], sum(self._left(now).values())
        for span in self.spans(now):
            charged, allowed = span.sum(self.usage.charged), span.sum(self.usage.allowed)
            room, rate = self._rooms(span, now)["control"], self._bytes_per_s(span, now)
            runs_out = room <= rate * (span.resets_at - now).total_seconds()
            lasts = timedelta(seconds=room / rate if runs_out and room else 0)
            periods.append(
                Period(
                    name=span.name,
                    limit_bytes=span.budget + allowed + left,
                    used_bytes=charged + allowed,
                    resets_at=span.resets_at,
                    exhausted_at=now + lasts if runs_out else None,
                )
            )
        return periods

    def spans(self, now: datetime) -> list[Span]:
        policy, today, spans = self.policy, self._today(now), []
        if policy.daily_budget:
            budget, tomorrow = int(policy.daily_budget * self.share), today + _DAY
            spans.append(Span("day", budget, today, tomorrow, self._midnight(tomorrow)))
        if policy.monthly_budget:
            month = 12 * today.year + today.month - 1
            month -= today < self._billing_date(month)
            first, following = self._billing_date(month), self._billing_date(month + 1)
            budget = int(policy.monthly_budget * self.share)
            spans.append(Span("month", budget, first, following, self._midnight(following)))
        return spans

    def _rooms(self, span: Span, now: datetime) -> dict[Purpose, int]:
        unspent, lefts = span.budget - span.sum(self.usage.charged), self._left(now)
        left = sum(lefts.values())
        # In whole hours, or queries would start and stop again every few seconds.
        idle = math.ceil((span.resets_at - now) / _HOUR) * IDLE_BYTES_PER_HOUR
        reserve = max(_LEAST_RESERVE * span.budget, _LEAST_RESERVE_BYTES, idle)
        reserve = min(reserve, _MOST_RESERVE * span.budget)
        granted = sum(self.allowances[key].size for key, rest in lefts.items() if rest)
        query = max(0, unspent - reserve) + max(0, left - _LEAST_RESERVE * granted)

        def short_of_queries(margin: float) -> int:
            # An allowance that is small beside the budget is for queries. The rest would use it up.
            room = unspent + left - reserve - margin * (span.budget + granted)
            return int(max(0, min(room, query)))

        return {
            "control": max(0, unspent) + left,
            "query": int(query),
            "pipeline": short_of_queries(_PIPELINE_MARGIN),
            "replication": short_of_queries(_REPLICATION_MARGIN),
        }

    def _left(self, now: datetime) -> dict[str, int]:
        """Of each allowance in force, the first to expire first."""
        return {
            key: max(0, allowance.size - self.usage.drawn.get(key, 0))
            for key, allowance in sorted(self.allowances.items(), key=lambda kv: kv[1].expires_at)
            if now < allowance.expires_at
        }

    def _bytes_per_s(self, span: Span, now: datetime) -> float:
        """Today's rate for a day, and the last week's for a month."""
        today = self._today(now)
        since = today if span.name == "day" else today - _FORECAST_DAYS * _DAY
        recent = span._replace(first=since, next_first=today + _DAY)
        began = min([today, *(day for day in list(self.usage.charged) if day >= since)])
        elapsed = max(_HOUR, now - self._midnight(began))
        size = recent.sum(self.usage.charged) + recent.sum(self.usage.allowed)
        return size / elapsed.total_seconds()

    def _today(self, now: datetime) -> date:
        return now.astimezone(self.policy.zone).date()

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.policy.zone).astimezone(UTC)

    def _billing_date(self, months: int) -> date:
        year, month = months // 12, months % 12 + 1
        return date(year, month, min(self.policy.billing_day, monthrange(year, month)[1]))


def reconcile(usage: Usage, other: Usage, today: date) -> None:
    """Raise `usage` to what `other` knows. Both count the same link, and either may have gaps."""
    for ours, theirs in (usage.charged, other.charged), (usage.allowed, other.allowed):
        ours |= {day: max(size, ours.get(day, 0)) for day, size in theirs.items()}
        _trim(ours, today)
    usage.drawn |= {key: max(size, usage.drawn.get(key, 0)) for key, size in other.drawn.items()}
    usage.total = max(usage.total, other.total)


def _add(days: dict[date, int], today: date, size: int) -> None:
    days[today] = days.get(today, 0) + size
    _trim(days, today)


def _trim(days: dict[date, int], today: date) -> None:
    """By number and not by age, so that a clock which is wrong for a while erases nothing."""
    while len(days) > DAYS_KEPT:
        del days[max(days, key=lambda day: abs(day - today))]
