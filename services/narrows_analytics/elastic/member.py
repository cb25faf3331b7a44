"""A container's program: `python -m narrows_analytics.elastic.member`.

The operator runs in a child process, so that the member can stay in its group while the operator
holds the interpreter, and can say why it has crashed and leave the group in good order.
"""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener
from aiokafka.errors import KafkaError

from narrows.runtime.tasks import race
from narrows_analytics.elastic.child import Child, child
from narrows_analytics.elastic.group import (
    ABANDONED_S,
    BEAT_S,
    MAX_RECORD_BYTES,
    VARIABLE,
    Access,
    Beat,
    Orders,
    Report,
    topics_of,
)
from narrows_analytics.elastic.wire import Crashed, Hello

# The least that Kafka allows by default. A container that is killed holds up its group so long.
_SESSION_MS = 6000
_COMMIT_WITHIN_S, _END_WITHIN_S = 2, 10


class _Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, orders: Orders, worker: Child, producer: Any, consumer: Any) -> None:
        self._worker, self._producer, self._consumer = worker, producer, consumer
        self._answers = topics_of(orders.group)[1]
        self._state = Report(member=orders.member, hello=worker.hello)

    async def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        await self._tell(partitions=())

    async def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        await self._tell(partitions=tuple(sorted(one.partition for one in assigned)))

    async def serve(self) -> None:
        parts = self._work(), self._beat(), self._worker.ended()
        first, *_ = await race(*map(asyncio.create_task, parts))
        try:
            why = first.result()
        except Crashed as error:
            why = error.detail
        # Kafka may be gone, and a client then waits for it as it stops.
        asyncio.get_running_loop().call_later(_END_WITHIN_S, os._exit, 1)
        await self._tell(ended=why)
        print(why, file=sys.stderr)

    async def _work(self) -> str:
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < ABANDONED_S:
            # After `getone`, the next fetch would leave out that partition for its whole wait.
            if fetched := await self._consumer.getmany(timeout_ms=1000):
                records = [one for some in fetched.values() for one in some]
                for record in (one for one in records if one.key):
                    await self._answer(record.key.decode(), record.value)
                beats = (Beat.model_validate_json(one.value) for one in records if not one.key)
                if any(self._state.member in beat.strays for beat in beats):
                    return "Its site has given it up."
                heard_at = time.monotonic()
        return f"It had heard nothing from its site for {ABANDONED_S} s."

    async def _answer(self, errand: str, content: bytes) -> None:
        self._state = self._state.model_copy(update={"errand": errand})
        # Not after the work, or Kafka would hand rows that kill a container to each in turn.
        committing = asyncio.create_task(self._commit())
        try:
            await self._tell(await self._worker.do(content))
        finally:
            await committing
        self._state = self._state.model_copy(update={"errand": None})

    async def _commit(self) -> None:
        """If it fails, another member may do the same rows, and the first answer counts."""
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._consumer.commit(), _COMMIT_WITHIN_S)

    async def _beat(self) -> str:
        while True:
            await self._tell()
            await asyncio.sleep(BEAT_S)

    async def _tell(self, *answer: bytes, **changes: object) -> None:
        self._state = self._state.model_copy(update=changes)
        # The site sends again whatever it hears nothing of.
        with suppress(KafkaError):
            await self._producer.send_and_wait(self._answers, self._state.before(*answer))


async def _join(orders: Orders, access: Access, worker: Child) -> None:
    options = access.options() | {"client_id": orders.member}
    producer = AIOKafkaProducer(max_request_size=MAX_RECORD_BYTES, **options)
    consumer = AIOKafkaConsumer(
        group_id=orders.group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        session_timeout_ms=_SESSION_MS,
        heartbeat_interval_ms=_SESSION_MS // 20,
        max_poll_interval_ms=2**31 - 1,
        max_partition_fetch_bytes=MAX_RECORD_BYTES,
        **options,
    )
    async with producer, consumer:
        member = _Member(orders, worker, producer, consumer)
        consumer.subscribe([topics_of(orders.group)[0]], listener=member)
        await member.serve()


async def _run(orders: Orders) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        async with child(orders.job, Path.cwd()) as worker:
            hello = worker.hello
            if orders.access and not hello.error:
                await _join(orders, orders.access, worker)
                return
    except Crashed as error:
        hello = Hello.of_a_crash(error)
    # Whatever the operator has printed may lack the end of its line.
    print(f"\n{hello.model_dump_json()}")
    if hello.error:
        sys.exit(hello.error)


def main() -> None:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(_run(Orders.model_validate_json(os.environ[VARIABLE])))
    except KafkaError as error:
        sys.exit(f"It cannot use Kafka ({error}). Check worker_kafka_brokers and worker_network.")


if __name__ == "__main__":
    main()
