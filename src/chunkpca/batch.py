"""One input on its way into a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkpca.data import Data
from chunkpca.engine.budget import budget
from chunkpca.engine.matrix import Matrix
from chunkpca.engine.scheduler import current_workers
from chunkpca.errors import OptionError
from chunkpca.labels.arranging import Arranged, align
from chunkpca.labels.repeats import MOST_KEYS
from chunkpca.options import Options
from chunkpca.planning.costs import Costed, Demand
from chunkpca.readers.slicing import part_of

_HEAVIEST_IN_SINGLE = 1e12
"""Larger sample weights could take squares out of the range of single precision."""


@dataclass(frozen=True)
class Batch:
    """Data as a matrix, with its samples' weights and groups."""

    data: Data
    arranged: Arranged
    matrix: Matrix

    @classmethod
    def of(cls, data: Data, arranged: Arranged, options: Options, sample_weight: Any) -> Batch:
        samples = arranged.samples
        vectors = samples.weights(sample_weight), samples.groups(options.anomalies)
        return cls(data, arranged, Matrix(arranged.matrix.fields, *vectors))

    @property
    def n_groups(self) -> int:
        return 1 if self.matrix.groups is None else len(np.unique(self.matrix.groups))

    def demand(self, options: Options, solvers: tuple[Costed, ...], kept: int = 0) -> Demand:
        matrix, labels = self.matrix, self.data.labels
        workers = current_workers(here=matrix.in_memory)
        kept += sum(v.nbytes for v in (matrix.weights, matrix.groups) if v is not None)
        if labels is not None:
            sides = self.arranged.samples.coords, self.arranged.features.coords
            kept += sum(coords.nbytes for coords in sides if coords is not None)
            labelled = any(dim in labels.coords for dim in self.arranged.samples.dims)
            most = MOST_KEYS if len(matrix.sample_shape) > 1 else matrix.shape[0]
            kept += 32 * min(matrix.shape[0], most) * labelled
        if options.missing != "drop" and (
            matrix.density is not None or matrix.dtype.kind not in "fc"
        ):
            options = replace(options, missing="drop")  # Such data cannot have gaps.
        memory = budget(options.memory, workers)
        light = matrix.weights is None or matrix.weights.max(initial=0) < _HEAVIEST_IN_SINGLE
        return Demand(options, memory, workers, solvers, self.n_groups, kept, single=bool(light))

    def part(self, number: int, count: int) -> Batch:
        """One of `count` runs of the samples."""
        if not 0 <= number < count:
            raise OptionError(f"There is no part {number}/{count}. Parts run from 0/N to N-1/N.")
        data, whole = self.data, self.matrix
        samples, features = self.arranged.samples, self.arranged.features
        if not samples.dims:
            raise OptionError("One sample cannot be split into parts. Leave out part (--part).")
        names = data.arrays if data.labels is None else [v.name for v in features.variables]
        axes = {name: f.sample_axes[0] for name, f in zip(names, whole.fields, strict=True)}
        own, run = part_of(data, samples.dims[0], axes, number, count)
        arranged, _ = align(own, features)
        line = samples.size // max(samples.shape[0], 1)
        rows = slice(run.start * line, run.stop * line)
        weights, groups = (None if v is None else v[rows] for v in (whole.weights, whole.groups))
        return Batch(own, arranged, Matrix(arranged.matrix.fields, weights, groups))
