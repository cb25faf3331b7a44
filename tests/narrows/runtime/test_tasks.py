import asyncio

import pytest

from narrows.runtime.tasks import to_the_end


async def test_a_cancelled_caller_keeps_its_lock_until_the_work_is_done():
    lock, begun, go_on, done = asyncio.Lock(), asyncio.Event(), asyncio.Event(), []

    async def work():
        begun.set()
        await go_on.wait()
        done.append(lock.locked())

    async def caller():
        async with lock:
            await to_the_end(work())

    calling = asyncio.create_task(caller())
    await begun.wait()
    for _ in range(3):
        calling.cancel()
        await asyncio.sleep(0)
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await calling
    assert done == [True]
