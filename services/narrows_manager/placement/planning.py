"""From what the sites have, to a deployment. All of this may block."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

from narrows.algorithms.placement.constraints import Ground, spots_of
from narrows.algorithms.placement.explanation import why
from narrows.algorithms.placement.instances import Instance, box_of, instances_of, lanes_of
from narrows.algorithms.placement.privacy import private_boxes
from narrows.algorithms.placement.problem import Problem, Spot
from narrows.algorithms.placement.traffic import rates_of
from narrows.model.box_checks import format_fault
from narrows.model.boxes import Lookup, Python, has_state
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import fold
from narrows.model.pipelines import Pipeline
from narrows.model.spread import Measures, Placed, Survey, Types
from narrows_manager.placement.deployment import Deployment
from narrows_manager.placement.scouting import Scouted
from narrows_manager.placement.starts import outsets_of

Freedom = Literal["all", "if it pays", "lost ones"]
"""Which instances may move, beside those that must."""

MAX_INSTANCES = 4000
_WORTH_MOVING = 0.2
# State goes back to its home, and each of its rows is rewritten a few times.
_STATE_COPIES = 4


def check_operators(pipeline: Pipeline, scouted: Scouted) -> None:
    """Before it is compiled, which needs each operator from some site."""
    surveys = scouted.surveys
    for name, box in pipeline.boxes.items():
        if isinstance(box, Python) and not any(name in one.interfaces for one in surveys.values()):
            said = [f"{site}: {one.unable.get(name)}" for site, one in surveys.items()]
            raise BadInput(f"boxes.{name}: No site has its operator. {'; '.join(said[:4])}.")
    ordered = {name: pipeline.boxes[name] for name in pipeline.in_order()}
    for site, survey in surveys.items():
        if fault := format_fault(ordered, survey.operators):
            raise BadInput(f"At {site}: {fault}.")


def planned(
    top: str,
    pipeline: Pipeline,
    scouted: Scouted,
    types: Types,
    before: Deployment | None,
    lost: Collection[str],
    freedom: Freedom,
) -> Deployment:
    """Raises BadInput for constraints that cannot be met."""
    lanes = lanes_of(pipeline, scouted.sources)
    if len(instances := instances_of(pipeline, lanes)) > MAX_INSTANCES:
        raise TooLarge(
            f"Over all its sites, it has more than the limit of {MAX_INSTANCES} boxes. Submit it "
            "at sites further down."
        )
    ground, measures = _ground(top, pipeline, scouted, types, lost), scouted.measures
    try:
        spots = spots_of(pipeline, instances, ground)
    except BadInput:
        spots = spots_of(pipeline, instances, replace(ground, lost=()))
    current = before.spots if before else {}
    if before and before.pipeline == pipeline:
        spots |= _staying(pipeline, current, spots, lost)
    problem = _problem(pipeline, instances, spots, ground, types, measures)
    placed = _solved(problem, current, freedom)
    boxes = {
        name: Placed(
            box=one.box,
            lane=one.lane,
            site=placed[name].site,
            standby=_standby(pipeline, one.box, placed[name], ground),
            why=why(name, placed, problem, pipeline, ground),
            bytes_per_s=round(problem.cost_of(name, placed), 1),
        )
        for name, one in instances.items()
        if not one.is_output
    }
    return Deployment(
        owner=top,
        creation=before.creation if before else secrets.token_hex(6),
        outsets=outsets_of(
            top, pipeline, instances, scouted, before.outsets if before else {}, scouted.at
        ),
        left_out=scouted.left_out,
        pipeline=pipeline,
        types=types,
        parents=scouted.parents,
        lanes=lanes,
        spots=placed,
        able={
            site: _able(pipeline, scouted.surveys.get(site, Survey())) for site in ground.children
        },
        boxes=boxes,
        measured=bool(measures.rates),
    )


def _ground(
    top: str, pipeline: Pipeline, scouted: Scouted, types: Types, lost: Collection[str]
) -> Ground:
    surveys, sites = scouted.surveys, (top, *scouted.parents)
    unknown = {n: "it has not said what pools it has" for n, b in pipeline.boxes.items() if b.pool}
    return Ground(
        top,
        scouted.parents,
        scouted.labels,
        {site: surveys[site].unable if site in surveys else unknown for site in sites},
        {s: private_boxes(pipeline, one.privacy, types.streams) for s, one in surveys.items()},
        lost,
    )


def _able(pipeline: Pipeline, survey: Survey) -> tuple[str, ...]:
    """Whatever their `at` and `pool`, since rows that have come this far must not be lost."""
    return tuple(
        name
        for name, box in pipeline.boxes.items()
        if (not isinstance(box, Python) or name in survey.interfaces)
        and (not isinstance(box, Lookup) or fold(box.lookup) in survey.tables)
    )


def _staying(
    pipeline: Pipeline,
    current: Mapping[str, Spot],
    spots: Mapping[str, list[Spot]],
    lost: Collection[str],
) -> dict[str, list[Spot]]:
    """Those that are lent to a lost site, and wait for it."""
    return {
        name: [spot]
        for name, spot in current.items()
        if name in spots
        and spot.site in lost
        and spot.site != spot.home
        and not pipeline.boxes[box_of(name)].on_failure.redeploys
    }


def _problem(
    pipeline: Pipeline,
    instances: Mapping[str, Instance],
    spots: Mapping[str, list[Spot]],
    ground: Ground,
    types: Types,
    measures: Measures,
) -> Problem:
    rates = rates_of(pipeline, instances, measures)
    boxes = {name: one for name, one in instances.items() if not one.is_output}
    sizes = dict.fromkeys(instances, 0.0)
    sizes |= {name: rates[name] * types.shapes[one.box].row_bytes for name, one in boxes.items()}
    loans, barred = {}, dict[str, frozenset[str]]()
    for name, one in boxes.items():
        copies = 1 + _STATE_COPIES * has_state(pipeline.boxes[one.box])
        loans[name] = sizes[name] + copies * sum(map(sizes.__getitem__, one.senders))
    for site, private in ground.private.items():
        for box in private:
            barred[box] = barred.get(box, frozenset[str]()) | {site}
    by_instance = {name: barred[one.box] for name, one in boxes.items() if one.box in barred}
    return Problem(ground.parents, instances, spots, sizes, loans, by_instance)


def _solved(problem: Problem, current: Mapping[str, Spot], freedom: Freedom) -> dict[str, Spot]:
    from narrows.algorithms.placement.solver import cheapest

    if not (best := cheapest(problem, current)):
        raise BadInput("No placement meets all that the boxes ask for. Loosen an `at` or a `pool`.")
    kept = {name: [spot] for name, spot in current.items() if spot in problem.spots.get(name, ())}
    if freedom == "all" or not kept:
        return best
    near = cheapest(replace(problem, spots={**problem.spots, **kept}), current) or best
    pays = problem.cost(best) < (1 - _WORTH_MOVING) * problem.cost(near)
    return best if pays and freedom == "if it pays" else near


def _standby(pipeline: Pipeline, box: str, spot: Spot, ground: Ground) -> list[str]:
    if spot.home == spot.site or not pipeline.boxes[box].on_failure.redeploys:
        return []
    return sorted(site for site in ground.workers(pipeline, box, spot.home) if site != spot.site)
