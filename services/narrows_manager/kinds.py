"""The kinds of resource. A new kind is a spec model and an entry in KINDS."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from narrows.algorithms.summaries.precision import completed
from narrows.model.control import Actuator, Rule
from narrows.model.errors import Conflict, NotFound
from narrows.model.fleet import FLEET_PLAN, Plan
from narrows.model.gossip import FIGURE, MAX_NAMES, Figure
from narrows.model.link_policy import ALLOWANCE, LINK_POLICY, Allowance, LinkPolicy
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.replication import (
    LESSONS,
    PIN,
    REPLICATION_POLICY,
    STEERING,
    Lessons,
    Pin,
    ReplicationPolicy,
    Steering,
)
from narrows.model.requirements import REQUIREMENT, Requirement
from narrows.model.resources import ACTUATOR, PIPELINE, RULE, SHARE, SUBSCRIPTION, TOKEN, TRIGGER
from narrows.model.retention import PRIVACY, RETENTION, Privacy, Retention
from narrows.model.shedding import DROP_PLAN, DropPlan
from narrows.model.site_settings import SITE_SETTINGS, SiteSettings
from narrows.model.sites import SITE_RECORD, SiteRecord
from narrows.model.spread import Share
from narrows.model.subscriptions import DEMAND, MAX_SUBSCRIPTIONS, Demand, Subscription
from narrows.model.summaries import AGGREGATOR, Installed
from narrows.model.tokens import Token
from narrows.model.triggers import Trigger
from narrows.runtime.settings import Permit

REQUIRED = "required:"
"""Begins the name of each aggregator that the manager has installed for requirements."""


@dataclass(frozen=True)
class Kind:
    name: str
    spec: type[BaseModel]
    subject: Callable[[dict[str, Any]], Hashable]
    """What a valid spec governs. No two resources of a kind may govern the same."""
    subject_in_words: str
    consumers: tuple[str, ...] | None = None
    """The services that use it; all of the site's when None."""
    from_parent: bool = True
    """Whether a parent's plan may hold it."""
    set_by: str | None = None
    """What alone writes it, in words."""
    check: Callable[[Any], object] = lambda _: None
    """Raises BadInput for a spec that its model cannot tell is wrong. It may block."""
    route: str | None = None
    """Where its consumer checks and takes it, if it is not written at /v1/resources."""
    permit: Permit = "resources"
    """What a parent needs to set it, beside `resources`."""
    most: int | None = None
    """At one site, if that differs from other kinds."""


def _stream_and_site(spec: dict[str, Any]) -> Hashable:
    return fold(spec["stream"] or ""), fold(spec["site"] or "")


def _stream(spec: dict[str, Any]) -> Hashable:
    return fold(spec["stream"])


def _reaction(name: str, spec: type[BaseModel], service: str) -> Kind:
    return Kind(
        name, spec, lambda _: object(), "", (service,), route=f"/v1/{name}s", permit="react"
    )


KINDS = {
    kind.name: kind
    for kind in [
        Kind(
            REPLICATION_POLICY,
            ReplicationPolicy,
            _stream_and_site,
            "stream and site",
            ("datastore",),
        ),
        Kind(PIN, Pin, lambda _: object(), "rows", ("datastore",)),
        Kind(RETENTION, Retention, _stream, "stream", ("datastore",), permit="retention"),
        Kind(PRIVACY, Privacy, _stream, "stream", ("datastore",), from_parent=False),
        Kind(AGGREGATOR, Installed, lambda _: object(), "rows", ("datastore",), check=completed),
        Kind(REQUIREMENT, Requirement, lambda _: object(), "rows", (), False, check=completed),
        Kind(LESSONS, Lessons, lambda _: None, "site", ("datastore",), False, "the manager"),
        Kind(STEERING, Steering, lambda _: None, "site", ("datastore",), False, "the manager"),
        Kind(TOKEN, Token, itemgetter("sha256"), "secret", from_parent=False),
        Kind(
            SITE_RECORD,
            SiteRecord,
            lambda _: object(),
            "site",
            ("broker", "datastore"),
            from_parent=False,
        ),
        Kind(
            LINK_POLICY, LinkPolicy, lambda spec: LinkPolicy(**spec).subject, "links", ("broker",)
        ),
        Kind(ALLOWANCE, Allowance, lambda _: object(), "link", ("broker",)),
        replace(_reaction(TRIGGER, Trigger, "datastore"), most=5000),
        _reaction(PIPELINE, Pipeline, "analytics"),
        Kind(SHARE, Share, lambda _: object(), "", ("analytics",), False, "a pipeline's owner"),
        Kind(DROP_PLAN, DropPlan, lambda _: None, "site", ("analytics",), False, "the manager"),
        _reaction(RULE, Rule, "controller"),
        # An actuator holds the safe limits, which are for the site alone to set.
        replace(_reaction(ACTUATOR, Actuator, "controller"), from_parent=False),
        replace(_reaction(SUBSCRIPTION, Subscription, "collector"), most=MAX_SUBSCRIPTIONS),
        replace(_reaction(FIGURE, Figure, "gossip"), most=MAX_NAMES),
        # The collector follows it only while a subscription is on demand, so it is not awaited.
        Kind(DEMAND, Demand, lambda _: None, "site", (), False, "the manager"),
        Kind(FLEET_PLAN, Plan, lambda _: None, "fleet", (), False, "`narrows apply`"),
        Kind(SITE_SETTINGS, SiteSettings, lambda _: None, "site", None, False, "the site's parent"),
    ]
}


def check_unreserved(kind: str, name: str) -> None:
    if kind == AGGREGATOR and fold(name).startswith(REQUIRED):
        raise Conflict(
            f"Aggregators named {REQUIRED}... are the manager's. Change the requirements that "
            "they meet, or choose another name."
        )


def find_kind(name: str) -> Kind:
    if name not in KINDS:
        raise NotFound(f"There is no kind of resource {name!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[name]
