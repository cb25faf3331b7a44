"""What one policy's run comes to, and the plot of all."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narrows_loadgen.bench.shedding.word_count import Phases, Trace
from narrows_loadgen.simulate.plots import save

CURVES = {
    "output": "Output, words a second",
    "latency_s": "Latency, s",
    "queued_s": "Longest queue, s",
    "dropped": "Drops, words a second",
}

_SETTLED_WITHIN = 0.1
_SMOOTHED_S = 5


@dataclass(frozen=True)
class Summary:
    """Of the time under the bottleneck, but for the last."""

    output: float
    latency_s: float
    dropped: float
    wasted_s: float
    settled_s: int | None
    """From when the plan stays within a tenth of its last shares. None if it has no drops."""
    released_s: int | None
    """How long after the bottleneck the last row is dropped."""


def summary(trace: Trace, phases: Phases) -> Summary:
    slow = slice(phases.before, phases.before + phases.slow)
    output, latency_s = np.array(trace.output[slow]), np.array(trace.latency_s[slow])
    *earlier, last = trace.planned[slow]
    unsettled = [second for second, plan in enumerate(earlier, 1) if not _is_near(plan, last)]
    dropping = np.flatnonzero(trace.dropped[slow.stop :])
    return Summary(
        output=round(output.mean(), 1),
        latency_s=round(np.nansum(output * latency_s) / max(1, output.sum()), 3),
        dropped=round(np.mean(trace.dropped[slow]).item(), 1),
        wasted_s=round(sum(trace.wasted_s[slow]), 3),
        settled_s=max(unsettled, default=0) + 1 if last else None,
        released_s=int(dropping[-1]) + 1 if len(dropping) else None,
    )


def smoothed(trace: Trace, curve: str, seconds: int) -> list[float]:
    """Means of so many seconds each. Latency is NaN where there is no output."""
    count = len(trace.output) // seconds * seconds
    values = np.reshape(getattr(trace, curve)[:count], (-1, seconds))
    if curve != "latency_s":
        return list(values.mean(1))
    rows = np.reshape(trace.output[:count], (-1, seconds))
    return list(np.nansum(values * rows, 1) / np.where(rows.any(1), rows.sum(1), np.nan))


def save_plot(path: Path, runs: Mapping[str, Mapping[str, Trace]], phases: Phases) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 4.5 * len(runs), 10), layout="constrained")
    grid = figure.subplots(len(CURVES), len(runs), sharex=True, sharey="row", squeeze=False)
    for column, (scenario, traces) in zip(grid.T, runs.items(), strict=True):
        column[0].set_title(f"Slow {scenario}")
        column[-1].set_xlabel("Seconds")
        for axes, curve in zip(column, CURVES, strict=True):
            axes.axvspan(phases.before, phases.before + phases.slow, color="0.93")
            for policy, trace in traces.items():
                values = np.array(smoothed(trace, curve, _SMOOTHED_S))
                seconds, known = _SMOOTHED_S * (np.arange(len(values)) + 0.5), ~np.isnan(values)
                axes.plot(seconds[known], values[known], label=policy)
    for axes, (curve, label) in zip(grid[:, 0], CURVES.items(), strict=True):
        axes.set(ylabel=label, yscale="log" if curve.endswith("_s") else "linear")
    grid[0, 0].legend()
    save(figure, path)


def _is_near(plan: Mapping[str, float], last: Mapping[str, float]) -> bool:
    tasks = plan.keys() | last.keys()
    return all(abs(plan.get(t, 1) / last.get(t, 1) - 1) <= _SETTLED_WITHIN for t in tasks)
