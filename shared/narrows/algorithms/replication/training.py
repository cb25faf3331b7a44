"""Training the classifier of section 5.4.1 of Semmler's thesis. Only this needs scikit-learn."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from narrows.algorithms.replication.classifier import MAX_DEPTH, Classifier, Forest
from narrows.algorithms.replication.hindsight import Floats, Indices
from narrows.algorithms.replication.history import Features, History

MIN_SAMPLES = 30
MAX_SAMPLES = 10_000
_FOLDS = 3
_TREES = 10


@dataclass(frozen=True)
class Samples:
    """One row for each read after which its partition was read again in the window.

    A mark takes effect at the next read, so after the last one nothing is at stake.
    """

    features: Floats
    worth_copying: NDArray[np.bool_]
    stakes: Floats
    """The bytes that the wrong answer would lose, up to the cost of a copy."""
    partitions: Indices

    @classmethod
    def of(cls, history: History) -> Self:
        numbers = {key: number for number, key in enumerate(history.tallies)}
        rows = [
            (*history.features(entry), later, entry.after.cost, numbers[entry.key])
            for entry in history.entries
            if (later := history.tallies[entry.key].shipped - entry.after.shipped)
        ]
        table = np.array(rows, np.float64).reshape(-1, len(Features._fields) + 3)
        remaining, cost, partitions = table[:, -3:].T
        # Uncapped, the many reads of a few hot partitions would outweigh all the rest.
        stakes = np.minimum(np.abs(remaining - cost), cost)
        return cls(table[:, :-3], remaining > cost, stakes, partitions.astype(np.intp))

    def part(self, rows: Indices) -> Self:
        columns = self.features, self.worth_copying, self.stakes, self.partitions
        features, worth_copying, stakes, partitions = (column[rows] for column in columns)
        return type(self)(features, worth_copying, stakes, partitions)  # type: ignore[arg-type]


def train(samples: Samples, seed: int) -> dict[str, Any]:
    """A model for `Learner.adopt`, as JSON's types, or `{"fault": why}`.

    It keeps a core busy for up to a second or two, so a service calls it in another process.
    """
    try:
        return export(fit(samples, seed)).model_dump(mode="json")
    except ImportError:
        return {"fault": "scikit-learn is not installed: pip install 'narrows[classifier]'"}
    except ValueError as error:
        return {"fault": f"the classifier could not be trained: {error}"}


def fit(samples: Samples, seed: int) -> Any:
    """scikit-learn's own model. Raises ValueError where the samples cannot give one."""
    random = np.random.default_rng(seed % 2**32)
    samples = samples.part(random.permutation(np.flatnonzero(samples.stakes))[:MAX_SAMPLES])
    if (count := len(samples.stakes)) < MIN_SAMPLES:
        raise ValueError(f"the window has {count} repeated reads, and {MIN_SAMPLES} are needed")
    folds = _folds(samples, random)

    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        _TREES,
        max_depth=MAX_DEPTH,
        min_samples_leaf=5,
        class_weight="balanced",
        random_state=seed % 2**32,
    )
    # Only the forest balances the classes. Calibration weighs by bytes alone, so that 0.5 is
    # where copying breaks even.
    return CalibratedClassifierCV(forest, method="isotonic", cv=folds).fit(
        samples.features, samples.worth_copying, samples.stakes / samples.stakes.mean()
    )


def export(fitted: Any) -> Classifier:
    forests = [
        _forest(fold.estimator, *fold.calibrators) for fold in fitted.calibrated_classifiers_
    ]
    return Classifier(features=Features._fields, forests=forests)


def _folds(samples: Samples, random: np.random.Generator) -> list[tuple[Indices, Indices]]:
    """Rows to grow a forest on, and rows to calibrate it on.

    A partition's reads are much alike, so they stay on one side.
    """
    worth = samples.worth_copying
    if worth.all() or not worth.any():
        raise ValueError(f"{'every' if worth.all() else 'no'} read was worth a copy")
    _, partition = np.unique(samples.partitions, return_inverse=True)
    # Dealt in order of their share of each class, so that every fold gets some of both.
    share = np.bincount(partition, worth) / np.bincount(partition)
    place = np.argsort(np.lexsort((random.random(len(share)), share)))
    fold = place[partition] % _FOLDS
    if any(len(np.unique(worth[fold == number])) < 2 for number in range(_FOLDS)):
        raise ValueError("too few partitions were worth a copy, or too few were not")
    return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(_FOLDS)]


def _forest(forest: Any, curve: Any) -> Forest:
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, split, left, right, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "children_left", "children_right", "value")
    )
    is_leaf, itself, offset = left < 0, np.arange(sum(sizes)), np.repeat(roots, sizes)
    return Forest(
        roots=roots.tolist(),
        feature=np.where(is_leaf, 0, feature).tolist(),
        split=split.tolist(),
        left=np.where(is_leaf, itself, left + offset).tolist(),
        right=np.where(is_leaf, itself, right + offset).tolist(),
        vote=value[:, 0, 1].tolist(),
        votes=curve.X_thresholds_.tolist(),
        probabilities=curve.y_thresholds_.tolist(),
    )
