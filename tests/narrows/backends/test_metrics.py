"""The contract of a metric source."""

import asyncio
from contextlib import ExitStack, closing
from functools import partial

import pytest

from narrows.backends.metrics.prometheus import Prometheus
from narrows.backends.metrics.scrape import Scraper
from narrows.model.errors import Unavailable
from tests.narrows.backends.exporters import ROWS_PER_S, Exporter, settles
from tests.support import servers

SITE = 'Köln "7" \\ 😀"} or up{a="'


@pytest.fixture(scope="module")
def exporters():
    """Two processes of the site, and one of another."""
    with ExitStack() as stack:
        made = [stack.enter_context(closing(Exporter(site))) for site in (SITE, SITE, "other")]
        first, second, foreign = made
        first.held.labels("a", "raw").set(1)
        first.held.labels('é"\\\n', "").set(20)
        second.held.labels("a", "raw").set(300)
        second.held.labels("a", "summary").set(4000)
        foreign.held.labels("a", "raw").set(50_000)
        yield made


@pytest.fixture(scope="module")
def server(exporters, tmp_path_factory):
    servers.Prometheus.require()
    addresses = [exporter.address for exporter in exporters]
    with closing(servers.Prometheus(tmp_path_factory.mktemp("prometheus"), addresses)) as server:
        yield server.start()


@pytest.fixture(params=["scraper", "prometheus"])
async def source(request, exporters, closed):
    for exporter in exporters:
        exporter.up = True
    if request.param == "scraper":
        source = closed(Scraper([exporter.scrape for exporter in exporters[:2]]))
    else:
        source = closed(Prometheus(request.getfixturevalue("server").url, SITE))
    await settles(partial(source.values, "held_bytes"), {(): 4321})
    return source


@pytest.mark.parametrize(
    ("by", "figures"),
    [
        (["stream"], {("a",): 4301, ('é"\\\n',): 20}),
        (["form", "stream"], {("raw", "a"): 301, ("summary", "a"): 4000, ("", 'é"\\\n'): 20}),
        (["absent"], {("",): 4321}),
        (
            ["form) (up) or sum by (x", "form"],
            {("", "raw"): 301, ("", "summary"): 4000, ("", ""): 20},
        ),
    ],
)
async def test_values_are_summed_over_the_site_alone(source, by, figures):
    await settles(partial(source.values, "held_bytes", by), figures)


async def test_a_snapshot_has_each_metric_as_values_does(source):
    names = ["held_bytes", "absent", "held_.*", "narrows_info"]
    each = {name: await source.values(name, ["stream"]) for name in names}
    assert [len(one) for one in each.values()] == [2, 0, 0, 1]
    assert await source.snapshot(names, ["stream"]) == each


@pytest.mark.parametrize("metric", ["absent", "rows", "held_.*", 'x"} or {job="narrows'])
async def test_a_metric_that_nobody_exposes_has_no_figures(source, metric):
    assert await source.values(metric) == await source.rates(metric, 60) == {}


async def test_rates_are_per_second_and_go_on_across_a_restart(source, exporters):
    rates = partial(source.rates, "rows_total", 4, ["stream"])
    steady = {("busy",): pytest.approx(2 * ROWS_PER_S, rel=0.1), ("idle",): 0}
    await settles(rates, steady)
    exporters[0].restart()
    for _ in range(15):
        assert all(rate >= 0 for rate in (await rates()).values())
        await asyncio.sleep(0.1)
    await settles(rates, steady)


async def test_a_process_that_is_down_adds_nothing(source, exporters):
    exporters[0].up = False
    await settles(partial(source.values, "held_bytes"), {(): 4300})

    async def fault():
        [outcome] = await asyncio.gather(source.check(), return_exceptions=True)
        return type(outcome)

    await settles(fault, type(None))
    exporters[1].up = False
    await settles(fault, Unavailable)
    await settles(partial(source.values, "held_bytes"), {})
    await settles(partial(source.rates, "rows_total", 60), {})
