"""Desired state: the kinds of resource that the manager keeps."""

from typing import Any

from pydantic import BaseModel

from narrows.model.fleet import FLEET_PLAN
from narrows.model.names import fold
from narrows.model.site_settings import SITE_SETTINGS

TOKEN = "token"
TRIGGER, PIPELINE, ACTUATOR, RULE = "trigger", "pipeline", "actuator", "rule"
SUBSCRIPTION, SHARE = "subscription", "pipeline-share"

SECRET_KINDS = frozenset(
    {TOKEN, FLEET_PLAN, SITE_SETTINGS, TRIGGER, PIPELINE, ACTUATOR, SUBSCRIPTION, SHARE}
)
"""These never go on the bus, which others may read."""

PENDING_HEADER = "narrows-pending"
"""In the answer to a change, the services that have yet to apply it."""


class Resource(BaseModel):
    kind: str
    name: str
    version: int
    spec: dict[str, Any]


class ResourceSet(BaseModel):
    """Every resource of one kind, as the manager hands it to the kind's consumer."""

    digest: str
    resources: list[Resource]


class Change(BaseModel):
    """What turns the ResourceSet with the digest `follows` into the one with `digest`."""

    kind: str
    name: str
    resource: Resource | None
    """None for a deletion."""
    follows: str
    digest: str

    def applied_to(self, before: ResourceSet) -> ResourceSet | None:
        if before.digest != self.follows:
            return None
        return ResourceSet(
            digest=self.digest, resources=replaced(before.resources, self.name, self.resource)
        )


def replaced(resources: list[Resource], name: str, resource: Resource | None) -> list[Resource]:
    """In order of name."""
    others = [each for each in resources if fold(each.name) != fold(name)]
    return sorted([*others, resource] if resource else others, key=lambda each: fold(each.name))


class Outcome(BaseModel):
    """The version of a resource that its consumer last saw, and why it failed if it did."""

    version: int
    error: str | None = None


class Report(BaseModel):
    """Which ResourceSet some services hold, and what came of each resource in it."""

    services: tuple[str, ...] = ()
    digest: str = ""
    outcomes: dict[str, Outcome] = {}
