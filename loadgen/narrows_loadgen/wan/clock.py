"""The time that a relay and its schedule run on."""

import asyncio
import time


class Clock:
    def now(self) -> float:
        return time.monotonic()

    async def sleep_until(self, moment: float) -> None:
        await asyncio.sleep(moment - self.now())
