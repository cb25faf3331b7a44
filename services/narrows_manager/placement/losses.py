"""Does what boxes ask for when their sites are lost, apart from moving them."""

import asyncio
import logging
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice

from narrows.formats.templates import as_json, fill
from narrows.model.errors import BadInput, NarrowsError, NotFound, Unavailable
from narrows.model.outside import Webhook
from narrows.model.spread import Placed, fallback_name
from narrows.runtime.outside import Outside, pauses
from narrows_manager.placement.deployment import Deployment
from narrows_manager.resources import Conditions, Resources

log = logging.getLogger(__name__)

_ATTEMPTS = 10


def stranded(deployment: Deployment | None, sites: Collection[str]) -> list[Placed]:
    return [one for one in deployment.boxes.values() if one.site in sites] if deployment else []


class Losses:
    def __init__(self, outside: Outside, pipelines: Resources) -> None:
        self._outside, self._pipelines = outside, pipelines
        self._sending: set[asyncio.Task[None]] = set()

    def notify(self, name: str, deployment: Deployment, sites: Collection[str]) -> None:
        """Once for each address and site, with the boxes that name the address."""
        told: dict[tuple[str, str], tuple[Webhook, list[str]]] = {}
        for one in stranded(deployment, sites):
            if hook := deployment.pipeline.boxes[one.box].on_failure.notify:
                boxes = told.setdefault((hook.model_dump_json(), one.site), (hook, []))[1]
                boxes += [] if one.box in boxes else [one.box]
        for (_, site), (hook, boxes) in told.items():
            facts = {"id": secrets.token_hex(8), "pipeline": name, "lost": site, "boxes": boxes}
            self._sending.add(task := asyncio.create_task(self._send(hook, facts)))
            task.add_done_callback(self._sending.discard)

    async def fall_back(
        self, name: str, deployment: Deployment | None, lost: Collection[str]
    ) -> bool:
        """Returns whether the fallback is called for."""
        asking = (
            deployment.pipeline.boxes[one.box] for one in stranded(deployment, lost) if deployment
        )
        if deployment and any(box.on_failure.do == "fallback" for box in asking):
            assert deployment.pipeline.fallback is not None
            spec = deployment.pipeline.fallback.model_dump(mode="json")
            try:
                await self._pipelines.put(fallback_name(name), spec, Conditions())
            except BadInput as error:
                log.warning("Cannot run the fallback of %r. %s", name, error)
            return True
        with suppress(NotFound):
            await self._pipelines.delete(fallback_name(name), Conditions())
        return False

    async def close(self) -> None:
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        await self._outside.aclose()

    async def _send(self, hook: Webhook, facts: Mapping[str, object]) -> None:
        body = as_json(facts) if hook.body is None else fill(hook.body, facts)
        for pause_s in islice(pauses(), _ATTEMPTS):
            try:
                await self._outside.send(hook, body, str(facts["id"]))
                return
            except NarrowsError as error:
                log.warning("Cannot tell of the loss of %r. %s", facts["lost"], error)
                if not isinstance(error, Unavailable):
                    return
            await asyncio.sleep(pause_s)
