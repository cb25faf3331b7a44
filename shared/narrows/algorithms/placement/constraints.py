"""Turns what boxes ask for, and what sites offer, into the spots where each instance may run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from narrows.algorithms.placement.instances import Instance
from narrows.algorithms.placement.problem import Spot, path_up
from narrows.model.boxes import Python
from narrows.model.errors import BadInput
from narrows.model.pipelines import Pipeline
from narrows.model.retention import Privacy
from narrows.model.sites import Labels


@dataclass(frozen=True)
class Ground:
    """The sites that a pipeline concerns."""

    top: str
    parents: Mapping[str, str]
    labels: Mapping[str, Labels]
    unable: Mapping[str, Mapping[str, str]]
    """By site and box, why it cannot run there."""
    private: Mapping[str, Mapping[str, Privacy]]
    """By site and box, the rule that keeps its rows there."""
    lost: Collection[str] = ()
    """Nothing is lent to these, if another would do."""

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {site: [] for site in (self.top, *self.parents)}
        for site, parent in sorted(self.parents.items()):
            children[parent].append(site)
        return children

    def objection(self, pipeline: Pipeline, name: str, site: str) -> str | None:
        box = pipeline.boxes[name]
        if box.at and not box.at.selects(site, self.labels.get(site, {})):
            return "`at` leaves it out"
        return self.unable.get(site, {}).get(name)

    def workers(self, pipeline: Pipeline, name: str, home: str) -> list[str]:
        """The children that a home could lend a box to."""
        box, private = pipeline.boxes[name], self.private.get(home, {})
        if not (box.at or box.pool) or (isinstance(box, Python) and box.image):
            return []
        if any(one in private for one in box.inputs):
            return []
        return [site for site in self.children[home] if not self.objection(pipeline, name, site)]


def spots_of(
    pipeline: Pipeline, instances: Mapping[str, Instance], ground: Ground
) -> dict[str, list[Spot]]:
    """Raises BadInput for the first instance that has none.

    If every instance takes its lowest spot, no rows go higher than they must. So there is a
    placement just if that one breaks no privacy rule.
    """
    spots: dict[str, list[Spot]] = {}
    for name, instance in instances.items():
        if not instance.inputs:
            site = instance.lane or ground.top
            if why := ground.unable.get(site, {}).get(instance.box):
                raise _fault(instance, f"It cannot read at {site}: {why}.")
            spots[name] = [Spot(site, site)]
            continue
        paths = {one: path_up(ground.parents, spots[one][0].home) for one in instance.senders}
        homes = [site for site in min(paths.values(), key=len) if _is_on_all(site, paths)]
        if instance.is_output:
            spots[name] = [Spot(ground.top, ground.top)]
        else:
            every = [spot for home in homes for spot in _at(pipeline, instance, home, ground)]
            present = [one for one in every if one.site == one.home or one.site not in ground.lost]
            spots[name] = present or every
        if not spots[name]:
            raise _nowhere(pipeline, instance, homes, ground)
        for sender, path in paths.items():
            for site in path[: path.index(spots[name][0].home)]:
                if rule := ground.private.get(site, {}).get(instances[sender].box):
                    raise _too_fine(pipeline, instance, spots[name][0].home, rule, site, ground)
    return spots


def _is_on_all(site: str, paths: Mapping[str, list[str]]) -> bool:
    return all(site in path for path in paths.values())


def _at(pipeline: Pipeline, instance: Instance, home: str, ground: Ground) -> list[Spot]:
    if not ground.objection(pipeline, instance.box, home):
        return [Spot(home, home)]
    return [Spot(home, site) for site in ground.workers(pipeline, instance.box, home)]


def _nowhere(pipeline: Pipeline, instance: Instance, homes: list[str], ground: Ground) -> BadInput:
    near = dict.fromkeys(site for home in homes for site in (home, *ground.children[home]))
    objections = {site: ground.objection(pipeline, instance.box, site) for site in near}
    said = [f"{site}: {why}" for site, why in objections.items() if why][:6]
    rows = f"the rows of {instance.lane}" if instance.lane else "its rows"
    return _fault(
        instance,
        f"No site can run it. A box runs where {rows} pass ({', '.join(homes)}), or with `at` or "
        f"`pool` at a child of such a site, if no privacy rule objects. {'; '.join(said)}.",
    )


def _too_fine(
    pipeline: Pipeline, instance: Instance, home: str, rule: Privacy, site: str, ground: Ground
) -> BadInput:
    why = None if instance.is_output else ground.objection(pipeline, instance.box, site)
    return _fault(
        instance,
        f"It must run at {home}{f' ({site}: {why})' if why else ''}, and its rows may not get "
        f"there. {rule.in_words(site)}. Follow the source with such an aggregate, with `_site` in "
        "its `by` and no `timeout`.",
    )


def _fault(instance: Instance, fault: str) -> BadInput:
    place = instance.box if instance.is_output else f"boxes.{instance.box}"
    return BadInput(f"{place}: {fault}", place=place)
