"""What is particular to the embedded metric source, on a clock that the test moves."""

import asyncio
import tracemalloc
from unittest.mock import Mock

import pytest

from narrows.backends.metrics import scrape
from narrows.backends.metrics.history import History
from narrows.backends.metrics.scrape import Scraper
from narrows.model.errors import Unauthorized, Unavailable

ROWS = ("rows_total", frozenset())


class Site:
    def __init__(self):
        self.now = 0
        self.scrapes = 0
        self.text = ""
        self.source = Scraper([self._scrape], lambda: self.now)

    async def rates_at(self, now, text, window_s=60):
        self.now, self.text = now, text
        return await self.source.rates("rows_total", window_s, ["s"])

    async def _scrape(self):
        self.scrapes += 1
        return self.text


async def test_a_rate_needs_two_readings_of_its_series():
    site = Site()
    assert await site.rates_at(0, 'rows_total{s="a"} 500') == {}
    assert await site.rates_at(10, 'rows_total{s="a"} 600\nrows_total{s="b"} 40') == {("a",): 10}
    both = await site.rates_at(20, 'rows_total{s="a"} 600\nrows_total{s="b"} 60')
    assert both == {("a",): 5, ("b",): 3}


async def test_a_rate_covers_its_window_alone():
    site = Site()
    await site.rates_at(0, "rows_total 0")
    await site.rates_at(10, "rows_total 1000")
    assert await site.rates_at(20, "rows_total 1000", window_s=10) == {("",): 0}
    assert await site.rates_at(20, "rows_total 1000", window_s=12.5) == {("",): 20}


@pytest.mark.parametrize(("started", "rows"), [(1, 30), (2, 30), (2, 800)])
async def test_a_restart_shows_in_a_fall_or_in_the_start_time(started, rows):
    site = Site()
    await site.rates_at(0, "process_start_time_seconds 1\nrows_total 500")
    text = f"process_start_time_seconds {started}\nrows_total {rows}"
    assert await site.rates_at(10, text) == {("",): rows / 10}


async def test_questions_asked_together_share_one_scrape():
    site = Site()
    await asyncio.gather(*(site.source.values("rows_total") for _ in range(10)))
    assert site.scrapes == 1


async def test_the_labels_of_a_series_are_parsed_once(monkeypatch):
    parse = Mock(wraps=scrape.text_string_to_metric_families)
    monkeypatch.setattr(scrape, "text_string_to_metric_families", parse)
    site = Site()
    for site.now, value in enumerate(["1.0", "2.5e+06", "+Inf"]):
        site.text = f'# HELP up Up.\nup{{s="a \\"1\\" 2"}} {value}\nup{{s="b"}} 7 {site.now}'
        assert await site.source.values("up", ["s"]) == {('a "1" 2',): float(value), ("b",): 7}
    assert sum('s="a' in call.args[0] for call in parse.call_args_list) == 1


async def test_the_check_names_each_process_s_fault(impatient):
    async def refused():
        raise Unauthorized("The token is wrong.")

    async def garbled():
        return "<html>Welcome to nginx</html>"

    for target, fault in [(refused, "token is wrong"), (garbled, "not in Prometheus's text")]:
        with pytest.raises(Unavailable, match=fault):
            await Scraper([target]).check()
    with impatient(), pytest.raises(Unavailable, match=r"No answer came in 0\.2 s"):
        await Scraper([asyncio.Event().wait]).check()


def test_a_long_history_stays_small_and_close_to_the_truth():
    def rows(now):
        return 10 * now + 90 * max(now - 3000, 0)

    history = History()
    tracemalloc.start()
    for now in range(0, 4001, 2):
        history.add(now, {ROWS: rows(now)}, restarted=False)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100_000
    for window_s in (10, 60, 900, 1200, 3600):
        truth = (rows(4000) - rows(4000 - window_s)) / window_s
        assert history.rates("rows_total", window_s) == {ROWS: pytest.approx(truth, rel=0.03)}
