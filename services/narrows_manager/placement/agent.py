"""Answers the owner of a pipeline: for this site, or by passing its request down."""

import asyncio
from contextlib import suppress
from typing import TypeVar, assert_never

from pydantic import BaseModel, ValidationError

from narrows.model.errors import Forbidden, NarrowsError, NotFound, SiteUnreachable
from narrows.model.link import DEPLOY
from narrows.model.names import fold
from narrows.model.sites import SiteRecord
from narrows.model.spread import CHECK_SHARE_PATH, SURVEY_PATH, Deployed, Share, Survey
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.placement import messages
from narrows_manager.placement.messages import WITHIN_S, Addressed, Ask
from narrows_manager.resources import Conditions, Resources

M = TypeVar("M", bound=BaseModel)

_STARTS_WITHIN_S, _LOOK_EVERY_S = 30, 0.05
LACKS_IT = Deployed(state="pending", reason="It lacks its share.")


class Agent:
    def __init__(
        self, context: Context, obedience: Obedience, shares: Resources, records: Resources
    ) -> None:
        self.site = context.settings.site
        self._peers, self._remote = context.peers, Remote(context.peers)
        self._obedience, self._shares, self._records = obedience, shares, records

    async def ask(self, site: str, ask: Ask, answer: type[M]) -> M:
        """Of this site or one below. Raises that site's own error, or Unavailable."""
        content = await self._answer(Addressed(site=site, body=ask))
        try:
            return answer.model_validate_json(content)
        except ValidationError:
            raise NarrowsError(f"Site {site!r} gave an answer that this one cannot read.") from None

    async def answer_parent(self, request: Addressed) -> bytes:
        is_own = fold(request.site) == fold(self.site)
        if not is_own or isinstance(request.body, messages.AskLabels):
            self._obedience.require("below")
        elif isinstance(request.body, messages.Withdraw):
            # Without the permit, the site has dropped the parent's shares itself.
            if (await self._shares.specs()).get(request.body.name, {}).get("owner") == self.site:
                raise Forbidden("That pipeline is this site's own.")
        else:
            self._obedience.require("resources")
            self._obedience.require("react")
        if is_own and (share := getattr(request.body, "share", None)) and self._is_own(share):
            raise Forbidden("That pipeline is this site's own.")
        return await self._answer(request)

    async def drop_unpermitted(self) -> None:
        """Taking the permit away is how a site gets rid of a parent's pipelines."""
        if not (self._obedience.permits("resources") and self._obedience.permits("react")):
            for name, spec in (await self._shares.specs()).items():
                if spec["owner"] != self.site:
                    await self._shares.delete(name, Conditions())

    def _is_own(self, share: Share) -> bool:
        return fold(share.owner) == fold(self.site)

    async def _answer(self, request: Addressed) -> bytes:
        if fold(request.site) == fold(self.site):
            return (await self._do(request.body)).model_dump_json(exclude_defaults=True).encode()
        sites = (await self._remote.sites()).sites
        via = next((one.via for one in sites if fold(one.name) == fold(request.site)), None)
        if via is None:
            raise SiteUnreachable(f"Site {request.site!r} is not below {self.site!r}.")
        body = await asyncio.to_thread(request.model_dump_json)
        async with self._remote.call(via, DEPLOY, body.encode(), timeout_s=WITHIN_S) as reply:
            return await reply.read(messages.MAX_MESSAGE_BYTES)

    async def _do(self, ask: Ask) -> BaseModel:
        match ask:
            case messages.AskLabels():
                records = (await self._records.specs()).items()
                return messages.Labelled(children={n: SiteRecord(**r).labels for n, r in records})
            case messages.AskSurvey():
                return Survey.model_validate_json(await self._of_analytics(SURVEY_PATH, ask))
            case messages.AskCheck():
                await self._of_analytics(CHECK_SHARE_PATH, ask)
                return messages.Done()
            case messages.Apply():
                return await self._apply(ask)
            case messages.Withdraw():
                with suppress(NotFound):
                    await self._shares.delete(ask.name, Conditions())
                return messages.Done()
        assert_never(ask)

    async def _of_analytics(self, path: str, ask: BaseModel) -> bytes:
        content = await asyncio.to_thread(ask.model_dump_json)
        request = self._peers.request(
            "analytics", path, method="POST", content=content, within_s=WITHIN_S
        )
        return (await request).content

    async def _apply(self, ask: messages.Apply) -> Deployed:
        if ask.share:
            await self._shares.put(ask.name, ask.share.model_dump(mode="json"), Conditions())
        elif (spec := (await self._shares.specs()).get(ask.name)) is None or (
            await asyncio.to_thread(lambda: Share(**spec).digest)
        ) != ask.digest:
            return LACKS_IT
        for _ in range(int(_STARTS_WITHIN_S / _LOOK_EVERY_S)):
            if (status := (await self._shares.get(ask.name)).status).state != "pending":
                return Deployed(state=status.state, reason=status.error)
            await asyncio.sleep(_LOOK_EVERY_S)
        return Deployed(state="pending", reason="Its analytics service has yet to start it.")
