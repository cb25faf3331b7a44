"""Puts the management of a fleet together."""

from collections.abc import Mapping

from narrows.backends.state import StateStore
from narrows.model.fleet import FLEET_PLAN
from narrows.model.requirements import REQUIREMENT
from narrows.model.resources import TOKEN
from narrows.model.retention import PRIVACY, RETENTION
from narrows.model.site_settings import SITE_SETTINGS
from narrows.model.sites import SITE_RECORD
from narrows.model.subscriptions import DEMAND, Demand
from narrows.model.summaries import AGGREGATOR
from narrows.runtime.remote import Remote
from narrows.runtime.service import Context
from narrows_manager.fleet.agent import Agent
from narrows_manager.fleet.credentials import LinkTokens
from narrows_manager.fleet.desk import Desk
from narrows_manager.fleet.enrolment import Enrolment
from narrows_manager.fleet.given_resources import GivenResources
from narrows_manager.fleet.given_settings import GivenSettings
from narrows_manager.fleet.obedience import Obedience
from narrows_manager.fleet.planning import Planning
from narrows_manager.fleet.reconciler import Reconciler
from narrows_manager.fleet.rotation import Rotations
from narrows_manager.publisher import Publisher
from narrows_manager.requirements.inquiry import Inquiry
from narrows_manager.requirements.installer import Installer
from narrows_manager.requirements.needs import Needs
from narrows_manager.requirements.registry import Registry
from narrows_manager.resources import Resources


class Fleet:
    def __init__(
        self, context: Context, store: StateStore, by_kind: Mapping[str, Resources]
    ) -> None:
        remote, records = Remote(context.peers), by_kind[SITE_RECORD]
        tokens, obedience = LinkTokens(by_kind[TOKEN]), Obedience(context.settings, store)
        rotations = Rotations(store, tokens, remote)
        self.planning = Planning(by_kind[FLEET_PLAN], obedience)
        needs = Needs(context.settings.site, by_kind[REQUIREMENT], by_kind[PRIVACY], obedience)
        self.reconciler = Reconciler(
            remote, store, records, rotations, self.planning.in_force, needs.onward
        )
        demand = Publisher(by_kind[DEMAND], Demand)
        self.installer = Installer(context, needs, by_kind[AGGREGATOR], by_kind[RETENTION], demand)
        inquiry = Inquiry(context, obedience, needs, self.installer, self.reconciler)
        self.registry = Registry(by_kind[REQUIREMENT], needs, inquiry)
        self.enrolment = Enrolment(context, store, tokens, records, self.reconciler.forget)
        self.desk = Desk(remote, self.reconciler, rotations)
        self.resources = GivenResources(context.peers, obedience, by_kind)
        self.settings = GivenSettings(context, obedience, by_kind[SITE_SETTINGS])
        self.agent = Agent(
            context, obedience, self.resources, self.settings, self.planning, self.desk, inquiry
        )
        look_again = self.reconciler.look_again
        self.planning.changed = by_kind[FLEET_PLAN].on_change = look_again
        by_kind[REQUIREMENT].on_change = by_kind[PRIVACY].on_change = self._needs_changed
        by_kind[AGGREGATOR].on_change = by_kind[RETENTION].on_change = self.installer.look_again
        self.agent.needs_changed = self._needs_changed

    def _needs_changed(self) -> None:
        self.installer.look_again()
        self.reconciler.look_again()
