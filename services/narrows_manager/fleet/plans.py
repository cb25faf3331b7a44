"""Reads an operator's plan, and works out each child's part of it."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from narrows.formats.documents import parse_as_typed, parse_document
from narrows.model.errors import BadInput
from narrows.model.fleet import Entry, Orders, Plan, SiteState, Specs
from narrows.model.names import check_name, fold
from narrows.model.resources import PIPELINE, TRIGGER
from narrows.model.site_settings import Values
from narrows.model.sites import Labels
from narrows.runtime.http import describe_faults
from narrows.runtime.parent_settings import workable
from narrows_manager.kinds import KINDS, Kind, check_unreserved
from narrows_manager.specs import valid_spec

_FORM = "An entry has `select`, and `resources` or `settings`."


def read_entries(body: bytes) -> list[Entry]:
    """Valid as a whole, with each spec's defaults filled in. May block."""
    document = _listed(parse_as_typed(body))
    if any(map(_free_form, document)):
        for given, resolved in zip(document, _listed(parse_document(body, "")), strict=True):
            for kind in _free_form(given):
                given["resources"][kind] = resolved["resources"][kind]
    entries = []
    for number, given in enumerate(document, 1):
        try:
            entries.append(_valid(given))
        except BadInput as error:
            raise BadInput(f"Entry {number}: {error.detail}") from None
    return entries


def kind_from_parent(name: str) -> Kind:
    allowed = [kind.name for kind in KINDS.values() if kind.from_parent]
    if name not in allowed:
        raise BadInput(
            f"A parent cannot give a site resources of the kind {name[:60]!r}. "
            f"Choose from {', '.join(allowed)}."
        )
    return KINDS[name]


def orders_for(plan: Plan, site: str, labels: Labels, below: Sequence[str]) -> Orders:
    """`below` names the sites under this one. It is sent no entry that cannot be theirs."""
    resources: Specs = {}
    settings: Values = {}
    for entry in plan.entries:
        if entry.select.selects(site, labels):
            settings |= entry.settings
            for kind, specs in entry.resources.items():
                names, earlier = set(map(fold, specs)), resources.get(kind, {})
                resources[kind] = {n: s for n, s in earlier.items() if fold(n) not in names} | specs
    return Orders(
        resources={kind: specs for kind, specs in resources.items() if specs},
        settings=settings,
        below=[entry for entry in plan.entries if any(map(entry.select.may_select, below))],
        attempt=plan.attempt,
    )


def unmatched(entries: Sequence[Entry], states: Sequence[SiteState]) -> list[str]:
    """A warning for each entry whose labels select none of the sites."""
    warnings = []
    for number, entry in enumerate(entries, 1):
        select = entry.select
        if select.labels and not any(select.selects(each.site, each.labels) for each in states):
            labels = ", ".join(f"{key}={value}" for key, value in select.labels.items())
            which = "None of its sites" if select.sites else "No site"
            warnings.append(f"Entry {number} selects nothing. {which} is known to have {labels}.")
    return warnings


def _listed(document: object) -> list[Any]:
    if isinstance(document, dict):
        document = document["entries"] if set(document) == {"entries"} else [document]
    if not isinstance(document, list):
        raise BadInput(f"A plan is a list of entries. {_FORM} To want nothing, write `[]`.")
    return document


def _free_form(given: object) -> list[str]:
    """An operator's `params` and a webhook's `body` have no model to tell 0.8 from text."""
    resources = given.get("resources") if isinstance(given, dict) else None
    return [k for k in (PIPELINE, TRIGGER) if isinstance(resources, dict) and k in resources]


def _valid(given: object) -> Entry:
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if value is not None}
    try:
        entry = Entry.model_validate(given)
    except ValidationError as error:
        raise BadInput(f"{describe_faults(error.errors())}. {_FORM}") from None
    settings = {key.lower().replace("-", "_"): value for key, value in entry.settings.items()}
    if len(settings) < len(entry.settings):
        raise BadInput("A setting is given twice. Remove one.")
    workable(settings)
    resources: Specs = {}
    for kind_name, specs in entry.resources.items():
        kind, valid = kind_from_parent(kind_name), resources.setdefault(kind_name, {})
        for name, written in specs.items():
            check_unreserved(kind.name, name)
            spec = valid_spec(kind, written, f"{kind.name} {check_name(kind.name, name)!r}")
            for other, theirs in valid.items():
                if fold(other) == fold(name) or kind.subject(theirs) == kind.subject(spec):
                    raise BadInput(
                        f"The {kind.name} {name!r} has the same name, or covers the same "
                        f"{kind.subject_in_words}, as {other!r}. Keep one."
                    )
            valid[name] = spec
    return Entry(select=entry.select, resources=resources, settings=settings)
