"""What is particular to Redis."""

import asyncio
from urllib.parse import quote

import pytest
import trustme
from redis import Redis

from narrows.backends.state.redis import RedisStore
from narrows.model.errors import Unavailable
from narrows_loadgen.ports import Port
from tests.manual.blocks import block

PASSWORD = "p@ss/word"


@pytest.fixture
def store_at(closed):
    return lambda url, site="plant", **options: closed(RedisStore(url, site, **options))


def command(server, *words):
    with Redis.from_url(server.url) as client:
        return client.execute_command(*words)


async def assert_all_fail(store, text):
    calls = [store.check(), store.resources("k"), store.put("k", "a", {}), store.delete("k", "a")]
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, Unavailable)
        assert text in outcome.detail
        assert PASSWORD not in outcome.detail


async def test_sites_are_apart_under_the_documented_keys(redis_server, store_at):
    await store_at(redis_server.url, "A").put("b:resources:rule", "Name", {"n": 1})
    other = store_at(redis_server.url, "a:resources:b")
    await other.check()
    assert await other.resources("rule") == []
    key = b"narrows:a:resources:b:resources:rule"
    assert sorted(command(redis_server, "KEYS", "*")) == [key, b"narrows:a:version"]
    document = b'{"version":1,"name":"Name","spec":{"n":1}}'
    assert command(redis_server, "HGET", key, "name") == document


async def test_a_kill_loses_nothing(redis_server, store_at):
    store, idle = store_at(redis_server.url), store_at(redis_server.url)
    put = await store.put("rule", "a", {})
    await idle.check()
    redis_server.kill()
    await assert_all_fail(store, "Check that it runs")
    redis_server.start()
    assert await store.resources("rule") == [put]
    assert (await idle.put("rule", "b", {})).version > put.version


async def test_a_frozen_redis_fails_every_call_and_no_late_answer_is_mistaken(
    redis_server, store_at, impatient
):
    store = store_at(redis_server.url)
    put = await store.put("rule", "a", {})
    redis_server.pause()
    with impatient():
        await assert_all_fail(store, "no answer in 0.2 s")
    redis_server.resume()
    assert await store.resources("rule") == [put]


async def test_a_password_comes_from_the_url_or_the_setting(start_redis, store_at):
    server = start_redis("--requirepass", PASSWORD)
    put = await store_at(server.url, password=PASSWORD).put("rule", "a", {})
    in_url = store_at(f"redis://:{quote(PASSWORD, safe='')}@{server.address}", password="wrong")
    assert await in_url.resources("rule") == [put]
    await assert_all_fail(store_at(server.url), "redis_password")
    await assert_all_fail(store_at(f"redis://:{PASSWORD[:4]}@{server.address}"), "redis_password")
    server.kill()
    await assert_all_fail(in_url, f"Redis at {server.address}: ")


async def test_the_documented_acl_is_enough_and_holds_to_one_site(redis_server, store_at):
    acl = block("backends.md", "ACL SETUSER").text.replace("plant-a", "plant")
    command(redis_server, *acl.replace("PASSWORD", PASSWORD).split())
    url = f"redis://narrows@{redis_server.address}/1"
    store = store_at(url, password=PASSWORD)
    await store.check()
    put = await store.put("rule", "a", {})
    assert await store.resources("rule") == [put] == [await store.resource("rule", "a")]
    await store.delete("rule", "a")
    await assert_all_fail(store_at(url, "other", password=PASSWORD), "Let this user")


async def test_tls_trusts_the_given_authority_alone(
    start_redis, store_at, certificates, tmp_path, monkeypatch
):
    ca, cert, key = certificates
    port = Port()
    number = port.address.rpartition(":")[2]
    options = ["--tls-port", number, "--tls-cert-file", cert, "--tls-key-file", key]
    start_redis(*options, "--tls-auth-clients", "no")
    port.close()
    url = f"rediss://{port.address}"
    put = await store_at(url, ca=ca).put("rule", "a", {})
    await assert_all_fail(store_at(url), "certificate verify failed")
    await assert_all_fail(store_at(f"rediss://localhost:{number}", ca=ca), "Hostname mismatch")

    monkeypatch.setenv("SSL_CERT_FILE", str(ca))
    assert await store_at(url).resources("rule") == [put]
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    await assert_all_fail(store_at(url, ca=tmp_path / "other.pem"), "tls_ca")


@pytest.mark.parametrize(
    ("options", "remedies"),
    [
        ([], []),
        (["--appendonly", "no"], ["Set appendonly yes."]),
        (["--appendfsync", "everysec"], ["Set appendfsync always."]),
        (["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"], []),
        (
            ["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"],
            ["Set maxmemory-policy noeviction."],
        ),
    ],
)
async def test_a_redis_that_may_lose_state_is_warned_of_once(
    start_redis, store_at, options, remedies, caplog
):
    store = store_at(start_redis(*options).url)
    await asyncio.gather(store.check(), store.check())
    await store.put("rule", "a", {})
    assert [entry.remedy for entry in caplog.records] == remedies


async def test_without_persistence_a_restart_leaves_an_empty_store_that_works(
    start_redis, store_at
):
    server = start_redis("--appendonly", "no")
    store = store_at(server.url)
    lost = await store.put("rule", "lost", {})
    server.kill()
    server.start()
    assert await store.resources("rule") == []
    assert (await store.put("rule", "new", {})).version == lost.version


@pytest.mark.parametrize("fault", ["replica", "full"])
async def test_a_redis_that_only_reads_fails_the_check(redis_server, store_at, fault):
    store = store_at(redis_server.url)
    put = await store.put("rule", "a", {})
    nobody = Port()
    words, remedy = {
        "replica": (["REPLICAOF", *nobody.address.split(":")], "the primary"),
        "full": (["CONFIG", "SET", "maxmemory", 1], "Raise its maxmemory"),
    }[fault]
    command(redis_server, *words)
    for call in (store.check(), store.put("rule", "b", {})):
        with pytest.raises(Unavailable, match=remedy):
            await call
    assert await store.resources("rule") == [put]
    redis_server.kill()
    nobody.close()


@pytest.mark.parametrize("words", [["HSET", "x", "{"], ["HSET", "x", "[]"], ["SET", "text"]])
async def test_a_foreign_value_is_named(redis_server, store_at, words):
    command(redis_server, words[0], "narrows:plant:resources:rule", *words[1:])
    with pytest.raises(Unavailable, match=r"narrows:plant:.* did not write"):
        await store_at(redis_server.url).resources("rule")
