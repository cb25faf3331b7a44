"""State in a store that may come back empty or old, with a copy beside it."""

import itertools

import pytest

from narrows.backends.state.sqlite import SqliteStore
from narrows.model.errors import Unavailable
from narrows_manager.state import Alone, Backed


class Replaceable:
    """A store that can be swapped under its user, and that fails once `calls` runs out."""

    def __init__(self, store):
        self.store, self.calls = store, itertools.count()

    def __getattr__(self, method):
        if next(self.calls, None) is None:
            raise Unavailable("Down.")
        return getattr(self.store, method)


@pytest.fixture
async def new_store(tmp_path):
    made = []

    async def new_store(like=None):
        made.append(SqliteStore(tmp_path / f"{len(made)}.sqlite"))
        for kind in ("rule", "mark") if like else ():
            for each in await like.resources(kind):
                await made[-1].put(kind, each.name, each.spec)
        return made[-1]

    yield new_store
    for store in made:
        await store.close()


async def names(store):
    return "".join(each.name for each in await store.resources("rule"))


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("comes_back", ["empty", "old"])
async def test_what_the_main_store_loses_is_put_back(new_store, comes_back, restarted):
    main, copy = Replaceable(await new_store()), await new_store()
    store = Backed(main, copy, ["rule"])
    await store.put("rule", "a", {})
    await store.put("rule", "b", {})
    snapshot = await new_store(main if comes_back == "old" else None)
    await store.delete("rule", "a")
    await store.put("rule", "c", {})
    main.store = snapshot
    store = Backed(main, copy, ["rule"]) if restarted else store
    assert await names(store) == await names(snapshot) == "bc"


async def test_state_moves_to_the_main_store_and_from_there_to_a_new_folder(new_store):
    main, copy, fresh = await new_store(), await new_store(), await new_store()
    await copy.put("rule", "a", {})
    assert await names(Backed(main, copy, ["rule"])) == await names(main) == "a"
    await Backed(main, fresh, ["rule"]).put("rule", "b", {})
    assert await names(fresh) == "ab"
    assert await names(Backed(main, copy, ["rule"])) == await names(copy) == "ab"


async def test_a_change_made_without_the_main_store_stands_when_it_returns(new_store, tmp_path):
    main, copy = await new_store(), await new_store()
    await Backed(main, copy, ["rule"]).put("rule", "a", {})
    alone = Alone(tmp_path / "1.sqlite")
    await alone.delete("rule", "a")
    await alone.close()
    assert await names(Backed(main, copy, ["rule"])) == ""


async def test_a_failure_at_any_step_loses_nothing_that_was_acknowledged(new_store):
    for steps in itertools.count():
        main, copy = Replaceable(await new_store()), Replaceable(await new_store())
        store = Backed(main, copy, ["rule"])
        await store.put("rule", "a", {})
        main.store = await new_store()
        main.calls = copy.calls = iter(range(steps))
        try:
            await store.put("rule", "b", {})
            break
        except Unavailable:
            main.calls = copy.calls = itertools.count()
        assert await names(store) == await names(copy) in ("a", "ab")
    assert steps > 10
