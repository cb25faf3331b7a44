"""The contract of a state store, and moving between two."""

import asyncio
import itertools

import pytest

from narrows.backends.state.moving import move
from narrows.backends.state.redis import RedisStore
from narrows.backends.state.sqlite import SqliteStore
from narrows.model.errors import Unavailable
from narrows.model.resources import Resource


@pytest.fixture
def opener(request, tmp_path):
    """Given a side, makes a function that opens that side's one store."""

    def of(side):
        if side == "sqlite":
            return lambda: SqliteStore(tmp_path / "state.sqlite")
        server = request.getfixturevalue("redis_server")
        return lambda: RedisStore(server.url, "plant")

    return of


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, opener):
    return opener(request.param)


@pytest.fixture
def store(open_store, closed):
    return closed(open_store())


@pytest.fixture(params=[("sqlite", "redis"), ("redis", "sqlite")], ids="-to-".join)
def pair(request, opener, closed):
    return [closed(opener(side)()) for side in request.param]


async def specs(store, kind):
    return {resource.name: resource.spec for resource in await store.resources(kind)}


async def test_a_spec_comes_back_as_it_was_put(store):
    spec = {
        "id": 2**63 - 1,
        "x": 0.1,
        "none": None,
        "empty": [[], {}],
        "温度": '"\\\n',
        "version": 9,
    }
    await store.check()
    put = await store.put("rule", "Kühlung", spec)
    assert put == Resource(kind="rule", name="Kühlung", version=put.version, spec=spec)
    assert await store.resources("rule") == [put]


async def test_names_and_kinds_are_only_text_and_names_come_in_order(store):
    names = ["%s", "'); DROP TABLE resources; --", "*", "a b", "B:c", "version", "{x}", "Ä", "温"]
    for kind in ("rule", "rule:*", "version"):
        for name in reversed(names):
            await store.put(kind, name, {"kind": kind})
    await store.delete("rule", "*")
    names_left = [name for name in names if name != "*"]
    assert [each.name for each in await store.resources("rule")] == names_left
    assert await specs(store, "rule:*") == {name: {"kind": "rule:*"} for name in names}
    assert await store.resources("other") == []


async def test_names_that_differ_in_case_are_one(store):
    await store.put("rule", "Öl", {"n": 1})
    await store.put("rule", "öL", {})
    assert await specs(store, "rule") == {"öL": {}}
    await store.delete("rule", "ÖL")
    await store.delete("rule", "ÖL")
    assert await store.resources("rule") == []


async def test_changes_outlast_the_store_and_no_version_is_given_again(open_store, closed):
    store = open_store()
    kept = await store.put("rule", "kept", {})
    deleted = await store.put("policy", "deleted", {})
    await store.delete("policy", "deleted")
    await store.close()

    store = closed(open_store())
    assert await store.resources("rule") == [kept]
    assert await store.resources("policy") == []
    assert kept.version < deleted.version < (await store.put("rule", "kept", {})).version


async def test_of_concurrent_puts_the_highest_version_stays(store):
    puts = await asyncio.gather(*(store.put("rule", "one", {"n": n}) for n in range(300)))
    assert len({put.version for put in puts}) == 300
    assert await store.resources("rule") == [max(puts, key=lambda put: put.version)]


async def test_a_damaged_sqlite_file_is_named(tmp_path, closed):
    path = tmp_path / "state.sqlite"
    store = SqliteStore(path)
    await store.put("rule", "a", {})
    await store.close()
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"\xff"))
    with pytest.raises(Unavailable, match=r"state\.sqlite: .* restore"):
        await closed(SqliteStore(path)).check()


async def test_moving_empties_the_source_and_the_target_keeps_its_own(pair):
    source, target = pair
    for kind, name in [("rule", "z"), ("rule", "a"), ("policy", "Both"), ("other", "stays")]:
        await source.put(kind, name, {"from": "source"})
    own = await target.put("policy", "both", {"from": "target"})

    assert await move(source, target, ["rule", "policy"]) == 2
    a, z = await target.resources("rule")
    assert (a.name, z.name, a.spec) == ("a", "z", {"from": "source"})
    assert own.version < z.version < a.version
    assert await target.resources("policy") == [own]
    assert await source.resources("rule") == await source.resources("policy") == []
    assert await specs(source, "other") == {"stays": {"from": "source"}}
    assert await move(source, target, ["rule", "policy"]) == 0


class Failing:
    """A store that fails once `calls` runs out."""

    def __init__(self, store, calls):
        self._store, self._calls = store, calls

    def __getattr__(self, method):
        if next(self._calls, None) is None:
            raise Unavailable("Down.")
        return getattr(self._store, method)


async def test_a_move_cut_short_at_any_step_is_finished_by_the_next(pair):
    source, target = pair
    for steps in itertools.count():
        kind = f"kind-{steps}"
        for name in "abc":
            await source.put(kind, name, {"name": name})
        calls = iter(range(steps))
        try:
            await move(Failing(source, calls), Failing(target, calls), [kind])
            break
        except Unavailable:
            await move(source, target, [kind])
        assert await specs(target, kind) == {name: {"name": name} for name in "abc"}
        assert await source.resources(kind) == []
    assert steps == 8
