"""Both ends of a box that is lent to another site.

Its state stays at home. The other site keeps a copy for as long as it likes, and sends back the
chunks that each batch makes. So when it is lost, nothing is.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence, Set
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel

from narrows.algorithms.pipelines.progress import Progress
from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import decode_table, encode_table
from narrows_analytics.engine.batch import NO_RETRACTIONS, Batch, conformed
from narrows_analytics.engine.node import Node
from narrows_analytics.engine.operator import Operator, Setting
from narrows_analytics.engine.store import Chunk
from narrows_analytics.messages import Lodged

_KEPT_OPERATORS = 64


class _State(BaseModel):
    values: dict[str, int] = {}
    stores: dict[str, list[str]] = {}
    sent: list[str] = []
    """The chunks that are the message's last tables."""


class _Ask(_State):
    """For each input, its tables are the columns that it was compiled for, rows and retractions."""

    task: str
    number: int
    wanted: list[str] | None
    before: Progress
    now: Progress
    now_s: float


class _Answer(_State):
    """Its tables are the rows, the retractions, and each batch of dead letters."""

    progress: Progress | None = None
    """None asks for all the chunks."""
    letters: int = 0


S = TypeVar("S", bound=_State)


class Lent(Operator):
    """An epoch without rows is handled at home, since it could only close a window."""

    def __init__(self, node: Node, own: Operator) -> None:
        super().__init__(Setting(own.bench, own.place, node.bound, 0))
        self._node, self._own, self._task = node, own, secrets.token_hex(6)
        self._there: set[str] = set()

    def needs(self, wanted: Set[str]) -> list[set[str]]:
        return self._own.needs(wanted)

    def process(self, batches: Sequence[Batch], before: Progress, now: Progress) -> Batch:
        own, bench, node = self._own, self.bench, self._node
        if not any(len(batch.rows) for batch in batches):
            return own.process(batches, before, now)
        assert bench.errands is not None
        wanted = None if node.wanted is None else sorted(node.wanted)
        ask = _Ask(
            task=self._task,
            number=bench.number,
            wanted=wanted,
            before=before,
            now=now,
            now_s=bench.now_s,
        )
        inputs = zip(node.bound, batches, strict=True)
        tables = [
            t for bound, one in inputs for t in (bound.empty_table(), one.rows, one.retracted)
        ]
        while True:
            content = _message(ask, tables, own, self._there)
            answer, back = _read(_Answer, bench.errands.submit(node.name, content).result())
            if answer.progress:
                break
            self._there = set()
        _take_state(own, answer, back)
        self._there = set(_chunks(own))
        rows, retracted, *letters = back[: 2 + answer.letters]
        bench.letters += letters
        retracted = conformed(retracted, NO_RETRACTIONS.schema)
        return Batch(conformed(rows, own.schema), retracted, answer.progress)


class Lodging:
    """The boxes that a site's parent has lent to it."""

    def __init__(self, make: Callable[[Node, Lodged, int], Operator]) -> None:
        self._make, self._operators = make, dict[str, Operator]()

    def do(self, job: Lodged) -> bytes:
        ask, tables = _read(_Ask, job.content)
        name, inputs = job.loan.name, tables[: len(tables) - len(ask.sent)]
        if not (operator := self._operators.pop(ask.task, None)):
            bound = [table.schema for table in inputs[::3]]
            wanted = None if ask.wanted is None else frozenset(ask.wanted)
            node = Node(f"boxes.{name}", {name: job.loan.box}, [], bound, bound, wanted)
            operator = self._make(node, job, ask.number)
        held = _chunks(operator).keys() | ask.sent
        if held.issuperset(chunk for names in ask.stores.values() for chunk in names):
            answer = self._worked(operator, ask, tables, job.tables)
        else:
            answer = _message(_Answer(), [], None, set())
        self._operators = dict(list(self._operators.items())[-_KEPT_OPERATORS:])
        self._operators[ask.task] = operator
        return answer

    def _worked(
        self, operator: Operator, ask: _Ask, given: list[pa.Table], tables: Mapping[str, pa.Table]
    ) -> bytes:
        _take_state(operator, ask, given)
        bench, known, inputs = (
            operator.bench,
            set(_chunks(operator)),
            given[: len(given) - len(ask.sent)],
        )
        bench.now_s, bench.letters = ask.now_s, []
        bench.tables.update(tables)
        batch = operator.process(list(map(Batch, inputs[1::3], inputs[2::3])), ask.before, ask.now)
        answer = _Answer(progress=batch.progress, letters=len(bench.letters))
        return _message(answer, [batch.rows, batch.retracted, *bench.letters], operator, known)


def _chunks(operator: Operator) -> dict[str, Chunk]:
    return {chunk.name: chunk for store in operator.stores.values() for chunk in store.chunks}


def _message(
    head: _State, tables: list[pa.Table], operator: Operator | None, known: set[str]
) -> bytes:
    """With the operator's state, but for the chunks that the other end is known to have."""
    fresh = (
        {n: one.rows for n, one in _chunks(operator).items() if n not in known} if operator else {}
    )
    if operator:
        head.values, head.sent = operator.values, list(fresh)
        head.stores = {
            n: [one.name for one in store.chunks] for n, store in operator.stores.items()
        }
    encoded = map(encode_table, [*tables, *fresh.values()])
    return b"".join(join_parts([head.model_dump_json().encode(), *encoded]))


def _read(kind: type[S], content: bytes) -> tuple[S, list[pa.Table]]:
    head, *tables = split_parts(content)
    return kind.model_validate_json(head), list(map(decode_table, tables))


def _take_state(operator: Operator, state: _State, tables: list[pa.Table]) -> None:
    held = _chunks(operator)
    sent = dict(zip(state.sent, tables[len(tables) - len(state.sent) :], strict=True))
    operator.values = state.values
    for name, store in operator.stores.items():
        store.chunks = [
            held.get(chunk) or store.chunk_of(conformed(sent[chunk], store.schema), chunk)
            for chunk in state.stores[name]
        ]
