"""Says in words why an instance is where it is."""

from collections import ChainMap
from collections.abc import Mapping

from narrows.algorithms.placement.constraints import Ground
from narrows.algorithms.placement.problem import Problem, Spot
from narrows.model.pipelines import Pipeline


def why(
    name: str, placed: Mapping[str, Spot], problem: Problem, pipeline: Pipeline, ground: Ground
) -> str:
    instance, spot = problem.instances[name], placed[name]
    if not instance.inputs:
        return "Its stream is there."
    if spot.home != spot.site:
        objection = ground.objection(pipeline, instance.box, spot.home)
        return f"{spot.home} lends it, and cannot run it itself: {objection}."
    reasons = [*_not_lower(name, placed, problem, pipeline, ground)]
    if parent := problem.parents.get(spot.home):
        reasons += _not_higher(name, parent, placed, problem, pipeline, ground)
    return " ".join(reasons)


def _not_lower(
    name: str, placed: Mapping[str, Spot], problem: Problem, pipeline: Pipeline, ground: Ground
) -> list[str]:
    instance, home = problem.instances[name], placed[name].home
    paths = [problem.path(placed[sender].home) for sender in instance.senders]
    if any(path[0] == home for path in paths):
        return ["Its input is there."]
    if len(below := {path[path.index(home) - 1] for path in paths}) > 1:
        return ["It needs the rows of several sites, which meet there."]
    return [_instead(name, below.pop(), placed, problem, pipeline, ground)]


def _not_higher(
    name: str,
    parent: str,
    placed: Mapping[str, Spot],
    problem: Problem,
    pipeline: Pipeline,
    ground: Ground,
) -> list[str]:
    home = placed[name].home
    for sender in problem.instances[name].senders:
        if rule := ground.private.get(home, {}).get(problem.instances[sender].box):
            return [f"{rule.in_words(home)}."]
    if stay := [taker for taker in problem.takers[name] if placed[taker].home == home]:
        return [f"It feeds {stay[0]} there."]
    return [_instead(name, parent, placed, problem, pipeline, ground)]


def _instead(
    name: str,
    site: str,
    placed: Mapping[str, Spot],
    problem: Problem,
    pipeline: Pipeline,
    ground: Ground,
) -> str:
    if objection := ground.objection(pipeline, problem.instances[name].box, site):
        return f"It cannot run at {site}: {objection}."
    moved = ChainMap({name: Spot(site, site)}, dict(placed))
    near = [name, *problem.instances[name].senders]
    more = sum(problem.cost_of(one, moved) - problem.cost_of(one, placed) for one in near)
    if more < 0:
        return f"At {site} it would save {-more:,.1f} B/s, which is too little to move it for."
    return f"At {site} it would put {more:,.1f} B/s more on links."
