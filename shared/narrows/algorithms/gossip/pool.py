"""The middle level: peers by what they have of this site's, and which to turn to next."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Literal

from narrows.model.gossip import Strategy

Class = Literal["unexploited", "outdated", "exploited"]
"""It has had nothing from this site, has had something older, or is up to date."""


class Pool:
    """A queue for each class, of so many peers at most."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._queues: dict[Class, dict[str, None]] = {
            "unexploited": {},
            "outdated": {},
            "exploited": {},
        }

    def add(self, kind: Class, peers: Iterable[str]) -> None:
        queue = self._queues[kind]
        fresh = (peer for peer in peers if peer not in queue)
        for peer in islice(fresh, self._size - len(queue)):
            queue[peer] = None

    def discard(self, peer: str) -> None:
        for queue in self._queues.values():
            queue.pop(peer, None)

    def empty(self) -> list[str]:
        """Returns those that it held, to be classified anew."""
        held = list(chain.from_iterable(self._queues.values()))
        self._queues = {kind: {} for kind in self._queues}
        return held

    def take(self, strategy: Strategy, most: int) -> list[str]:
        """From the class that an adaptive strategy prefers, and then from the other."""
        queues = self._queues["unexploited"], self._queues["outdated"]
        taken = list(islice(chain(*(queues[::-1] if strategy == "update" else queues)), most))
        for peer in taken:
            self.discard(peer)
        return taken
