"""What a run shows after each of its events, and its plot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from narrows_loadgen.simulate.gossip.run import Epoch
from narrows_loadgen.simulate.plots import save

ACCURATE = 0.99


@dataclass(frozen=True)
class Finding:
    """A span is the epochs until something holds, and goes on holding up to the next event."""

    event: str
    epoch: int
    accurate_after: int | None
    exact_after: int | None
    silent_after: int | None
    last_accuracy: float
    """Of the sum, which `accurate_after` is of too, as a mean of the last ten epochs."""
    messages: int


def findings(epochs: Sequence[Epoch]) -> list[Finding]:
    starts, found = [number for number, one in enumerate(epochs) if one.event], []
    for first, end in pairwise([*starts, len(epochs)]):
        some = epochs[first:end]
        spans = (
            _until(some, lambda one: one.accuracy["sum"] >= ACCURATE),
            _until(some, lambda one: one.is_exact),
            _until(some, lambda one: not one.messages),
        )
        accuracy = fmean(one.accuracy["sum"] for one in some[-10:])
        messages = sum(one.messages for one in some)
        found.append(Finding(some[0].event or "", first, *spans, accuracy, messages))
    return found


def _until(epochs: Sequence[Epoch], holds: Callable[[Epoch], bool]) -> int | None:
    last = max((number for number, one in enumerate(epochs, 1) if not holds(one)), default=0)
    return last + 1 if last < len(epochs) else None


def save_plot(path: Path, title: str, runs: Mapping[str, Sequence[Epoch]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    *upper, last = figure.subplots(2, 2, sharex=True).flat
    for label, epochs in runs.items():
        for axes, name in zip(upper, ("avg", "sum", "max"), strict=True):
            axes.plot([one.accuracy[name] for one in epochs], label=label)
            axes.set(ylabel=f"Accuracy of {name}")
        last.plot([one.messages for one in epochs], label=label)
    last.set(ylabel="Messages of sessions")
    last.legend()
    figure.suptitle(title)
    figure.supxlabel("Epoch")
    save(figure, path)
