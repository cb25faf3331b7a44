"""Every account of a broker, kept in line with the manager's resources and with the time."""

import asyncio
from collections import defaultdict

from narrows.model.link import Purpose, Site
from narrows.model.link_policy import (
    ALLOWANCE,
    LINK_POLICY,
    Allowance,
    LinkPolicy,
    Terms,
    policy_for,
)
from narrows.model.names import fold
from narrows.model.sites import SITE_RECORD, SiteRecord
from narrows.runtime.resources import ResourceCache
from narrows.runtime.service import Context
from narrows_broker.child_account import ChildAccount
from narrows_broker.events import Events
from narrows_broker.memory import Child, State
from narrows_broker.peer_account import PeerAccount
from narrows_broker.tree import Tree
from narrows_broker.uplink_account import UplinkAccount

_REVIEW_EVERY_S = 1


class Accounts:
    def __init__(self, context: Context, tree: Tree, state: State, events: Events) -> None:
        self._keyring = context.keyring
        self._tree = tree
        self._events = events
        self._children: dict[str, ChildAccount] = {}
        self.uplink = (
            UplinkAccount(tree.site, state, self._on_stage) if context.settings.parent else None
        )
        self.peers = PeerAccount(state.peer_usage)
        self._records = ResourceCache(context, SITE_RECORD, SiteRecord, self._apply)
        self._policies = ResourceCache(context, LINK_POLICY, LinkPolicy, self._apply)
        self._allowances = ResourceCache(context, ALLOWANCE, Allowance, self._apply)
        self.caches = self._records, self._policies, self._allowances
        self._apply()

    def of(self, child: Child) -> ChildAccount:
        account = self._children.get(fold(child.name))
        if account is None or account.child is not child:
            account = ChildAccount(child, self._on_stage, self._share_of)
            self._children[fold(child.name)] = account
            account.decide(self._terms_of(child))
        return account

    def find(self, name: str) -> ChildAccount | None:
        return self._children.get(fold(name))

    def sites(self) -> list[Site]:
        """The tree's sites, with the standing of each direct child."""
        sites = self._tree.sites()
        for site in sites:
            if site.via == site.name and (account := self.find(site.name)):
                site.stopped, site.budget = account.stopped, account.budget()
        return sites

    async def keep_reviewing(self) -> None:
        """Hours, days and allowances end whether or not a message passes."""
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            self._children = {fold(child.name): self.of(child) for child in self._tree.children()}
            timed = (account for account in self._children.values() if account.is_timed)
            for account in filter(None, [self.uplink, *timed]):
                account.enforce()

    def _apply(self) -> None:
        records = {fold(name): record for name, record in self._records.specs.items()}
        self._labels = {key: record.labels for key, record in records.items()}
        self._granted = defaultdict[str, dict[str, Allowance]](dict)
        for name, each in self._allowances.specs.items():
            key = f"{self._tree.site}/{name}/{each.expires_at.timestamp():.0f}"
            token = each.token and fold(each.token)
            self._granted[fold(each.site)][key] = each.model_copy(update={"token": token})

        self._tree.retire({key for key, record in records.items() if record.retired})
        for child in self._tree.children():
            self.of(child).decide(self._terms_of(child))
        for_peers = (each for each in self._policies.specs.values() if each.peers)
        self.peers.decide(next(for_peers, LinkPolicy()))
        if self.uplink:
            own = next((each for each in self._policies.specs.values() if each.uplink), None)
            self.uplink.decide(Terms(policy=own, allowances=self._granted[fold(self._tree.site)]))

    def _terms_of(self, child: Child) -> Terms:
        key = fold(child.name)
        policy = policy_for(child.name, self._labels.get(key, {}), self._policies.specs.values())
        return Terms(policy=policy, allowances=self._granted.get(key, {}))

    def _share_of(self, name: str) -> float | None:
        token = self._keyring.token(name)
        return token.link_share if token else None

    def _on_stage(self, site: str, stopped: list[Purpose]) -> None:
        self._events.record(site, "stage", f"Holds back {', '.join(stopped) or 'nothing'}.")
        self._tree.note_change()
