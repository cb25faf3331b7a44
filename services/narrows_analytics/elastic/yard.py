"""What all of a site's containers share: the engines, the way to Kafka, and the clearing up."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic import SecretStr

from narrows.backends.bus.kafka import default_prefix
from narrows.model.errors import BadInput, NarrowsError
from narrows.runtime.settings import Settings
from narrows_analytics.elastic.engines import Engine
from narrows_analytics.elastic.exchange import drop_topics
from narrows_analytics.elastic.group import Access

_SWEEP_EVERY_S, _SWEEP_AGAIN_S = 300, 10


class Yard:
    """Making one blocks."""

    def __init__(self, settings: Settings) -> None:
        # Sites of different fleets may have one name, and share an engine.
        identity = f"{settings.site}\n{settings.data.resolve()}"
        self.owner = hashlib.sha256(identity.encode()).hexdigest()[:12]
        engines = (Engine(address, self.owner) for address in settings.docker_hosts)
        self.engines = {one.name: one for one in engines}
        self.network = settings.worker_network
        topics = settings.kafka_prefix or default_prefix(settings.site)
        self.prefix = f"{topics}.workers.{self.owner}-"
        self.groups: set[str] = set()
        """Those whose topics are in use."""
        common = Access(
            brokers=tuple(settings.kafka_brokers),
            tls=settings.kafka_tls,
            authority=settings.tls_ca.read_text() if settings.tls_ca else None,
            mechanism=settings.kafka_sasl,
        )
        own = _login(settings.kafka_username, settings.kafka_password)
        self.own_access = common.model_copy(update=own)
        self.access = common.model_copy(
            update=_login(settings.worker_kafka_username, settings.worker_kafka_password)
            | {"brokers": tuple(settings.worker_kafka_brokers or settings.kafka_brokers)}
        )
        """That of the containers."""
        self._live, self._removals = set[str](), set[asyncio.Task[None]]()

    def check(self) -> None:
        if self.own_access.username and not self.access.username:
            raise BadInput(
                "A container is never given the site's own login to Kafka. Set "
                "worker_kafka_username and worker_kafka_password."
            )

    @asynccontextmanager
    async def named(self, engine: Engine) -> AsyncIterator[str]:
        """A name for a container, which is removed at the end, or else by a later sweep."""
        self._live.add(name := f"narrows-{self.owner}-{secrets.token_hex(6)}")
        try:
            yield name
        finally:
            self._removals.add(removal := asyncio.create_task(self._remove(engine, name)))
            removal.add_done_callback(self._removals.discard)
            await asyncio.shield(removal)

    async def keep_clean(self) -> None:
        """Of the containers and topics that a crash or an outage has left behind."""
        while True:
            sweeps = (engine.sweep(self._live) for engine in self.engines.values())
            outcomes = await asyncio.gather(*sweeps, return_exceptions=True)
            dropping = drop_topics(self.own_access, self.prefix, self.groups)
            outcomes += await asyncio.gather(dropping, return_exceptions=True)
            for outcome in outcomes:
                if outcome and not isinstance(outcome, NarrowsError):
                    raise outcome
            await asyncio.sleep(_SWEEP_AGAIN_S if any(outcomes) else _SWEEP_EVERY_S)

    async def close(self) -> None:
        await asyncio.gather(*self._removals)
        for engine in self.engines.values():
            engine.close()

    async def _remove(self, engine: Engine, name: str) -> None:
        with suppress(NarrowsError):
            await engine.remove(name, gently=True)
        self._live.discard(name)


def _login(username: str | None, password: SecretStr | None) -> dict[str, str | None]:
    return {"username": username, "password": password.get_secret_value() if password else None}
