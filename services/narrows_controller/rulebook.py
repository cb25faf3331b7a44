"""The rules that run. At a site with `rule_keys`, only the controller's own check admits one."""

import asyncio
from collections.abc import Collection, Mapping

from pydantic import BaseModel

from narrows.model.control import Decision, Rule
from narrows.model.errors import BadInput, Conflict, Forbidden, TooLarge
from narrows.model.names import fold
from narrows.model.resources import RULE
from narrows.runtime.health import Health
from narrows.runtime.settings import Settings
from narrows_controller.journal import Journal
from narrows_controller.mapping import Running, check_templates

MAX_NAMES = 10_000

_TO_END = "Sign and put it with `enabled: false`, and then delete it."


class _Page(BaseModel):
    name: str
    rule: Rule | None = None
    serials: dict[str, int] = {}
    """By key, the highest that it has signed. They outlive the rule, so none can be replayed."""


class Rulebook:
    def __init__(self, settings: Settings, journal: Journal, health: Health) -> None:
        self.by_trigger: dict[str, list[Running]] = {}
        self._settings = settings
        self._journal = journal
        self._health = health
        self._pages: dict[str, _Page] = {}
        self._faults: dict[str, str] = {}

    @property
    def running(self) -> list[Running]:
        return [rule for rules in self.by_trigger.values() for rule in rules]

    def is_running(self, name: str) -> bool:
        page = self._pages.get(fold(name))
        return bool(page and page.rule and page.rule.enabled)

    async def load(self) -> None:
        """A rule that no trusted key has signed stops here."""
        self._pages, faults = await asyncio.to_thread(self._read, self._journal.of_kind(RULE))
        for name, fault in faults.items():
            self._turn(self._pages[name], None, f"It has stopped. {fault}")
        self._index()

    def check(self, name: str, rule: Rule) -> str | None:
        """The key that has signed it, where one must. Raises BadInput. It may block."""
        check_templates(rule)
        if not (keys := self._settings.rule_keys):
            return None
        from narrows.formats.signatures import signer

        if (key := signer(name, rule, keys)) is None or rule.signature is None:
            raise Forbidden(
                "This site runs only rules that a key in its rule_keys has signed, under their "
                "name and as they stand. Sign it with `narrows control put --key`."
            )
        sites, site = rule.signature.sites, self._settings.site
        if sites and fold(site) not in map(fold, sites):
            raise Forbidden(f"The rule is signed for other sites. Sign it for {site!r}.")
        if (page := self._pages.get(fold(name))) is None:
            if len(self._pages) >= MAX_NAMES:
                raise TooLarge(f"This site has had {MAX_NAMES} rule names. Use one of them again.")
        elif rule.signature.serial <= (last := max(page.serials.get(k, 0) for k in keys)) and not (
            page.rule and page.rule.signature == rule.signature
        ):
            raise Conflict(
                f"A version of this rule with the serial {last} has been applied, and this one "
                f"has {rule.signature.serial}. Sign it again."
            )
        return key

    def check_deletion(self, name: str) -> None:
        if self._settings.rule_keys and self.is_running(name):
            raise Forbidden(f"At this site, only a signature ends a rule. {_TO_END}")

    async def install(self, specs: Mapping[str, Rule], named: Collection[str]) -> dict[str, str]:
        """By name, why any is refused. The version before it then goes on running."""
        admitted, faults = await asyncio.to_thread(self._judge, specs)
        for name, key in admitted.items():
            page, rule = self._pages.setdefault(fold(name), _Page(name=name)), specs[name]
            page.name, why = name, "It runs." if rule.enabled else "It is disabled."
            if key and rule.signature:
                page.serials[key] = rule.signature.serial
                why += f" The key {key} has signed it, with the serial {rule.signature.serial}."
            self._turn(page, rule, why)
        news, self._faults = faults.items() - self._faults.items(), faults
        self._journal.record(Decision("refused", None, f"the rule {n!r}", why) for n, why in news)
        orphans = []
        for gone in self._pages.keys() - set(map(fold, named)):
            if self._settings.rule_keys and self.is_running(gone):
                orphans.append(f"The rule {gone!r} was removed unsigned, and still runs. {_TO_END}")
            elif self._pages[gone].rule:
                self._turn(self._pages[gone], None, "It was deleted.")
        self._health.report("rules", min(orphans, default=None))
        self._index()
        return faults

    def _judge(self, specs: Mapping[str, Rule]) -> tuple[dict[str, str | None], dict[str, str]]:
        admitted, faults = {}, {}
        for name, rule in specs.items():
            page = self._pages.get(fold(name))
            # As JSON, since to Python a value of true is one of 1.
            if page and page.rule and page.rule.model_dump_json() == rule.model_dump_json():
                continue
            try:
                admitted[name] = self.check(name, rule)
            except BadInput as error:
                faults[name] = error.detail
        return admitted, faults

    def _read(self, stored: Mapping[str, str]) -> tuple[dict[str, _Page], dict[str, str]]:
        pages, faults = {}, {}
        for name, content in stored.items():
            page = pages[name] = _Page.model_validate_json(content)
            try:
                if page.rule and (key := self.check(name, page.rule)) and page.rule.signature:
                    page.serials[key] = page.rule.signature.serial
            except BadInput as error:
                faults[name] = error.detail
        return pages, faults

    def _turn(self, page: _Page, rule: Rule | None, why: str) -> None:
        actuator, page.rule = rule.actuator if rule else None, rule
        if rule or page.serials:
            self._journal.put(RULE, page.name, page.model_dump(mode="json", exclude_defaults=True))
        else:
            self._journal.put(RULE, page.name, None)
            del self._pages[fold(page.name)]
        facts = (rule.value, rule.priority, None, rule.dry_run) if rule else ()
        by = f"the rule {page.name!r}"
        self._journal.record([Decision("configured", actuator, by, why, *facts)])

    def _index(self) -> None:
        self.by_trigger = {}
        for _, page in sorted(self._pages.items()):
            if page.rule and page.rule.enabled:
                running = Running(page.name, page.rule, self._settings)
                self.by_trigger.setdefault(fold(page.rule.trigger), []).append(running)
