"""Outages that come by the clock."""

from dataclasses import dataclass
from itertools import count

from narrows_loadgen.wan.clock import Clock
from narrows_loadgen.wan.relay import Relay

_CAUSE = "schedule"


@dataclass(frozen=True)
class Schedule:
    """The link is silent for the last `outage_s` of every `period_s`."""

    period_s: float
    outage_s: float

    async def run(self, relay: Relay, clock: Clock) -> None:
        for end in count(clock.now() + self.period_s, self.period_s):
            await clock.sleep_until(end - self.outage_s)
            relay.begin_silence(_CAUSE)
            await clock.sleep_until(end)
            relay.end_silence(_CAUSE)
