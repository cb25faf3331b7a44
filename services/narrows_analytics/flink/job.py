"""What one pipeline has outside the site: a job, its checkpoints and two topics."""

import asyncio
import hashlib
import json
import logging
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field

from narrows.model.errors import NarrowsError, Unavailable
from narrows.runtime.folder import write_durably
from narrows.runtime.settings import Settings
from narrows_analytics.flink.cluster import Cluster
from narrows_analytics.flink.plan import Plan

if TYPE_CHECKING:
    from narrows.backends.bus.kafka_lanes import Lanes

log = logging.getLogger(__name__)

SAVEPOINT_WITHIN_S = 60

_POLL_S = 0.2
_CLIENT = "org.apache.flink.kafka.shaded.org.apache.kafka.common.security"
_DEFAULTS = {
    "execution.checkpointing.interval": "1 s",
    # Kafka ends a transaction after 15 minutes.
    "execution.checkpointing.timeout": "10 min",
    "execution.buffer-timeout.interval": "10 ms",
    "restart-strategy.type": "exponential-delay",
    "restart-strategy.exponential-delay.max-backoff": "10 s",
}
_SETTINGS = {
    "execution.runtime-mode": "STREAMING",
    "execution.checkpointing.mode": "EXACTLY_ONCE",
    "execution.checkpointing.unaligned.enabled": "false",
    "execution.checkpointing.max-concurrent-checkpoints": "1",
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    "execution.state-recovery.ignore-unclaimed-state": "true",
    "execution.state-recovery.claim-mode": "NO_CLAIM",
    "pipeline.object-reuse": "true",
}


class Job(BaseModel):
    """It is saved before anything is made outside, and its file is deleted last."""

    id: str = Field(default_factory=lambda: f"flink-{secrets.token_hex(8)}")
    journal: str
    """The name of its pipeline's file."""
    is_stopped: bool = False
    savepoint: str | None = None

    @classmethod
    def load(cls, folder: Path, id_: str) -> Self | None:
        """This blocks."""
        try:
            return cls.model_validate_json((folder / f"{id_}.json").read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise NarrowsError(f"Cannot read {folder / id_}.json. Restore or delete it.") from error

    async def save(self, folder: Path) -> None:
        path, content = folder / f"{self.id}.json", self.model_dump_json().encode()
        try:
            await asyncio.to_thread(write_durably, path, content)
        except OSError as error:
            raise Unavailable(f"Cannot write {path}: {error.strerror}. Check its disk.") from error

    @property
    def pages(self) -> str:
        return f"{self.id}.pages"

    @property
    def results(self) -> str:
        return f"{self.id}.results"

    async def halt(self, cluster: Cluster, sparing: str = "", *, saving: bool = True) -> str | None:
        """Ends its jobs, but for one with the digest `sparing`. Returns the path of any savepoint.

        A job that can make none is cancelled. Its last checkpoint serves as well.
        """
        savepoint, asked, saved = None, set[str](), None
        while True:
            jobs = await cluster.jobs(self.id)
            spared = next((one for one in jobs if sparing in one.name.split()), None)
            if not (others := [one for one in jobs if one is not spared]):
                return savepoint
            for one in others:
                if saving and one.is_working and one.id not in asked:
                    asked.add(one.id)
                    try:
                        async with asyncio.timeout(SAVEPOINT_WITHIN_S):
                            savepoint, saved = await cluster.stop(one.id, self.id), one.id
                    except (Unavailable, TimeoutError) as error:
                        log.warning("%r ends at its last checkpoint. %r", one.name, error)
                elif one.state != "CANCELLING" and one.id != saved:
                    await cluster.cancel(one.id)
            await asyncio.sleep(_POLL_S)

    async def order(
        self, title: str, plan: Plan, settings: Settings, lanes: "Lanes"
    ) -> dict[str, Any]:
        """For Job.java."""
        login = await asyncio.to_thread(_login, settings)
        digest = await asyncio.to_thread(_digest, plan, login["bootstrap.servers"])
        return {
            **{"id": self.id, "digest": digest, "name": f"{title} {self.id} {digest}"},
            **{"tasks": plan.tasks, "defaults": _DEFAULTS, "settings": _SETTINGS},
            **{"pages": lanes.topic(self.pages), "results": lanes.topic(self.results)},
            "first_page": (await lanes.bounds(self.pages)).stop,
            "consumer": login | {"commit.offsets.on.checkpoint": "false"},
            "producer": login | {"transaction.timeout.ms": 900_000, "max.request.size": 2**24},
        }

    async def remove(self, cluster: Cluster, lanes: "Lanes", folder: Path) -> None:
        await self.halt(cluster, saving=False)
        await lanes.delete([self.pages, self.results])
        await cluster.run({"id": self.id})
        await asyncio.to_thread((folder / f"{self.id}.json").unlink, missing_ok=True)


def _digest(plan: Plan, brokers: str) -> str:
    return hashlib.sha256(json.dumps([plan.tasks, brokers]).encode()).hexdigest()[:16]


def _login(settings: Settings) -> dict[str, Any]:
    """The site's own, in the words of Kafka's Java client."""
    brokers = settings.flink_kafka_brokers or settings.kafka_brokers
    protocol = "SSL" if settings.kafka_tls else "PLAINTEXT"
    login = {"bootstrap.servers": ",".join(brokers), "security.protocol": protocol}
    if settings.kafka_tls and settings.tls_ca:
        login["ssl.truststore.type"] = "PEM"
        login["ssl.truststore.certificates"] = settings.tls_ca.read_text()
    if settings.kafka_username and settings.kafka_password:
        module = "plain.Plain" if settings.kafka_sasl == "PLAIN" else "scram.Scram"
        user, password = (
            json.dumps(text, ensure_ascii=False)
            for text in (settings.kafka_username, settings.kafka_password.get_secret_value())
        )
        login["security.protocol"], login["sasl.mechanism"] = (
            f"SASL_{protocol}",
            settings.kafka_sasl,
        )
        login["sasl.jaas.config"] = (
            f"{_CLIENT}.{module}LoginModule required username={user} password={password};"
        )
    return login
