"""Takes a site from one cut to the next, with the state of each box that moves."""

import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pydantic import BaseModel

from narrows.algorithms.placement.cuts import Branching, Claim, Cut
from narrows.algorithms.placement.instances import box_of
from narrows.model.boxes import has_state
from narrows_analytics.messages import Entry, State
from narrows_analytics.spread.notes import UP, Handed, Note, Recut, chunks_of, down


class Want(BaseModel, frozen=True):
    instance: str
    child: str | None = None
    """The one that has asked for it, if this site only passes that on."""


class Standpoint(BaseModel, frozen=True):
    """It is committed together with the state, and with the notes that tell of it."""

    cut: Cut | None = None
    claims: dict[str, Claim] = {}
    wants: dict[str, Want] = {}
    """By token."""
    learned: dict[str, frozenset[str]] = {}

    @property
    def is_waiting(self) -> bool:
        """For the state of a box of its own, before which no row may pass."""
        return any(want.child is None for want in self.wants.values())


class Move(NamedTuple):
    standpoint: Standpoint
    state: State
    chunks: dict[str, bytes]
    """Those that the state has gained."""
    entries: list[Entry]


def recut(branching: Branching, before: Standpoint, told: Recut | None) -> Standpoint:
    claims = before.claims | ({told.child: told.claim} if told else {})
    claims = {child: claims[child] for child in branching.children if child in claims}
    return before.model_copy(update={"cut": branching.cut(claims, before.cut), "claims": claims})


def moved(
    branching: Branching,
    before: Standpoint,
    note: Note | None,
    state: State,
    stored: Callable[[str], bytes],
    *,
    is_owner: bool,
) -> Move:
    """`note` is a child's new cut, if that is the occasion. `stored` gives a chunk by name."""
    told = note.head if note and isinstance(note.head, Recut) else Recut(claim=Claim())
    after = recut(branching, before, told if note else None)
    old, cut = before.cut or Cut(), after.cut or Cut()
    boxes, entries, wants = dict(state.boxes), list[Entry](), dict[str, Want]()
    come = dict(zip(told.chunks, note.tables if note else (), strict=True))
    theirs = {name for name, child in branching.child_of.items() if child == told.child}

    def send(log: str, head: Recut | Handed) -> None:
        head.chunks = chunks_of(head)
        entries.append(Note(head, [come.get(n) or stored(n) for n in head.chunks]).entry(log))

    for token, name in told.wants.items():
        if name in theirs and name not in old.local and not is_owner:
            wants[token] = Want(instance=name, child=told.child)
        else:
            # An inlet has the place of the instance that it stands for, and is no state of that.
            has_run = name in theirs and name in old.local
            saved = boxes.pop(_place(name), None) if has_run else None
            send(down(told.child), Handed(token=token, state=saved))

    free = {name: boxes.pop(_place(name)) for name in old.local if _place(name) in boxes}
    free |= {name: saved for name, saved in told.states.items() if name in theirs}
    boxes |= {_place(name): free[name] for name in cut.local if name in free}
    if not is_owner:
        for name in _keeping_rows(branching, cut.local if before.cut else (), but=old):
            wants[secrets.token_hex(6)] = Want(instance=name)
        rising = {name: free[name] for name in _keeping_rows(branching, free, but=cut)}
        if cut.claim != old.claim or wants or rising:
            asked = {token: want.instance for token, want in wants.items()}
            send(UP, Recut(claim=cut.claim, states=rising, wants=asked))
    kept = state.model_copy(update={"boxes": boxes})
    gained = {name: come[name] for name in kept.chunks - state.chunks}
    return Move(after.model_copy(update={"wants": before.wants | wants}), kept, gained, entries)


def received(before: Standpoint, note: Note, state: State) -> Move | None:
    """Of state that a parent has handed down. None if it has come before."""
    if not (isinstance(head := note.head, Handed) and (want := before.wants.get(head.token))):
        return None
    wants = {token: one for token, one in before.wants.items() if token != head.token}
    after = before.model_copy(update={"wants": wants})
    if want.child:
        return Move(after, state, {}, [note.entry(down(want.child))])
    boxes = state.boxes | ({_place(want.instance): head.state} if head.state else {})
    chunks = dict(zip(head.chunks, note.tables, strict=True))
    return Move(after, state.model_copy(update={"boxes": boxes}), chunks, [])


def _place(instance: str) -> str:
    return f"boxes.{instance}"


def _keeping_rows(branching: Branching, names: Iterable[str], but: Cut) -> list[str]:
    """Of those with state, the ones that run above under that cut."""
    boxes, above = branching.share.pipeline.boxes, branching.instances.keys() - but.claim.runs
    return [name for name in names if name in above and has_state(boxes[box_of(name)])]
