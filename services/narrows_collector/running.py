"""Runs a subscription's source, and connects again whenever it fails.

This is imported with the first subscription, and each protocol's library with its first use.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from narrows.model.errors import BadInput, Forbidden, NarrowsError
from narrows.model.subscriptions import SESSION_S, Subscription
from narrows.runtime.outside import LAST_PAUSE_S, pauses
from narrows.runtime.service import Context
from narrows_collector.datastore import Datastore
from narrows_collector.memory import Memory
from narrows_collector.payloads.formats import Payloads
from narrows_collector.progress import Progress
from narrows_collector.sink import Sink
from narrows_collector.source import Job, Source

log = logging.getLogger(__name__)

_SOURCES = {
    "mqtt": ("mqtt.plain", "PlainSource"),
    "sparkplug": ("sparkplug.source", "SparkplugSource"),
    "opcua": ("opcua.source", "OpcUaSource"),
    "kafka": ("kafka", "KafkaSource"),
}
# What a source does not queue is lost for as long as this takes.
_LONGEST_PAUSE_S = 3
_STEADY_S = 5


def check(context: Context, spec: Subscription) -> None:
    """Raises BadInput for one that cannot run at this site. It blocks."""
    spec.check_allowed(context.settings.outside_addresses)
    Payloads(spec)
    if spec.opcua:
        if not find_spec("asyncua"):
            raise BadInput("OPC UA is an extra. Install narrows[opcua] where the collector runs.")
        from narrows_collector.opcua.nodes import node_id

        for text in spec.opcua.nodes.values():
            node_id(text)
    if spec.kafka and context.settings.kafka_brokers:
        from narrows.backends.bus.kafka import KafkaBus

        if isinstance(context.bus, KafkaBus) and any(
            map(context.bus.is_its_own, spec.kafka.topics)
        ):
            raise BadInput("That topic is this site's own bus, which would feed itself.")


async def keep_collecting(
    context: Context, spec: Subscription, key: str, progress: Progress
) -> None:
    progress.set("connecting")
    source: Source | None = None
    waits = pauses()
    try:
        while True:
            began, longest_s = time.monotonic(), LAST_PAUSE_S
            try:
                source = source or await asyncio.to_thread(_open, context, spec, key, progress)
                await source.collect()
            except NarrowsError as error:
                longest_s = LAST_PAUSE_S if isinstance(error, BadInput) else _LONGEST_PAUSE_S
                progress.set("disconnected", error.detail)
            except Exception:
                log.exception("A subscription has failed", extra={"subscription": progress.name})
                progress.set("disconnected", "narrows failed here. The site's log has the cause.")
            if time.monotonic() - began > _STEADY_S:
                waits = pauses()
            await asyncio.sleep(min(next(waits), longest_s))
    finally:
        progress.hold(None)


async def leave(context: Context, key: str, progress: Progress) -> None:
    """Ends the session of a subscription that no longer runs, whenever its source can be had."""
    memory = await asyncio.to_thread(Memory, context.folder, key)
    if spec := memory.held.spec:
        until, waits, is_told = time.monotonic() + SESSION_S, pauses(), False
        while time.monotonic() < until:
            try:
                source = await asyncio.to_thread(_open, context, spec, key, progress)
                await source.leave()
                break
            except Exception as error:  # Whatever it is, it must not stop the other subscriptions.
                if not is_told:
                    log.warning(
                        "Cannot end a session at a source yet", extra={"reason": str(error)}
                    )
                is_told = True
                # An OPC UA session soon ends by itself.
                if spec.opcua or isinstance(error, Forbidden):
                    break
            await asyncio.sleep(next(waits))
    await memory.erase()


def _open(context: Context, spec: Subscription, key: str, progress: Progress) -> Source:
    module, name = _SOURCES[spec.protocol]
    make: Callable[[Job], Source] = getattr(import_module(f"narrows_collector.{module}"), name)
    memory = Memory(context.folder, key)
    sink = Sink(spec, Datastore(context.peers, progress), memory, progress)
    return make(Job(spec, context.settings, memory, progress, sink))
