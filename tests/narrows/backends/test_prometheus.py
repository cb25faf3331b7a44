"""What is particular to Prometheus."""

import asyncio
import ssl
from contextlib import closing
from functools import partial

import pytest

from narrows.backends.metrics.prometheus import Prometheus
from narrows.model.errors import Unavailable
from tests.narrows.backends.exporters import Exporter, settles

PASSWORD_IN_URL = "p%40ss%2Fword"
PASSWORD_HASH = "$2b$04$LRtna91qCWhQICbTefYarO2OFnHR66RxNtMdjzn0GEi2uJrbRYnkq"


@pytest.fixture
def exporter():
    with closing(Exporter("plant")) as exporter:
        yield exporter


@pytest.fixture
def source_at(closed):
    return lambda url, **options: closed(Prometheus(url, "plant", **options))


async def assert_all_fail(source, text):
    calls = [source.check(), source.values("up"), source.rates("up", 60)]
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, Unavailable)
        assert text in outcome.detail
        assert "word@" not in outcome.detail


async def test_it_is_used_again_after_a_freeze_and_a_kill(
    start_prometheus, exporter, source_at, impatient
):
    server = start_prometheus([exporter.address])
    source = source_at(server.url)
    present = partial(settles, partial(source.values, "narrows_info"), {(): 1})
    await present()
    server.pause()
    with impatient():
        await assert_all_fail(source, "no answer in 0.2 s")
    server.resume()
    await present()
    server.kill()
    await assert_all_fail(source, "Check that it runs")
    await asyncio.to_thread(server.start)
    await present()


async def test_tls_a_password_and_a_path(start_prometheus, source_at, certificates, monkeypatch):
    ca, cert, key = certificates
    web = {
        "tls_server_config": {"cert_file": str(cert), "key_file": str(key)},
        "basic_auth_users": {"narrows": PASSWORD_HASH},
    }
    address = start_prometheus([], web=web, options=["--web.route-prefix=/prom"]).address
    monkeypatch.setenv("https_proxy", f"http://{address}")
    trusting = partial(source_at, verify=ssl.create_default_context(cafile=ca))
    base = f"https://narrows:{PASSWORD_IN_URL}@{address}"

    assert await trusting(f"{base}/prom").values("up") == {}
    with pytest.raises(Unavailable, match=r"no narrows_info for the site 'plant'\. Have it scrape"):
        await trusting(f"{base}/prom/").check()
    await assert_all_fail(trusting(base), "its base URL")
    await assert_all_fail(trusting(f"https://narrows:word@{address}/prom"), "user and password")
    await assert_all_fail(source_at(f"{base}/prom"), "tls_ca")


async def test_a_job_that_renames_the_site_label_is_named(start_prometheus, exporter, source_at):
    targets = {"targets": [exporter.address], "labels": {"site": "building-7"}}
    server = start_prometheus([], job={"honor_labels": False, "static_configs": [targets]})
    source = source_at(server.url)

    async def named():
        with pytest.raises(Unavailable) as raised:
            await source.check()
        return "Set honor_labels: true" in raised.value.detail

    await settles(named, True)


async def test_a_failed_query_gives_its_reason(start_prometheus, source_at):
    server = start_prometheus([], options=["--query.timeout=0s"])
    await assert_all_fail(source_at(server.url), "failed a query: query timed out")
