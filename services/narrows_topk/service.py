"""Puts the topk service together. It stores nothing, and has no work of its own."""

from contextlib import nullcontext

from narrows.runtime.service import Context, Service
from narrows_topk.coordinator import Coordinator
from narrows_topk.metrics import Metrics
from narrows_topk.routes import router


def create(context: Context) -> Service:
    coordinator = Coordinator(context.peers, context.settings.query_memory_bytes)
    metrics = Metrics(context.metrics)
    metrics.running.set_function(lambda: coordinator.running)
    return Service(router(coordinator, metrics, context.settings), nullcontext)
