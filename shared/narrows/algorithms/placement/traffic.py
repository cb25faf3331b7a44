"""The rows a second that each instance gives: as measured, or else as assumed."""

from collections.abc import Mapping
from statistics import fmean

from narrows.algorithms.placement.instances import Instance, box_of
from narrows.model.boxes import kind_of
from narrows.model.pipelines import Pipeline
from narrows.model.spread import Measures

ASSUMED_RATE = 10.0
ASSUMED_SELECTIVITY = {"filter": 0.5, "aggregate": 0.1, "flat_map": 3.0, "join": 0.5}


def rates_of(
    pipeline: Pipeline, instances: Mapping[str, Instance], measures: Measures
) -> dict[str, float]:
    """An instance that has no measure of its own has the mean of its box's."""
    rates: dict[str, float] = {}
    usual_rates, usual_shares = _by_box(measures.rates), _by_box(measures.selectivities)
    for name, (box, _, inputs) in instances.items():
        if not inputs:
            rates[name] = measures.rates.get(name, usual_rates.get(box, ASSUMED_RATE))
            continue
        assumed = ASSUMED_SELECTIVITY.get(kind_of(pipeline.boxes.get(box)) or "", 1.0)
        share = measures.selectivities.get(name, usual_shares.get(box, assumed))
        rates[name] = share * sum(rates[sender] for some in inputs for sender in some)
    return rates


def _by_box(measured: Mapping[str, float]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for name, value in measured.items():
        values.setdefault(box_of(name), []).append(value)
    return {box: fmean(some) for box, some in values.items()}
