"""What every pool promises. A subclass gives the fixtures `side` and `site`."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pyarrow as pa
import pytest

from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import split_parts
from narrows_analytics.elastic.pool import Described
from narrows_analytics.elastic.wire import Crashed, Job, Usage
from tests.analytics.elastic import fragile
from tests.analytics.elastic.plant import Plant
from tests.analytics.live import pipelines
from tests.support.live import eventually


@asynccontextmanager
async def pool_of(side, operator="fragile", **params):
    job = Job(operator=operator, params=params, image=side.image, memory_bytes=2**28)
    async with side.pool(job) as pool, asyncio.timeout(120):
        yield pool
    assert not side.running()


async def ask(worker, *numbers):
    """The squares, the rows at fault, and who answered."""
    head, *parts = split_parts(await worker.do(pack(pa.table({"n": numbers}))))
    assert Usage.model_validate_json(head).busy_s > 0
    added, faults = (unpack(part).to_pydict() for part in parts)
    return added["square"], faults, added["worker"][0]


class Contract:
    async def test_it_describes_an_operator_or_says_why_not(self, side):
        async with pool_of(side) as pool:
            hello = await pool.describe()
        assert Described.of(hello) == (("n",), pa.schema(fragile.Fragile.adds))
        async with pool_of(side, dies=True) as pool:
            assert "exited with the code 3" in (await pool.describe()).error
            with pytest.raises(Crashed, match="code 3"):
                async with pool.worker(pool.hosts[0], 0):
                    pass

    async def test_workers_answer_and_one_that_crashes_says_why(self, side):
        async with pool_of(side) as pool, AsyncExitStack() as held:
            starting = (held.enter_async_context(pool.worker(pool.hosts[0], n)) for n in (0, 1))
            first, second = await asyncio.gather(*starting)
            squares, faults, _ = await ask(first, 2, fragile.RAISES, 3)
            assert (squares, faults) == ([4, 9], {"row": [1], "reason": ["ValueError: unlucky"]})
            many = range(100_000)
            assert (await ask(second, *many))[0] == [n * n for n in many]
            wordy = await second.do(pack(pa.table({"n": [fragile.WORDY]})))
            assert Usage.model_validate_json(split_parts(wordy)[0]).is_too_large

            for number, worker in enumerate((first, second)):
                # Until their group has settled, one may answer for the other.
                while (await ask(worker, 1))[2].split(":")[2] != str(number):
                    pass
            with pytest.raises(Crashed, match="out of memory"):
                await ask(first, fragile.GREEDY)
            assert "out of memory" in await first.ended()
            assert (await ask(second, 5))[0] == [25]

    def test_a_pipeline_grows_survives_a_kill_and_shrinks(self, side, site):
        top = f"scaling: {{workers: {side.kind}, most: 3, calm: 3s}}"
        plant = Plant(site, "grows", top, "params: {ms: 5}, response_time: 1s")

        def loaded_until(condition):
            def step():
                if plant.written - plant.metric("worker_rows_total", box="model") < 500:
                    plant.write(250)
                return condition()

            eventually(step)

        loaded_until(lambda: plant.states == ["ready"] * 3)
        running = side.running(site)
        assert len(running) == 3
        side.kill(running[0])
        loaded_until(lambda: plant.status["crashes"])
        plant.assert_each_once()
        assert plant.select("count(DISTINCT worker)")[0][0] >= 2
        assert not plant.letters()

        eventually(lambda: plant.states == ["ready"] and len(side.running(site)) == 1)
        assert plant.metric("scaling_decisions_total", box="model", action="stop") >= 2
        assert plant.metric("workers", box="model", state="ready") == 1
        plant.write(10)
        plant.assert_each_once()

        left = side.running(site)
        site.kill()
        site.restart()
        plant.write(10)
        plant.assert_each_once()
        eventually(lambda: not any(map(side.exists, left)))
        site.http.delete(pipelines(site, "grows")).raise_for_status()
        eventually(lambda: not side.running(site))
