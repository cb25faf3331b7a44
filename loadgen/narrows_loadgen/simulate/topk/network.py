"""Runs an algorithm as sites would, with every message encoded, compressed and read back."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from narrows.algorithms.topk.messages import Ranking
from narrows.algorithms.topk.node import RankedList
from narrows.algorithms.topk.rank_error import rank_error
from narrows.algorithms.topk.rows import keys_of, leading, summed
from narrows.algorithms.topk.run import Run
from narrows.formats.topk import (
    decode_replies,
    decode_requests,
    encode_replies,
    encode_requests,
    whole_bytes,
)
from narrows.formats.wire import Allowance
from narrows.model.topk import Opening

# What ends each flush of a deflate stream, and does not travel.
_FLUSH_MARK_BYTES = 4


@dataclass(frozen=True)
class Outcome:
    ranking: Ranking
    rounds: int
    items: int
    bytes_up: int
    bytes_down: int

    @property
    def bytes(self) -> int:
        return self.bytes_up + self.bytes_down

    def rank_error(self, truth: pa.Table) -> float:
        return rank_error(_each_key(truth), _each_key(self.ranking.rows))


class _Direction:
    """One way of one link, which deflates each message against those before it."""

    def __init__(self) -> None:
        self.size = 0
        self._deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)

    def carry(self, message: bytes) -> bytes:
        deflated = self._deflater.compress(message) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
        self.size += min(len(message), len(deflated) - _FLUSH_MARK_BYTES)
        return message


def simulate(lists: Mapping[str, pa.Table], opening: Opening) -> Outcome:
    """The coordinator has no list of its own."""
    nodes = {name: RankedList(rows, opening, whole_bytes(rows)) for name, rows in lists.items()}
    up, down = ({name: _Direction() for name in nodes} for _ in range(2))
    firsts = {}
    for name, node in nodes.items():
        down[name].carry(opening.model_dump_json(exclude_defaults=True).encode())
        (firsts[name],) = decode_replies(
            up[name].carry(encode_replies([node.first()])), Allowance()
        )
    run = Run(opening, next(iter(lists.values())).slice(0, 0), firsts)
    while run.ranking is None:
        replies = {}
        for name, requests in run.requests.items():
            heard = decode_requests(down[name].carry(encode_requests(requests)), Allowance())
            replies[name] = decode_replies(
                up[name].carry(encode_replies(nodes[name].answer(heard))), Allowance()
            )
        run.take(replies)
    sizes = (sum(way.size for way in ways.values()) for ways in (up, down))
    return Outcome(run.ranking, run.rounds, run.items, *sizes)


def true_top(lists: Mapping[str, pa.Table], k: int) -> pa.Table:
    totals, _ = summed(list(lists.values()))
    return totals.take(leading(totals, k)[:k])


def _each_key(rows: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in keys_of(rows).columns), strict=True))
