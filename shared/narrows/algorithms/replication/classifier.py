"""A trained classifier as plain numbers, which numpy alone can run.

It gives the probability that a partition's later reads will cost more than its copy.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from narrows.algorithms.replication.hindsight import Floats
from narrows.algorithms.replication.history import Features

MAX_DEPTH = 8
_BATCH = 8192


class Forest(BaseModel, frozen=True):
    """The nodes of all its trees, numbered together. A leaf is both of its own children."""

    roots: list[int] = Field(min_length=1)
    feature: list[int]
    split: list[FiniteFloat]
    left: list[int]
    """Taken where the feature is at most `split`."""
    right: list[int]
    vote: list[FiniteFloat]
    votes: list[FiniteFloat] = Field(min_length=1)
    """With `probabilities`, the corners of the isotonic curve that calibrates the mean vote."""
    probabilities: list[FiniteFloat]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        nodes = len(self.vote)
        lengths = {len(each) for each in (self.feature, self.split, self.left, self.right)}
        if lengths != {nodes} or len(self.votes) != len(self.probabilities):
            raise ValueError("its arrays differ in length")
        if not all(0 <= node < nodes for node in (*self.roots, *self.left, *self.right)):
            raise ValueError("it refers to a node that it lacks")
        if not all(0 <= feature < len(Features._fields) for feature in self.feature):
            raise ValueError("it refers to an unknown feature")
        return self

    def score(self, features: Floats) -> Floats:
        feature, split = np.array(self.feature), np.array(self.split)
        left, right = np.array(self.left), np.array(self.right)
        # The splits were chosen between single-precision values.
        values = features.astype(np.float32)
        rows = np.arange(len(values))[:, np.newaxis]
        at = np.tile(self.roots, (len(values), 1))
        for _ in range(MAX_DEPTH):
            at = np.where(values[rows, feature[at]] <= split[at], left[at], right[at])
        vote = np.array(self.vote)[at].mean(axis=1)
        return np.asarray(np.interp(vote, self.votes, self.probabilities))


class Classifier(BaseModel, frozen=True):
    features: tuple[str, ...]
    forests: list[Forest] = Field(min_length=1)

    @model_validator(mode="after")
    def _has_these_features(self) -> Self:
        if self.features != Features._fields:
            raise ValueError("it was trained on other features")
        return self

    def score(self, features: Floats) -> Floats:
        """One probability for each row."""
        batches = np.split(features, range(_BATCH, len(features), _BATCH))
        return np.concatenate(
            [np.mean([forest.score(batch) for forest in self.forests], axis=0) for batch in batches]
        )
