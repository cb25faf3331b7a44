"""A pipeline's boxes as instances, which are what is placed.

A box that never mixes the rows of two sites has an instance for each, named `BOX@SITE`. The
instances of one site are its lane. Any other box has one instance, which gathers the lanes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from narrows.model.boxes import Aggregate, Box, Join, Python, Sort, Source
from narrows.model.names import SITE, fold
from narrows.model.pipelines import Pipeline

Lanes = Mapping[str, Sequence[str]]
"""The sites of each box that has an instance for each."""

_OUTPUT = "outputs."


class Instance(NamedTuple):
    box: str
    """Or `outputs.NAME`."""
    lane: str | None
    inputs: tuple[tuple[str, ...], ...]
    """For each input of its box, the instances that give it."""

    @property
    def is_output(self) -> bool:
        return self.box.startswith(_OUTPUT)

    @property
    def senders(self) -> list[str]:
        return list(dict.fromkeys(name for some in self.inputs for name in some))


def name_of(box: str, lane: str | None) -> str:
    return box if lane is None else f"{box}@{lane}"


def box_of(instance: str) -> str:
    return instance.partition("@")[0]


def lane_of(instance: str) -> str | None:
    return instance.partition("@")[2] or None


def lanes_of(pipeline: Pipeline, sources: Lanes) -> dict[str, tuple[str, ...]]:
    """`sources` has the sites of each source with `at`."""
    lanes = {name: tuple(sites) for name, sites in sources.items()}
    for name in pipeline.in_order():
        box = pipeline.boxes[name]
        given = {lanes.get(one) for one in box.inputs}
        if len(given) == 1 and (sites := given.pop()) is not None and _keeps_sites_apart(box):
            lanes[name] = sites
    return lanes


def instances_of(pipeline: Pipeline, lanes: Lanes) -> dict[str, Instance]:
    """Each after its inputs, and the outputs last."""

    def giving(box: str, lane: str | None) -> tuple[str, ...]:
        sites = lanes.get(box, [None]) if lane is None else [lane]
        return tuple(name_of(box, site) for site in sites)

    parts = [(name, pipeline.boxes[name].inputs) for name in pipeline.in_order()]
    parts += [(_OUTPUT + name, output.inputs) for name, output in pipeline.outputs.items()]
    return {
        name_of(box, lane): Instance(box, lane, tuple(giving(one, lane) for one in inputs))
        for box, inputs in parts
        for lane in lanes.get(box, [None])
    }


def takers_of(instances: Mapping[str, Instance]) -> dict[str, list[str]]:
    takers: dict[str, list[str]] = {name: [] for name in instances}
    for name, instance in instances.items():
        for sender in instance.senders:
            takers[sender].append(name)
    return takers


def _keeps_sites_apart(box: Box) -> bool:
    if box.replicable is False or isinstance(box, Sort | Source):
        return False
    if isinstance(box, Aggregate | Join) or (isinstance(box, Python) and box.stateful):
        return SITE in map(fold, box.by)
    return True
