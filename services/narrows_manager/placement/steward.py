"""Looks after one pipeline that is spread over sites, from its first version to its deletion."""

import asyncio
import logging
import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from narrows.model.box_terms import Terms
from narrows.model.boxes import has_state
from narrows.model.errors import NarrowsError, Unavailable
from narrows.model.fleet import digest_of
from narrows.model.link import Site
from narrows.model.pipelines import Pipeline
from narrows.model.spread import TYPES_PATH, Placement, Types, TypesAsk
from narrows.runtime.service import Context
from narrows_manager.fleet.records import Records
from narrows_manager.placement.agent import Agent
from narrows_manager.placement.deployment import Deployment
from narrows_manager.placement.losses import Losses, stranded
from narrows_manager.placement.messages import WITHIN_S
from narrows_manager.placement.planning import Freedom, check_operators, planned
from narrows_manager.placement.rollout import Rollout
from narrows_manager.placement.scouting import Knowledge, findings_of, scout

log = logging.getLogger(__name__)

Occasion = Literal["creation", "update", "review"]

_LONGEST_REVIEW_S = 3600
_FIRST_RETRY_S, _LAST_RETRY_S = 1, 300


class Setback(BaseModel, frozen=True):
    state: Literal["failed", "rolled back"]
    reason: str


class Record(BaseModel, frozen=True):
    name: str
    tried: str = ""
    """The digest of the last version that was taken up."""
    setback: Setback | None = None
    """Why that version is not the one deployed."""
    deployment: Deployment | None = None
    known: Knowledge = Knowledge()
    holders: frozenset[str] = frozenset()
    """The sites that may have a share."""
    lost: frozenset[str] = frozenset()
    falls_back: bool = False


@dataclass(frozen=True)
class Parts:
    context: Context
    agent: Agent
    records: Records[Record]
    losses: Losses


@dataclass(frozen=True)
class Proposal:
    """It has passed its check at every site within reach."""

    deployment: Deployment
    known: Knowledge


class Steward:
    def __init__(self, parts: Parts, record: Record) -> None:
        self.record, self.rollout = record, Rollout(parts.agent, record.name)
        self.proposal: Proposal | None = None
        """Of the version that has just been submitted."""
        self._parts, self._ground = parts, ""
        self._review_s = parts.context.settings.placement_interval_s
        self._review_at, self._retry_s = time.monotonic() + self._review_s, _FIRST_RETRY_S

    @property
    def fault(self) -> str | None:
        failures = (
            (s, one.reason) for s, one in self.rollout.standing.items() if one.state == "failed"
        )
        left_out = self.record.deployment.left_out.items() if self.record.deployment else ()
        named = (f"At {site}: {reason}" for site, reason in (*failures, *left_out))
        return self.record.setback.reason if self.record.setback else next(named, None)

    def placement(self, spec: dict[str, Any]) -> Placement:
        record, sites = self.record, self.rollout.standing
        if record.tried != digest_of(spec):
            return Placement(state="pending")
        states = {one.state for one in sites.values()} or {"pending"}
        state = next(one for one in ("failed", "pending", "applied") if one in states)
        reason = next((f"At {s}: {one.reason}" for s, one in sites.items() if one.reason), None)
        boxes = list(record.deployment.boxes.values()) if record.deployment else []
        return Placement.model_validate(
            (dict(record.setback) if record.setback else {"state": state, "reason": reason})
            | {"sites": sites, "boxes": boxes, "lost": sorted(record.lost)}
            | {"bytes_per_s": round(sum(one.bytes_per_s for one in boxes), 1)}
            | {"left_out": record.deployment.left_out if record.deployment else {}}
            | {"measured": bool(record.deployment and record.deployment.measured)}
        )

    async def propose(
        self, pipeline: Pipeline, sites: list[Site], freedom: Freedom, occasion: Occasion
    ) -> Proposal:
        """Raises BadInput for one that cannot run."""
        agent, record, pipeline = self._parts.agent, self.record, pipeline.continuous
        before, left_out = None if occasion == "creation" else record.deployment, dict[str, str]()
        known = (
            record.known
            if before
            else Knowledge(labels=record.known.labels, surveys=record.known.surveys)
        )
        scouted = await scout(
            agent, record.name, pipeline, sites, known, left_out if occasion == "review" else None
        )
        check_operators(pipeline, scouted)
        ask = TypesAsk(pipeline=pipeline, findings=findings_of(pipeline, scouted, agent.site))
        types = await self._parts.context.peers.fetch(
            "analytics",
            TYPES_PATH,
            Types,
            method="POST",
            content=ask.model_dump_json(),
            within_s=WITHIN_S,
        )
        given = agent.site, pipeline, scouted, types, before, _away(sites), freedom
        deployment = await asyncio.to_thread(planned, *given)
        await self.rollout.check(deployment, _away(sites))
        return Proposal(deployment, scouted)

    async def step(self, spec: dict[str, Any] | None, sites: list[Site], labels: str) -> float:
        """One round of what is due. Returns how long it may rest. Raises Unavailable."""
        self.rollout.forget(away := _away(sites))
        if spec is None:
            await self._keep(deployment=None, tried="", setback=None)
        else:
            freedom = await self._note_losses(away)
            await self._revise(spec, sites, labels, freedom)
        return await self._converge(away, {self._parts.agent.site, *(one.name for one in sites)})

    async def _note_losses(self, away: Collection[str]) -> Freedom | None:
        """Returns what may move for the sake of those that are newly lost."""
        record = self.record
        if not (deployment := record.deployment):
            return None
        lost = {one.site for one in stranded(deployment, away)} | record.lost.intersection(away)
        self._parts.losses.notify(record.name, deployment, new := lost - record.lost)
        await self._keep(lost=frozenset(lost))
        lent = (
            one
            for one in stranded(deployment, new)
            if one.site != deployment.spots[one.instance].home
        )
        remedies = {deployment.pipeline.boxes[one.box].on_failure.do for one in lent}
        if "redeploy-pipeline" in remedies:
            return "all"
        return "lost ones" if "redeploy-box" in remedies else None

    async def _revise(
        self, spec: dict[str, Any], sites: list[Site], labels: str, freedom: Freedom | None
    ) -> None:
        record, digest, pipeline = self.record, digest_of(spec), Pipeline.model_validate(spec)
        proposal = self.proposal
        if proposal and proposal.deployment.pipeline == pipeline.continuous:
            self.proposal = None
        else:
            proposal = None
        is_new = proposal is not None or record.tried != digest
        if is_new:
            self._review_s = self._parts.context.settings.placement_interval_s / 2
        elif record.setback and record.setback.state == "rolled back":
            if not record.deployment:
                return
            pipeline = record.deployment.pipeline
        is_due = time.monotonic() >= self._review_at
        if not (is_new or freedom or is_due or self._ground != self._ground_of(sites, labels)):
            return
        try:
            proposal = proposal or await self.propose(
                pipeline,
                sites,
                freedom or "if it pays",
                "update" if is_new or not record.deployment else "review",
            )
            setback = await self._roll_out(proposal, _away(sites))
        except Unavailable:
            raise
        except NarrowsError as error:
            setback = Setback(state="failed", reason=error.detail)
        if setback and setback != record.setback:
            log.warning("The pipeline %r is not deployed anew. %s", record.name, setback.reason)
        if not is_new and record.setback and record.setback.state == "rolled back":
            setback = record.setback
        elif not is_new and setback:
            setback = Setback(state="failed", reason=setback.reason)
        await self._keep(tried=digest, setback=setback)
        self._ground = self._ground_of(sites, labels)
        if is_due and not is_new:  # A site's admin may have deleted its share.
            self.rollout.forget(self.record.holders)
        if is_new or is_due:
            self._review_s = min(2 * self._review_s, max(_LONGEST_REVIEW_S, self._review_s))
            self._review_at = time.monotonic() + self._review_s

    async def _roll_out(self, proposal: Proposal, away: Collection[str]) -> Setback | None:
        before, deployment = self.record.deployment, proposal.deployment
        before = before if before and before.creation == deployment.creation else None
        holders = self.record.holders.union(await asyncio.to_thread(lambda: deployment.shares))
        await self._keep(deployment=deployment, known=proposal.known, holders=holders)
        if fault := await self.rollout.apply(deployment, away):
            await self._keep(deployment=before)
            await (self.rollout.apply(before, away) if before else self._withdraw(holders))
            return Setback(state="rolled back", reason=fault + _state_at_risk(before, deployment))
        return None

    async def _converge(self, away: Collection[str], known: Collection[str]) -> float:
        record, wanted = self.record, set[str]()
        if record.deployment:
            await self.rollout.apply(record.deployment, away)
            wanted = set(record.deployment.shares)
        else:
            self.rollout.standing = {}
        await self._keep(holders=record.holders.intersection(known))
        await self._withdraw(self.record.holders - wanted - set(away))
        if record.falls_back or record.lost:
            falling = self._parts.losses.fall_back(record.name, record.deployment, record.lost)
            await self._keep(falls_back=await falling)
        behind = {site for site, one in self.rollout.standing.items() if one.state != "applied"}
        if (behind | (self.record.holders - wanted)).difference(away):
            rest_s, self._retry_s = self._retry_s, min(2 * self._retry_s, _LAST_RETRY_S)
            return rest_s
        self._retry_s = _FIRST_RETRY_S
        is_reviewed = record.deployment or (record.setback and record.setback.state == "failed")
        return self._review_at - time.monotonic() if is_reviewed and record.tried else math.inf

    async def _withdraw(self, sites: Collection[str]) -> None:
        await self._keep(holders=self.record.holders - await self.rollout.withdraw(sites))

    def _ground_of(self, sites: list[Site], labels: str) -> str:
        """Changes when there is reason to place it anew."""
        record, deployment = self.record, self.record.deployment
        awaited = {*deployment.parents} - record.known.heard if deployment else set()
        awaited |= {*deployment.left_out} if deployment else set()
        is_failed = record.setback and record.setback.state == "failed"
        tree = [
            (one.name, one.parent, one.connected and bool(is_failed or one.name in awaited))
            for one in sites
        ]
        return digest_of([sorted(tree), labels])

    async def _keep(self, **changes: Any) -> None:
        if (record := self.record.model_copy(update=changes)) != self.record:
            await self._parts.records.put(record.name, record)
            self.record = record


def _away(sites: Collection[Site]) -> set[str]:
    return {one.name for one in sites if not one.connected}


def _state_at_risk(restored: Deployment | None, failed: Deployment) -> str:
    """Where the failed version has run, what it left out or changed has started afresh."""
    unplaced = {*Terms.model_fields, "after", "parallel"}
    new = {name: box.model_dump(exclude=unplaced) for name, box in failed.pipeline.boxes.items()}
    old = restored.pipeline.boxes.items() if restored else ()
    names = [
        n for n, box in old if has_state(box) and new.get(n) != box.model_dump(exclude=unplaced)
    ]
    return f" The open windows of {', '.join(names)} may lack their earlier rows." if names else ""
