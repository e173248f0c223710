"""A fit of all the data at once."""

from __future__ import annotations

from typing import Any

from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import check_size
from chunkpca.data import Data
from chunkpca.labels.arranging import arrange
from chunkpca.labels.seen import Seen
from chunkpca.labels.weighting import feature_weights
from chunkpca.learning.batch import Batch
from chunkpca.learning.identity import seen_in
from chunkpca.learning.running import running
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.planning.plan import Plan
from chunkpca.planning.search import plan_fit
from chunkpca.record import Record
from chunkpca.solvers.table import candidates


def plan(data: Data, options: Options) -> Plan:
    batch, _, demand = _start(data, options, None)
    return plan_fit(batch.matrix, demand)


def fit(data: Data, options: Options, sample_weight: Any) -> Record:
    batch, recipe, demand = _start(data, options, sample_weight)
    with running(batch, demand, recipe) as job:
        outcome = job.run()
    return Record(
        options,
        batch.arranged.features,
        recipe.weights,
        outcome.model,
        outcome.summary,
        Seen() if outcome.summary is None else seen_in(batch, fresh=True),
        outcome.solver,
        outcome.n_passes,
        outcome.model.input_eps,
        outcome.n_filled,
        outcome.history,
        paths=data.paths,
    )


def _start(data: Data, options: Options, sample_weight: Any) -> tuple[Batch, Recipe, Demand]:
    solvers = candidates(options)
    batch = Batch.of(data, arrange(data, options.sample_dims), options, sample_weight)
    n_samples, n_features = batch.matrix.shape
    check_size(
        options.n_components, n_samples + (n_samples == 1 and sample_weight is not None), n_features
    )
    weights = feature_weights(options.weights, batch.arranged.features, data.labels)
    return batch, Recipe(options.center, options.scale, weights), batch.demand(options, solvers)
