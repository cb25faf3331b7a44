"""The routes of actuators and rules, which the controller checks and the manager stores."""

import asyncio

from fastapi import APIRouter, Request

from narrows.formats.templates import lone_name, names_in
from narrows.model.control import Actuator, Decision, Rule
from narrows.model.errors import BadInput, NotFound
from narrows.model.resources import ACTUATOR, RULE
from narrows.runtime.desk import Desk
from narrows.runtime.keyring import Grant
from narrows.runtime.peers import Peers
from narrows_controller.controller import Controller


def actuators(peers: Peers, controller: Controller) -> APIRouter:
    async def check(_: str, actuator: Actuator) -> None:
        controller.delivery.check(actuator)

    def changed(grant: Grant, name: str, actuator: Actuator | None) -> None:
        why = "Deleted the actuator."
        if actuator:
            why = f"Put the actuator. It takes {actuator.in_words}"
            why += f", at least {actuator.interval_s:g} s apart" if actuator.interval_s else ""
            rate = actuator.max_change_per_s
            why += f", changing by up to {rate:g} a second." if rate else "."
        controller.engine.apply([Decision("configured", name, grant.name, why)])

    return Desk(
        peers, ACTUATOR, Actuator, ("admin",), lambda *_: None, check, changed=changed
    ).router()


def rules(peers: Peers, controller: Controller) -> APIRouter:
    async def check(name: str, rule: Rule) -> None:
        await controller.ready()
        try:
            await asyncio.to_thread(controller.rulebook.check, name, rule)
        except BadInput as error:
            controller.engine.apply([Decision("refused", None, f"the rule {name!r}", error.detail)])
            raise
        if not rule.enabled or any(names_in(rule.actuator)):
            return
        try:
            limits = controller.engine.unit(rule.actuator).spec
        except NotFound as error:
            raise BadInput(error.detail) from None
        value = limits.nearest(rule.value) if rule.clamp else rule.value
        if not (lone_name(rule.value) or limits.allows(value)):
            raise BadInput(f"For {rule.actuator!r}, the value must be {limits.in_words}.")

    async def check_deletion(_: Request, name: str) -> None:
        await controller.ready()
        controller.rulebook.check_deletion(name)

    def changed(grant: Grant, name: str, rule: Rule | None) -> None:
        why = f"{'Put' if rule else 'Deleted'} the rule {name!r}."
        actuator = rule.actuator if rule else None
        controller.engine.apply([Decision("configured", actuator, grant.name, why)])

    return Desk(
        peers,
        RULE,
        Rule,
        ("control",),
        lambda *_: None,
        check,
        status=lambda name: {"running": controller.rulebook.is_running(name)},
        check_deletion=check_deletion,
        changed=changed,
    ).router()
