"""What a rule makes of a firing."""

import hashlib
import json
from datetime import UTC

from narrows.algorithms.control.events import Offered, Resolved
from narrows.formats.templates import fill, lone_name, names_in
from narrows.model.control import MAX_TEXT, Rule, is_value
from narrows.model.errors import BadInput
from narrows.model.firings import Firing
from narrows.model.names import fold, printable
from narrows.runtime.settings import Settings


def check_templates(rule: Rule) -> None:
    if any(names_in(rule.value)) and not lone_name(rule.value):
        raise BadInput("A rule's value is a constant, or one {{ name }} with nothing around it.")


class Running:
    def __init__(self, name: str, rule: Rule, settings: Settings) -> None:
        self.name = name
        self.rule = rule
        self._here = fold(settings.site)
        self._dry_run = rule.dry_run or settings.control_dry_run
        # With any of these changed, the resolution of an earlier firing might not find its claim.
        self.basis = _digest(
            repr([name, rule.trigger, rule.site, rule.actuator, rule.on_resolved, rule.dry_run])
        )

    def wants(self, firing: Firing) -> bool:
        if firing.state == "resolved" and self.rule.on_resolved == "keep":
            return False
        return fold(self.rule.site or self._here) in ("*", fold(firing.site))

    def holder(self, firing: Firing) -> str:
        series = json.dumps(firing.series, sort_keys=True, ensure_ascii=False)
        about = f" for {series}" if firing.series else ""
        about += "" if fold(firing.site) == self._here else f" at {firing.site!r}"
        if len(about := printable(about)) > MAX_TEXT:
            about = f"{about[:MAX_TEXT]}... {_digest(about)}"
        return f"the rule {self.name!r}{about}"

    def actuator(self, firing: Firing) -> str:
        """Only the series can choose it, since a resolution must find it again. Raises BadInput."""
        known = {"site": firing.site} | {fold(name): v for name, v in firing.series.items()}
        names = list(names_in(self.rule.actuator))
        for name in names:
            if not is_value(known.get(fold(name))):
                raise BadInput(f"The firing's series has no {name!r} that could name an actuator.")
        return fill(self.rule.actuator, known).content.decode() if names else self.rule.actuator

    def event(self, firing: Firing) -> Offered | Resolved:
        """Raises BadInput."""
        rule, holder, ref = self.rule, self.holder(firing), reference(firing)
        at = firing.time.replace(tzinfo=firing.time.tzinfo or UTC).timestamp()
        if firing.state == "resolved":
            # A pipeline names no stream. It may take back an old row while a newer one stands.
            return Resolved(holder, ref, at, conclusive=firing.stream is not None)
        value: object = rule.value
        if name := lone_name(rule.value):
            known = {fold(key): v for key, v in (firing.series | firing.values).items()}
            if fold(name) not in known:
                raise BadInput(f"The firing has no value {name!r}.")
            value = known[fold(name)]
        return Offered(
            holder,
            rule.priority,
            value,
            at,
            for_s=rule.for_s,
            rule=self.basis,
            firing=ref,
            clamp=rule.clamp,
            until_delivered=rule.until_delivered,
            dry_run=self._dry_run,
            again=firing.again,
        )


def reference(firing: Firing) -> str:
    return firing.id if len(firing.id) <= MAX_TEXT else _digest(firing.id)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
