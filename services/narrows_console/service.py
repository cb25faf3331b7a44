"""Puts the console service together. It stores nothing, and calls no other service."""

from contextlib import nullcontext

from prometheus_client import Counter

from narrows.runtime.service import Context, Service
from narrows_console.assets import read_assets
from narrows_console.routes import OPEN_PATHS, router


def create(context: Context) -> Service:
    loads = Counter(
        "narrows_console_loads", "Times that the console was opened.", registry=context.metrics
    )
    return Service(router(read_assets(), loads), nullcontext, open_paths=OPEN_PATHS)
