"""Desired state: the kinds of resource that the manager keeps."""

from typing import Any, Literal

from pydantic import BaseModel

Strategy = Literal["ship-only", "replicate-all", "ski-rental"]


class ReplicationPolicy(BaseModel, frozen=True, extra="forbid"):
    """What this site copies from below. An absent `stream` or `site` matches every one."""

    strategy: Strategy
    stream: str | None = None
    site: str | None = None


class Resource(BaseModel):
    kind: str
    name: str
    version: int
    spec: dict[str, Any]


REPLICATION_POLICY = "replication-policy"
