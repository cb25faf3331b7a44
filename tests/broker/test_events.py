"""The rows of `narrows_links`, before they reach a datastore."""

from types import SimpleNamespace

import orjson
import pytest

from narrows.model.errors import Unavailable
from narrows_broker.events import BURST, MAX_QUEUED, ROW_EVERY_S, Events
from narrows_broker.memory import Memory


class Datastore:
    """Stores a series, and loses its answer while `failing`."""

    def __init__(self):
        self.rows, self.failing = {}, False

    def has(self, _):
        return True

    async def request(self, *_, content, **__):
        self.rows |= {(row["link"], row["time"]): row for row in orjson.loads(content)}
        if self.failing:
            raise Unavailable("No answer.")


async def test_a_change_is_stored_once_across_a_lost_answer_and_a_restart(tmp_path):
    store, memory = Datastore(), Memory(tmp_path)
    events = Events(store, memory)
    events.record("a", "connected")
    assert events.record("a", "refused", "Why.")
    assert not events.record("A", "refused", "Why.")
    store.failing = True
    with pytest.raises(Unavailable):
        await events.write()
    await memory.close()

    store.failing, memory = False, Memory(tmp_path)
    assert len(memory.state.events) == 2
    await Events(store, memory).write()
    assert [row["change"] for row in store.rows.values()] == ["connected", "refused"]
    assert memory.state.events == []


async def test_a_flapping_link_is_thinned_and_its_last_state_is_kept(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000)
    monkeypatch.setattr("narrows_broker.events.time", clock)
    store = Datastore()
    events = Events(store, Memory(tmp_path))
    for _ in range(500):
        events.record("a", "connected")
        events.record("a", "lost", "Why.")
    await events.write()
    assert len(store.rows) == BURST
    clock.monotonic = lambda: 1000 + ROW_EVERY_S
    await events.write()
    *_, last = store.rows.values()
    assert (last["change"], last["skipped"]) == ("lost", 1000 - BURST - 1)


async def test_a_full_queue_says_how_many_rows_it_dropped(tmp_path):
    store = Datastore()
    events = Events(store, Memory(tmp_path))
    for number in range(MAX_QUEUED + 50):
        events.record(f"site-{number}", "connected")
    await events.write()
    assert len(store.rows) == MAX_QUEUED
    assert sum(row["skipped"] for row in store.rows.values()) == 50
