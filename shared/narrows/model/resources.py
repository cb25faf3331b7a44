"""Desired state: the kinds of resource that the manager keeps."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationInfo, field_validator

from narrows.model.errors import BadInput
from narrows.model.names import check_name

Strategy = Literal["ship-only", "replicate-all", "ski-rental"]


class ReplicationPolicy(BaseModel, frozen=True, extra="forbid"):
    """What this site copies from below. An absent `stream` or `site` matches every one."""

    strategy: Strategy
    stream: str | None = None
    site: str | None = None

    @field_validator("stream", "site")
    @classmethod
    def _is_a_name(cls, name: str | None, info: ValidationInfo) -> str | None:
        try:
            return None if name is None else check_name(str(info.field_name), name)
        except BadInput as error:
            raise ValueError(error.detail) from None


class Resource(BaseModel):
    kind: str
    name: str
    version: int
    spec: dict[str, Any]


class ResourceSet(BaseModel):
    """Every resource of one kind, as the manager hands it to the kind's consumer."""

    digest: str
    resources: list[Resource]


class Outcome(BaseModel):
    """The version of a resource that its consumer last saw, and why it failed if it did."""

    version: int
    error: str | None = None


class Report(BaseModel):
    """Which ResourceSet a consumer holds, and what came of each resource in it."""

    digest: str = ""
    outcomes: dict[str, Outcome] = {}


REPLICATION_POLICY = "replication-policy"
