"""How a box's containers and the service meet on Kafka.

Rows go to the topic `NAME.rows`, whose partitions the consumer group `NAME` shares out among the
containers. Each says on `NAME.answers` which it holds, so rows go only where a worker is free.
"""

import ssl
from typing import Any

from pydantic import Field

from narrows_analytics.elastic.wire import MAX_MESSAGE_BYTES, Hello, Job, Message

VARIABLE = "NARROWS_WORKER"
"""Holds a container's `Orders`."""
MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 2**20
BEAT_S = 1
ABANDONED_S = 60
"""A container that has heard nothing from its site for so long ends."""


class Access(Message):
    brokers: tuple[str, ...]
    tls: bool = False
    authority: str | None = None
    """In PEM, to trust in place of the system's."""
    mechanism: str = "PLAIN"
    username: str | None = None
    password: str | None = Field(None, repr=False)

    def options(self) -> dict[str, Any]:
        """For any of aiokafka's clients. It blocks."""
        return {
            "bootstrap_servers": list(self.brokers),
            "ssl_context": ssl.create_default_context(cadata=self.authority) if self.tls else None,
            "security_protocol": "SASL_" * bool(self.username)
            + ("SSL" if self.tls else "PLAINTEXT"),
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }


class Orders(Message):
    job: Job
    access: Access | None = None
    """Without it, the container prints its hello and ends."""
    group: str = ""
    member: str = ""


class Report(Message):
    """From a member, every `BEAT_S` and at each change. An answer is a second part after it."""

    member: str
    hello: Hello | None = None
    partitions: tuple[int, ...] = ()
    errand: str | None = None
    """The key of the record that it has in hand, or answers."""
    ended: str | None = None
    """Why its worker's process has."""


class Beat(Message):
    """From the site to each partition, in a record with no key."""

    strays: tuple[str, ...] = ()
    """Members that still report though they have been given up. They are to end."""


def topics_of(group: str) -> tuple[str, str]:
    return f"{group}.rows", f"{group}.answers"
