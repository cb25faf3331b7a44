"""How a child comes and goes: invited, joined, taken over and retired."""

import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from narrows.backends.state import StateStore
from narrows.model.errors import BadInput, Conflict, NotFound, TooLarge
from narrows.model.joining import Invite, Invited, Join, Joined, Retired
from narrows.model.link import MAX_SITES, Site
from narrows.model.names import fold
from narrows.model.sites import SiteRecord
from narrows.model.tokens import hashed
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_manager.fleet.credentials import LinkTokens
from narrows_manager.fleet.records import INVITATIONS, Records
from narrows_manager.resources import Conditions, Resources

log = logging.getLogger(__name__)

_REMEMBERED = timedelta(days=30)
_ASK_AGAIN = "Get a new one with `narrows invite`."


class Invitation(BaseModel):
    invite: Invite
    expires_at: datetime
    used_by: str | None = None
    """The hash of the link secret of the one box that may use it, again and again."""
    done: bool = False


class Enrolment:
    """`forget` drops what is known of the box that has had a name until now."""

    def __init__(
        self,
        context: Context,
        store: StateStore,
        tokens: LinkTokens,
        records: Resources,
        forget: Callable[[str], Awaitable[None]],
    ) -> None:
        self._site = context.settings.site
        self._guarded = context.keyring.guarded
        self._remote = Remote(context.peers)
        self._invitations = Records(store, INVITATIONS, Invitation)
        self._tokens = tokens
        self._records = records
        self._forget = forget

    async def invite(self, invite: Invite) -> Invited:
        """Replaces any earlier invitation for that name."""
        now = datetime.now(UTC)
        async with self._tokens.changing:
            await self._check_free(invite)
            others = await self._invitations.all()
            others.pop(fold(invite.site), None)
            for name, other in list(others.items()):
                if other.expires_at + _REMEMBERED < now:
                    await self._invitations.delete(name)
                    del others[name]
            if len(others) >= MAX_SITES:
                raise TooLarge(
                    f"This site has its limit of {MAX_SITES} invitations. Withdraw one with "
                    "`narrows retire`."
                )
            expires_at = now + timedelta(seconds=invite.expires_s)
            invitation = Invitation(invite=invite, expires_at=expires_at)
            await self._invitations.put(invite.site, invitation)
        return Invited(parent=self._site, expires_at=expires_at)

    async def join(self, join: Join) -> Joined:
        async with self._tokens.changing:
            invitation = await self._spend(join)
            site = invitation.invite.site
            if not invitation.done:
                await self._admit(invitation.invite, join.sha256)
                await self._invitations.put(site, invitation.model_copy(update={"done": True}))
            elif self._guarded and join.sha256 not in (await self._tokens.of(site)).values():
                raise Conflict(f"The code has been used, and its token has ended. {_ASK_AGAIN}")
        return Joined(site=site, parent=self._site)

    async def retire(self, name: str, *, force: bool) -> Retired:
        async with self._tokens.changing:
            sites = (await self._remote.sites()).sites
            site, record = self._child(sites, name), await self._record(name)
            if site and site.connected and not force:
                raise Conflict(
                    f"The site {site.name!r} is connected. Stop it, or retire it with --force."
                )
            has_been = site or record or await self._tokens.of(name)
            if not (has_been or await self._invitations.get(name)):
                raise NotFound(f"There is no site {name!r} below this one. See `narrows status`.")
            name = site.name if site else name
            await self._invitations.delete(name)
            revoked = await self._tokens.revoke(name)
            if has_been:
                labels = record.labels if record else {}
                await self._put_record(name, SiteRecord(labels=labels, retired=True))
            await self._forget(name)
        below = [each.name for each in sites if each.via == name != each.name]
        return Retired(site=name, revoked=revoked, below=below)

    async def _spend(self, join: Join) -> Invitation:
        sha256 = hashed(join.secret.encode(errors="replace"))
        known = (await self._invitations.all()).values()
        invitation = next((each for each in known if each.invite.sha256 == sha256), None)
        if invitation is None:
            raise BadInput(
                f"The parent does not know this code. It may have been replaced. {_ASK_AGAIN}"
            )
        if invitation.used_by not in (None, join.sha256):
            raise Conflict(f"The code has been used by another box. {_ASK_AGAIN}")
        if invitation.used_by is None:
            if invitation.expires_at < datetime.now(UTC):
                when = f"{invitation.expires_at:%Y-%m-%d %H:%M} UTC"
                raise BadInput(f"The code expired at {when}. {_ASK_AGAIN}")
            await self._check_free(invitation.invite)
            invitation = invitation.model_copy(update={"used_by": join.sha256})
            await self._invitations.put(invitation.invite.site, invitation)
        return invitation

    async def _admit(self, invite: Invite, sha256: str) -> None:
        await self._forget(invite.site)
        await self._tokens.revoke(invite.site, but=sha256)
        if self._guarded:
            await self._tokens.add(invite.site, sha256)
        record = await self._record(invite.site) or SiteRecord()
        await self._put_record(invite.site, SiteRecord(labels=invite.labels or record.labels))
        log.info("Site %r has joined", invite.site)

    async def _check_free(self, invite: Invite) -> None:
        name = invite.site
        if fold(name) == fold(self._site):
            raise Conflict(f"{name!r} is this site's own name. Give another.")
        site = _named((await self._remote.sites()).sites, name)
        if site and site.via != site.name and (site.connected or not invite.take_over):
            raise Conflict(
                f"There is a site {site.name!r} below {site.parent!r}. Give another name, or "
                "invite it there. To move it here, stop it and add --take-over."
            )
        record = await self._record(name)
        taken = site or (record and record.retired) or await self._tokens.of(name)
        if taken and not invite.take_over:
            raise Conflict(
                f"The name {name!r} is taken. Give another, or invite with --take-over, which "
                "ends the old box's token when the new one joins."
            )

    def _child(self, sites: list[Site], name: str) -> Site | None:
        site = _named(sites, name)
        if site and site.via != site.name and not site.unseen:
            raise Conflict(
                f"The site {site.name!r} is a child of {site.parent!r}. Retire it there or, if a "
                "box on the way has been replaced, at that box's parent."
            )
        return site

    async def _record(self, name: str) -> SiteRecord | None:
        specs = await self._records.specs()
        return next((SiteRecord(**specs[each]) for each in specs if fold(each) == fold(name)), None)

    async def _put_record(self, name: str, record: SiteRecord) -> None:
        await self._records.put(name, record.model_dump(mode="json"), Conditions())


def _named(sites: list[Site], name: str) -> Site | None:
    return next((site for site in sites if fold(site.name) == fold(name)), None)
