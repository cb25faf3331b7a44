"""Calls from one site's service to another's, through two brokers and a real socket."""

import asyncio

import pytest

from narrows.model.errors import Conflict, TooLarge, Unavailable
from narrows.model.link import CATALOG, FRAGMENT, OFFERS, TRANSFER, LinkRoute
from narrows.runtime.keyring import service_secret
from narrows.runtime.remote import SiteUnreachable
from tests.broker.fakes import noise
from tests.serving import eventually


async def ask(pair, route, body, site="plant", timeout_s=60):
    async with pair.remote.call(site, route, body, timeout_s=timeout_s) as reply:
        return await reply.read(2**30), reply.link_bytes


async def test_concurrent_bodies_of_every_size_come_back_whole(pair):
    sizes = [0, 1, 125, 16_384, 16_385, 131_072, 3_000_000]
    bodies = [noise(size, seed=size) for size in sizes] + [b"text " * 500_000]
    calls = [(route, body) for route in (CATALOG, FRAGMENT, TRANSFER) for body in bodies]
    answers = await asyncio.gather(*(ask(pair, route, body) for route, body in calls))
    assert [answer for answer, _ in answers] == [body for _, body in calls]


async def test_the_service_sees_its_own_sites_token_and_nothing_of_the_callers(pair):
    await ask(pair, FRAGMENT, b"x", site="PLANT")
    headers = pair.plant.fake.headers
    assert headers["authorization"] == f"Bearer {service_secret(pair.plant.broker.settings)}"
    assert "cloud" not in str(headers)
    assert "cret" not in str(headers)


async def test_a_chunk_arrives_before_the_next_exists(pair):
    async with pair.remote.call("plant", OFFERS, b'"pause"', timeout_s=60) as reply:
        chunks = reply.chunks()
        assert await anext(chunks) == b"first"
        pair.plant.fake.proceed.set()
        assert [chunk async for chunk in chunks] == [b"second"]


async def test_a_far_error_is_raised_as_itself(pair):
    with pytest.raises(Conflict, match="As asked") as raised:
        await ask(pair, OFFERS, b"409")
    assert raised.value.facts == {"column": "t"}
    with pytest.raises(Unavailable) as raised:
        await ask(pair, OFFERS, b"503")
    assert not isinstance(raised.value, SiteUnreachable)


async def test_a_refusal_overtakes_a_long_request(pair):
    with pytest.raises(TooLarge):
        await ask(pair, TRANSFER, bytes(20 * 2**20))
    assert (await ask(pair, TRANSFER, b"next"))[0] == b"next"


async def test_an_unknown_site_or_route_costs_the_link_nothing(pair):
    with pytest.raises(SiteUnreachable, match=r"'a/b\?' .* not connected"):
        await ask(pair, FRAGMENT, b"x", site="a/b?")
    with pytest.raises(Unavailable, match="may not ask for '/v1/flush'"):
        await ask(pair, LinkRoute("/v1/flush", "datastore", "query"), b"x")
    assert (await pair.remote.sites()).sites[0].link_bytes.down["query"] == 0


async def test_hanging_up_cancels_the_far_handler(pair):
    fake = pair.plant.fake
    asking = asyncio.create_task(ask(pair, OFFERS, b'"wait"', timeout_s=3600))
    await eventually(lambda: fake.waiting)
    asking.cancel()
    await eventually(lambda: not fake.waiting)

    async with pair.remote.call("plant", OFFERS, b'"pause"', timeout_s=3600):
        await eventually(lambda: fake.waiting)
    await eventually(lambda: not fake.waiting)
    assert 'open_calls{site="plant"} 0.0' in (await pair.cloud.broker.http.get("/metrics")).text


@pytest.mark.parametrize("behaviour", [b'"wait"', b'"pause"'])
async def test_a_deadline_ends_the_call_at_both_ends(pair, behaviour):
    with pytest.raises(SiteUnreachable, match=r"within 0\.3 s"):
        await ask(pair, OFFERS, behaviour, timeout_s=0.3)
    await eventually(lambda: not pair.plant.fake.waiting)


@pytest.mark.parametrize("fault", ["link", "service", "far broker", "near broker"])
async def test_a_cut_body_never_looks_whole(pair, fault):
    async with pair.remote.call("plant", OFFERS, b'"break"', timeout_s=3600) as reply:
        chunks = reply.chunks()
        assert await anext(chunks) == b"first"
        if fault == "link":
            pair.wan.cut()
        elif fault == "service":
            pair.plant.fake.proceed.set()
        else:
            await (pair.plant if fault == "far broker" else pair.cloud).broker.stop()
        with pytest.raises(SiteUnreachable):
            await anext(chunks)


async def test_a_far_service_that_stops_is_unreachable(pair):
    asking = asyncio.create_task(ask(pair, OFFERS, b'"wait"'))
    await eventually(lambda: pair.plant.fake.waiting)
    await pair.plant.datastore.stop()
    with pytest.raises(SiteUnreachable):
        await asking
    with pytest.raises(SiteUnreachable):
        await ask(pair, FRAGMENT, b"x")


async def test_a_stalled_reader_stalls_its_producer_and_no_other_call(pair):
    fake = pair.plant.fake

    async def stalled():
        before = fake.produced
        await ask(pair, TRANSFER, noise(2_000_000))
        return fake.produced == before

    async with pair.remote.call("plant", OFFERS, b'"endless"', timeout_s=3600):
        await eventually(stalled)
    # The rest is in the kernel's buffers between the services.
    assert fake.produced < 64 * 2**20


async def test_calls_past_the_limit_are_refused_and_the_rest_go_on(pair, monkeypatch):
    monkeypatch.setattr("narrows_broker.link.MAX_STREAMS", 3)
    waiting = asyncio.gather(*(ask(pair, OFFERS, b'"wait"') for _ in range(3)))
    await eventually(lambda: pair.plant.fake.waiting == 3)
    with pytest.raises(Unavailable, match="already carries 3 calls"):
        await ask(pair, FRAGMENT, b"x")
    pair.plant.fake.proceed.set()
    assert [body for body, _ in await waiting] == [b"waited"] * 3


async def test_a_repeated_query_costs_a_few_dozen_bytes(pair):
    query = noise(1500)
    _, first = await ask(pair, FRAGMENT, query)
    await ask(pair, TRANSFER, noise(200_000, seed=1))
    _, again = await ask(pair, FRAGMENT, query)
    assert first > 2 * len(query)
    assert again < 120


async def test_both_meters_and_each_call_agree_with_the_socket(pair):
    async def meters_agree():
        above = (await pair.remote.sites()).sites[0].link_bytes.model_dump()
        below = (await pair.plant.broker.get("/v1/sites"))["uplink"]["link_bytes"]
        totals = (sum(above["up"].values()), sum(above["down"].values()))
        return above == below and totals == (pair.wan.up, pair.wan.down) and above

    await eventually(meters_agree)
    small = [await ask(pair, FRAGMENT, b"query %d" % number) for number in range(50)]
    _, large = await ask(pair, TRANSFER, noise(3_000_000))
    meter = await eventually(meters_agree)

    assert sum(cost for _, cost in small) == meter["up"]["query"] + meter["down"]["query"]
    replicated = meter["up"]["replication"] + meter["down"]["replication"]
    assert large == pytest.approx(replicated, rel=0.001)
    assert 6_000_000 < replicated < 6_030_000
    assert (
        f'narrows_link_bytes_total{{direction="up",purpose="query",site="plant"}} '
        f"{meter['up']['query']}.0" in (await pair.cloud.broker.http.get("/metrics")).text
    )
