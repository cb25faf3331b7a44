"""Keeps freed memory for reuse while a site is busy, and gives it back when it is not.

Left alone, the allocators return each large buffer to the kernel, which must zero the next one.
That took a fifth of the CPU of ingest.
"""

import asyncio
import ctypes
import os
import platform
import time

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES, _LARGEST_KEPT_BYTES = 128 * 2**20, 32 * 2**20
_INTERVAL_S, _BUSY_CORES = 5, 0.1


def reuse_memory() -> None:
    """Call this before pyarrow is imported. Arrow, numpy and all threads then share one heap."""
    if _IS_GLIBC:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


async def return_memory_at_rest() -> None:
    while _IS_GLIBC:
        before_s = time.process_time()
        await asyncio.sleep(_INTERVAL_S)
        if time.process_time() - before_s < _BUSY_CORES * _INTERVAL_S:
            await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)
