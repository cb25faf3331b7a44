"""Whatever dials from a site's own loop reports a reset as an outage, whenever it comes."""

import ssl
from contextlib import aclosing

import pytest

from narrows.backends.metrics.prometheus import Prometheus
from narrows.backends.state.redis import RedisStore
from narrows.formats.templates import as_json
from narrows.model.errors import Unavailable
from narrows.model.outside import Webhook
from narrows.runtime.outside import Outside
from narrows.runtime.peers import Peers
from narrows.runtime.settings import Settings
from narrows_analytics.flink.cluster import Cluster
from narrows_broker.dialling import PARENT, Target
from narrows_broker.meter import Meter
from narrows_broker.wire import LinkError
from tests.support.resets import TURNS, outcomes_of_resets

TRUSTED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def settings(**more):
    return Settings(site="a", data="unused", **more)


async def service(url):
    async with aclosing(Peers(None, TRUSTED)) as peers:
        peers.add_remote("datastore", url)
        await peers.request("datastore", "/readyz", within_s=30)


async def webhook(url):
    async with aclosing(Outside(settings(outside_addresses=["127.0.0.1"]))) as outside:
        await outside.send(Webhook(url=url), as_json({}), "id")


async def prometheus(url):
    source = Prometheus(url, "a", verify=TRUSTED)
    try:
        await source.check()
    finally:
        await source.close()


async def flink(url):
    async with Cluster.of(settings(flink_url=url)) as cluster:
        await cluster.jobs("a")


async def redis(url):
    store = RedisStore(url.replace("http", "redis"), "a")
    try:
        await store.check()
    finally:
        await store.close()


async def parent(url):
    await Target(PARENT, url, None, TRUSTED).dial(Meter())


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("dial", [service, webhook, prometheus, flink, redis, parent])
def test_a_reset_is_an_outage(dial, scheme):
    outcomes = outcomes_of_resets(lambda address: dial(f"{scheme}://{address}"))
    outage = LinkError if dial is parent else Unavailable
    assert [type(one) for one in outcomes] == [outage] * TURNS, outcomes
