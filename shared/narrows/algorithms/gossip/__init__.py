"""Aggregates that every site knows, with no centre, after Pournaras, Warnier and Brazier's DIAS.

A node has three levels: it samples peers, classifies them by what they know of it, and holds
sessions with those that lack something. `Versioned` keeps its memberships as entries with
versions, and `Dias` in the paper's Bloom filters. Call `tick` once an epoch, and `receive` for
each message, and send what they return. See docs/gossip.md.

>>> from random import Random
>>> nodes = {site: Versioned(site, Random(site)) for site in "ab"}
>>> for site, value in ("a", 1.0), ("b", 3.0):
...     nodes[site].values = {"load": Reading(value, at=0)}
>>> for _ in range(3):
...     for site, node in nodes.items():
...         for to, news in node.tick(linked=nodes.keys() - {site}):
...             if answer := nodes[to].receive(site, news):
...                 _ = node.receive(to, answer)
>>> Aggregate.of([entry.values["load"].value for entry in nodes["a"].roster.present()])
Aggregate(count=2, sum=4.0, avg=2.0, min=1.0, max=3.0, stddev=1.0)
"""

from narrows.algorithms.gossip.aggregate import Aggregate
from narrows.algorithms.gossip.dias import Dias, Pace, Session
from narrows.algorithms.gossip.filters import Shape
from narrows.algorithms.gossip.roster import Entry, Part, Reading
from narrows.algorithms.gossip.sampling import Dialling, Shuffle
from narrows.algorithms.gossip.versioned import News, Versioned

__all__ = [
    "Aggregate",
    "Dialling",
    "Dias",
    "Entry",
    "News",
    "Pace",
    "Part",
    "Reading",
    "Session",
    "Shape",
    "Shuffle",
    "Versioned",
]
