"""The contract of a state store."""

import asyncio

import pytest

from narrows.backends.state.redis import RedisStore
from narrows.backends.state.sqlite import SqliteStore
from narrows.model.errors import Unavailable
from narrows.model.resources import Resource


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path / "state.sqlite")
    server = request.getfixturevalue("redis_server")
    return lambda: RedisStore(server.url, "plant")


@pytest.fixture
def store(open_store, closed):
    return closed(open_store())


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
    assert await store.resource("rule", "kühLUNG") == put
    assert await store.resource("rule", "other") is await store.resource("pin", "Kühlung") is None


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


async def test_a_call_that_comes_after_closing_is_told_to_retry(tmp_path):
    store = SqliteStore(tmp_path / "state.sqlite")
    await store.close()
    with pytest.raises(Unavailable, match="stopping"):
        await store.resources("rule")
