"""The resources that a parent wants at this site, kept apart from the site's own."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import ByteSize
from rich.filesize import decimal

from narrows.model.errors import BadInput, Conflict, Forbidden, NotFound
from narrows.model.fleet import Specs, Standing
from narrows.model.link_policy import LINK_POLICY, LinkPolicy
from narrows.model.names import fold
from narrows.runtime.peers import Peers
from narrows_manager.fleet.lockouts import check_uplink_policy
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.fleet.plans import kind_from_parent
from narrows_manager.kinds import KINDS, check_unreserved
from narrows_manager.resources import Conditions, Resources
from narrows_manager.specs import valid_spec


class _Step(NamedTuple):
    verb: Literal["add", "change", "remove"]
    kind: str
    name: str
    spec: dict[str, Any]

    def in_words(self) -> str:
        what = f"{self.verb} {self.kind} {self.name}"
        if self.verb == "remove":
            return what
        spec = kind_from_parent(self.kind).spec.model_validate(self.spec)
        given = spec.model_dump(mode="json", exclude_defaults=True)
        for key in given:
            if isinstance(size := getattr(spec, key), ByteSize):
                given[key] = decimal(size)
        values = yaml.safe_dump(given, default_flow_style=True, sort_keys=False, width=math.inf)
        return f"{what} {values.strip()}"


def _after(faults: list[BadInput], changes: list[str]) -> Standing:
    refused = all(isinstance(fault, Forbidden) for fault in faults)
    reason = " ".join(fault.detail for fault in faults)
    return Standing(state="refused" if refused else "failed", reason=reason, changes=changes)


class GivenResources:
    def __init__(
        self, peers: Peers, obedience: Obedience, by_kind: Mapping[str, Resources]
    ) -> None:
        self._peers = peers
        self._obedience = obedience
        self._by_kind = by_kind

    async def check_local_change(self, kind: str, name: str) -> None:
        """Raises Conflict for one of the parent's. Without the permit, it becomes the site's."""
        check_unreserved(kind, name)
        if (kind, fold(name)) in (await self._obedience.read()).claimed:
            permit = KINDS[kind].permit
            if self._obedience.permits("resources") and self._obedience.permits(permit):
                raise Conflict(
                    f"The {kind} {name!r} comes from this site's parent. Change it there, or take "
                    f"`{permit}` out of parent_may."
                )
            await self._claim(kind, name, held=False)

    async def preview(self, wanted: Specs) -> Standing:
        steps, faults = await self._steps(wanted)
        changes = [step.in_words() for step in steps]
        if faults:
            return _after(faults, changes)
        return Standing(state="pending" if changes else "applied", changes=changes)

    async def follow(self, wanted: Specs) -> Standing:
        """One that cannot be stored holds up no other."""
        steps, faults = await self._steps(wanted)
        for step in steps:
            try:
                await self._take(step, steps)
            except BadInput as error:
                faults.append(error)
        waiting = False
        for kind, specs in wanted.items():
            for held in await self._by_kind[kind].all() if kind in self._by_kind else ():
                if held.name in specs and held.status.error:
                    why = held.status.error.rstrip(".")
                    faults.append(BadInput(f"The {kind} {held.name!r} failed: {why}."))
                waiting |= held.name in specs and held.status.state == "pending"
        if faults:
            return _after(faults, [])
        if waiting:
            return Standing(state="pending", reason="A service there has yet to apply it.")
        return Standing(state="applied")

    async def _steps(self, wanted: Specs) -> tuple[list[_Step], list[BadInput]]:
        """Removals come first, since they make room."""
        claimed = (await self._obedience.read()).claimed
        keys = {(kind, fold(name)) for kind, specs in wanted.items() for name in specs}
        steps = [_Step("remove", *key, {}) for key in claimed if key not in keys]
        if keys or steps:
            self._obedience.require("resources")
        faults: list[BadInput] = []
        for guarded in sorted({kind for kind, _ in (*keys, *claimed)} & KINDS.keys()):
            try:
                self._obedience.require(KINDS[guarded].permit)
            except Forbidden as error:
                faults += [] if error.detail in map(str, faults) else [error]
                steps = [step for step in steps if step.kind != guarded]
                wanted = {kind: specs for kind, specs in wanted.items() if kind != guarded}
        for kind, specs in wanted.items():
            for name, spec in specs.items():
                try:
                    steps += await self._step_to(kind, name, spec, claimed)
                except BadInput as error:
                    faults.append(error)
        return steps, faults

    async def _step_to(
        self, kind_name: str, name: str, given: dict[str, Any], claimed: list[tuple[str, str]]
    ) -> list[_Step]:
        kind = kind_from_parent(kind_name)
        check_unreserved(kind.name, name)
        spec = await asyncio.to_thread(valid_spec, kind, given, f"{kind.name} {name!r}")
        for other, held in (await self._by_kind[kind.name].specs()).items():
            own, same_name = (kind.name, fold(other)) not in claimed, fold(other) == fold(name)
            if same_name and held == spec:
                return []
            if own and (same_name or kind.subject(held) == kind.subject(spec)):
                raise Conflict(
                    f"The site's own {kind.name} {other!r} is in the way of {name!r}. Delete it "
                    "there, or change the plan."
                )
        if kind.name == LINK_POLICY:
            await check_uplink_policy(self._peers, name, LinkPolicy(**spec))
        verb: Literal["add", "change"] = "change" if (kind.name, fold(name)) in claimed else "add"
        return [_Step(verb, kind.name, name, spec)]

    async def _take(self, step: _Step, steps: list[_Step]) -> None:
        resources = self._by_kind[step.kind]
        if step.verb == "remove":
            with suppress(NotFound):
                await resources.delete(step.name, Conditions())
            await self._claim(step.kind, step.name, held=False)
            return
        # Claimed first, so that a crash cannot leave it looking like the site's own.
        await self._claim(step.kind, step.name, held=True)
        try:
            await resources.put(step.name, step.spec, Conditions())
        except Conflict as error:
            # Two may trade subjects, and then one must make way until its own step.
            later = [each.name for each in steps[steps.index(step) :] if each.kind == step.kind]
            if fold(other := error.facts["other"]) not in map(fold, later):
                raise
            await resources.delete(other, Conditions())
            await resources.put(step.name, step.spec, Conditions())

    async def _claim(self, kind: str, name: str, *, held: bool) -> None:
        claimed, key = set((await self._obedience.read()).claimed), (kind, fold(name))
        await self._obedience.update(claimed=sorted(claimed | {key} if held else claimed - {key}))
