"""Takes a site from one cut to the next, with the state of each box that moves."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import BaseModel

from narrows.algorithms.placement.cuts import Branching, Claim, Cut
from narrows.model.boxes import has_state
from narrows_analytics.messages import Entry, SavedBox, State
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
    chunks: Mapping[str, bytes],
    *,
    is_owner: bool,
) -> Move:
    """`note` is a child's new cut, if that is the occasion."""
    told = note.head if note and isinstance(note.head, Recut) else None
    after, old = recut(branching, before, told), before.cut or Cut()
    cut = after.cut or Cut()
    boxes, entries, wants = dict(state.boxes), list[Entry](), dict[str, Want]()
    contents = {
        **chunks,
        **(dict(zip(told.chunks, note.tables, strict=True)) if note and told else {}),
    }

    def with_chunks(head: Recut | Handed, states: list[SavedBox | None]) -> Note:
        head.chunks = chunks_of(states)
        return Note(head, [contents[name] for name in head.chunks])

    for token, name in told.wants.items() if told else ():
        assert told is not None
        is_theirs = branching.child_of.get(name) == told.child
        if is_theirs and name not in old.local and not is_owner:
            wants[token] = Want(instance=name, child=told.child)
        else:
            saved = boxes.pop(_place(name), None) if is_theirs else None
            entries.append(
                with_chunks(Handed(token=token, state=saved), [saved]).entry(down(told.child))
            )
    free = {name: boxes.pop(_place(name)) for name in old.local if _place(name) in boxes}
    free |= {
        name: saved
        for name, saved in (told.states.items() if told else ())
        if told and branching.child_of.get(name) == told.child
    }
    boxes |= {_place(name): free.pop(name) for name in cut.local if name in free}
    rising = {
        n: saved
        for n, saved in free.items()
        if _keeps_rows(branching, n) and n not in cut.claim.runs
    }
    for name in cut.local if before.cut and not is_owner else ():
        if _keeps_rows(branching, name) and name not in old.claim.runs:
            wants[secrets.token_hex(6)] = Want(instance=name)

    if not is_owner and (cut.claim != old.claim or wants or rising):
        asked = {token: want.instance for token, want in wants.items()}
        head = Recut(claim=cut.claim, states=rising, wants=asked)
        entries.append(with_chunks(head, list(rising.values())).entry(UP))
    state = state.model_copy(update={"boxes": boxes})
    gained = {name: contents[name] for name in state.chunks - chunks.keys()}
    return Move(after.model_copy(update={"wants": before.wants | wants}), state, gained, entries)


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


def _keeps_rows(branching: Branching, name: str) -> bool:
    one = branching.instances.get(name)
    return bool(one and not one.is_output and has_state(branching.share.pipeline.boxes[one.box]))
