"""How long to wait before another attempt."""

import logging
import random
from collections.abc import Callable
from time import monotonic, sleep
from typing import TypeVar

from narrows.model.errors import Unavailable

T = TypeVar("T")

log = logging.getLogger("narrows.client")

_FIRST_WAIT_S = 0.1
_LONGEST_WAIT_S = 5


def persist(attempt: Callable[[], T], patience_s: float, worthwhile: Callable[[], bool]) -> T:
    """Repeat `attempt` while it raises Unavailable, until `patience_s` after its first failure."""
    deadline, backoff_s = None, _FIRST_WAIT_S
    while True:
        try:
            return attempt()
        except Unavailable as error:
            # A site below may be away for days, and the caller can do without it.
            if "missing_sites" in error.facts or not worthwhile():
                raise
            deadline = monotonic() + patience_s if deadline is None else deadline
            left_s, asked_s = deadline - monotonic(), error.facts.get("retry_after_s", 0)
            if left_s <= asked_s:
                raise
            # Chance parts the clients that one outage has brought into step.
            wait_s = min(left_s, asked_s + backoff_s * random.uniform(0.5, 1))
            log.info("Trying again in %.1f s. %s", wait_s, error.detail)
        sleep(wait_s)
        backoff_s = min(2 * backoff_s, _LONGEST_WAIT_S)
