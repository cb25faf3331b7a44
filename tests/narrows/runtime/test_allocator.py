import platform
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, psutil
from narrows.runtime import allocator

def held_mb():
    return (psutil.Process().memory_info().rss - before) // 10**6

async def rest():
    allocator._INTERVAL_S = 0.05
    returning = asyncio.create_task(allocator.return_memory_at_rest())
    while held_mb() > 10:
        await asyncio.sleep(0.2)

allocator.reuse_memory()
before = psutil.Process().memory_info().rss
buffers = [b"x" * 10**7 for _ in range(5)]
del buffers
print(held_mb())
asyncio.run(rest())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the C library is not glibc")
def test_freed_memory_is_kept_until_the_process_rests():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 45
