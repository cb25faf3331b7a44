"""Finds the placement that puts the fewest bytes on links, as an integer program for HiGHS."""

from collections.abc import Mapping

import highspy

from narrows.algorithms.placement.problem import Problem, Spot

_WITHIN_S = 20.0
# Among placements that cost the same, nothing moves, and otherwise work is done early.
_STAYING, _EARLY = 1e-3, 1e-5


def cheapest(problem: Problem, current: Mapping[str, Spot]) -> dict[str, Spot] | None:
    """None if there is no placement."""
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    solver.setOptionValue("time_limit", _WITHIN_S)
    solver.setOptionValue("mip_rel_gap", 0.0)
    solver.setOptionValue("threads", 1)
    scale = 1000 / (max(problem.sizes.values(), default=0) or 1)

    chosen: dict[str, dict[Spot, highspy.highs_var]] = {}
    for name, spots in problem.spots.items():
        chosen[name] = {}
        for rank, spot in enumerate(spots):
            cost = scale * problem.loans.get(name, 0) * (spot.home != spot.site)
            cost += _STAYING * (current.get(name) != spot) + _EARLY * rank
            chosen[name][spot] = solver.addBinary(obj=cost)
        solver.addConstr(solver.qsum(chosen[name].values()) == 1)

    def within(name: str, site: str) -> highspy.highs_linear_expression:
        """1 if its home is the site, or below it."""
        picks = chosen[name].items()
        return solver.qsum(one for spot, one in picks if site in problem.path(spot.home))

    for name, takers in problem.takers.items():
        for site in problem.path(problem.spots[name][0].home)[:-1] if takers else ():
            may_cross = site not in problem.barred.get(name, ())
            crosses = solver.addVariable(ub=int(may_cross), obj=scale * problem.sizes[name])
            for taker in takers:
                leaves = within(name, site) - within(taker, site)
                solver.addConstr(leaves <= crosses)
                if any(site in problem.path(spot.home) for spot in problem.spots[taker]):
                    solver.addConstr(leaves >= 0)

    solver.run()
    if not (solution := solver.getSolution()).value_valid:
        return None
    values = list(solution.col_value)
    placed = {
        name: max(picks, key=lambda spot: values[picks[spot].index])
        for name, picks in chosen.items()
    }
    return placed if problem.allows(placed) else None
