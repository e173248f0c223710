"""`PCA`: it holds the options and delegates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np

from chunkpca import display, fit, incremental
from chunkpca.core import rotation
from chunkpca.core.model import Model, PatternKind
from chunkpca.data import Data
from chunkpca.engine.budget import budget
from chunkpca.errors import ChunkPCAError, NotFittedError, OptionError
from chunkpca.labels.dims import clear_of
from chunkpca.options import Missing, Options, Solver, memory_in_bytes
from chunkpca.planning.plan import Plan
from chunkpca.readers.objects import Scores, opened, paths_in
from chunkpca.readers.places import Pathlike
from chunkpca.state import State, fitted, no_units, own_units, per_feature
from chunkpca.summarised import solved
from chunkpca.transform import Projected, hotelling, project, reconstruct, restored, resume_token

if TYPE_CHECKING:
    import xarray as xr


def _fitted(name: str, doc: str) -> Any:
    return property(lambda self: fitted(self._solved(), name), doc=doc)


def _above(value: Any, bound: float) -> bool:
    number = np.asarray(value)
    return number.dtype.kind in "iuf" and not number.ndim and bool(bound < number < np.inf)


class PCA:
    """Principal component analysis of data of any size, to a checked accuracy.

    Every method takes a NumPy, Dask, Zarr or SciPy sparse array, an xarray or pandas object, a
    path or URL, or the result of `chunkpca.open`. Results keep the input's labels, and are lazy
    unless the input is in memory.

    Parameters
    ----------
    n_components : int, float or None
        A count; a share in (0, 1], for the fewest components that hold that much of the
        variance; or None for all.
    center, scale, whiten : bool
        Remove each feature's mean; divide by its standard deviation; give scores unit variance.
    sample_dims : str, int or a sequence of them, optional
        The dimensions or axes that hold the samples. By default time, else the first.
    weights : array, DataArray or str, optional
        One for each feature, multiplying the data. ``"coslat"`` is the root of the cosine of
        latitude; ``"name"`` and ``"sqrt:name"`` take a coordinate or its root.
    anomalies : str, optional
        A grouping such as ``"time.month"``. Each group's mean is removed, and kept in the model.
    missing : {"drop", "mean", "iterate"}
        Always-missing features and wholly missing samples are dropped. Other gaps are refused,
        filled with the feature's mean, or filled from the low-rank model.
    solver : {"auto", "covariance", "tsqr", "gram", "krylov", "sketch", "gradient"}
        The last two are approximate. The others give way to another solver if they fall short.
    tol : float
        The relative error allowed in each variance.
    random_state : int
        Seeds ``krylov`` and ``gradient``.
    memory : int or str, optional
        The most that may be added to a process, such as ``"512MB"``. By default half of what the
        machine or batch job allows.
    checkpoint : path, optional
        A folder from which the same call resumes after it is killed.
    batch_size : int, optional
        Samples in each step of ``gradient``. By default all of them.
    max_iter : int
        The most epochs of ``gradient``, and rounds of ``missing="iterate"``.

    Examples
    --------
    >>> points = [[1, 2], [3, 3], [3, 5], [5, 4], [5, 6], [6, 5], [8, 7], [9, 8]]
    >>> pca = PCA(0.9).fit(points)
    >>> pca.n_components_, pca.mean_
    (1, array([5., 5.]))
    >>> pca.transform([[9, 8]]).round(2)
    array([[5.]])
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        center: bool = True,
        scale: bool = False,
        whiten: bool = False,
        sample_dims: str | int | Sequence[str | int] | None = None,
        weights: Any = None,
        anomalies: str | None = None,
        missing: Missing = "drop",
        solver: Solver = "auto",
        tol: float = 1e-6,
        random_state: int | None = 0,
        memory: int | str | None = None,
        checkpoint: Pathlike | None = None,
        batch_size: int | None = None,
        max_iter: int = 200,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.sample_dims = sample_dims
        self.weights = weights
        self.anomalies = anomalies
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.random_state = random_state
        self.memory = memory
        self.checkpoint = checkpoint
        self.batch_size = batch_size
        self.max_iter = max_iter

    _state: State | None = None

    components_ = _fitted("components", "Unit rows, on the features' grid; NaN where dropped.")
    explained_variance_ = _fitted("explained_variance", "The variance of each mode's scores.")
    explained_variance_ratio_ = _fitted("explained_variance_ratio", "Each mode's share of it all.")
    singular_values_ = _fitted("singular_values", "Of the prepared data.")
    error_bound_ = _fitted("error_bound", "The relative error of each variance.")
    mean_ = _fitted("mean", "What is subtracted: with `anomalies`, one mean for each group.")
    scale_ = _fitted("scale", "What each feature is divided by.")

    @property
    def total_variance_(self) -> float:
        """Of all the prepared features."""
        return self._model().total_variance

    @property
    def n_components_(self) -> int:
        return len(self._model().variances)

    @property
    def n_samples_(self) -> int:
        """The rows that were used."""
        state = self._known()
        return state.summary.moments.n_used if state.summary else self._model().n_samples

    @property
    def n_features_in_(self) -> int:
        """Dropped features count too."""
        return self._known().features.size

    @property
    def solver_(self) -> str:
        """The solver whose answer this is."""
        return self._known().solver

    @property
    def n_passes_(self) -> int:
        """Sweeps over the data, from storage or from memory."""
        return self._known().n_passes

    @property
    def loss_history_(self) -> Any:
        """The variance left unexplained before the first epoch of ``gradient``, and after each."""
        if (history := self._known().history) is None:
            raise NotFittedError('Only solver="gradient" has a loss history.')
        return history

    def __repr__(self) -> str:
        return display.model_sheet(self._state, options=vars(self)).text()

    def _repr_html_(self) -> str:
        return display.model_sheet(self._state, options=vars(self)).html()

    def plan(self, X: Any) -> Plan:
        """Forecast the solver, passes and peak memory of ``fit(X)``, without reading the data."""
        return fit.plan(self._open(X), self._options())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of `X`. A sample weight of 2 counts a row twice; `y` is ignored."""
        options = self._options()
        self._state = fit.fit(self._open(X), options, sample_weight)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        part: tuple[int, int] | None = None,
    ) -> Self:
        """Add a batch. The result equals one fit on all the batches; a failure changes nothing.

        With ``part=(i, n)``, take only the i-th of n runs of samples, counted from 0. Such models
        are for `chunkpca.merge`, which checks that it has each part once.
        """
        options = self._options()
        self._state = incremental.extend(self._state, self._open(X), options, sample_weight, part)
        return self

    def transform(self, X: Any) -> Any:
        """The scores of `X`, whose features are matched to the model's by label."""
        projected = self._project(X)
        return self._typed(X, projected, projected.scores, "scores")

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """The same as ``fit(X).transform(X)``."""
        data = self._open(X)
        self._state = fit.fit(data, self._options(), sample_weight)
        projected = self._project(data)
        return self._typed(X, projected, projected.scores, "scores")

    def inverse_transform(self, scores: Any, modes: Sequence[int] | int | None = None) -> Any:
        """Rebuild data in their own units from scores, or from a result store that holds them.

        `modes`, counted from 1, chooses among them. So does selecting from labelled scores.
        """
        state = self._solved()
        data = opened(Scores(scores), budget(self._memory()), None)
        samples, arrays = reconstruct(state, data, self._memory(), modes)
        samples = replace(samples, kind="array") if paths_in(scores) else samples
        return restored(state, samples, arrays, labelled=False)

    def reconstruction_error(self, X: Any) -> Any:
        """Each prepared sample's squared distance from its reconstruction: the Q statistic."""
        projected = self._project(X, residuals=True)
        return self._typed(X, projected, projected.errors, "reconstruction_error")

    def hotelling_t2(self, X: Any) -> Any:
        """Each sample's squared Mahalanobis distance from the mean, within the model's modes."""
        projected = self._project(X)
        return self._typed(
            X, projected, hotelling(self._solved(), projected.scores), "hotelling_t2"
        )

    def north_errors(self, effective_samples: float | None = None) -> Any:
        """The sampling error of each variance, λ√(2/n), after North et al. (1982).

        Give `effective_samples` where neighbouring samples are not independent.
        """
        if not (effective_samples is None or _above(effective_samples, 0)):
            raise OptionError(f"effective_samples must be positive, not {effective_samples!r}.")
        count = None if effective_samples is None else float(effective_samples)
        state, errors = self._solved(), self._model().north_errors(count)
        return state.features.wrap_modes(errors, "north_errors", state.units(2))

    def patterns(self, kind: PatternKind = "correlation") -> Any:
        """How each feature, without scale or weights, goes with each mode's scores.

        ``"covariance"`` is with the scores scaled to unit variance, so it is in the data's units.
        ``"regression"`` is the change in the data for one unit of the scores as `transform` gives
        them.
        """
        if kind not in get_args(PatternKind):
            raise OptionError(f"{kind!r} is not one of {', '.join(get_args(PatternKind))}.")
        state, units = self._solved(), no_units if kind == "correlation" else own_units
        return per_feature(state, self._model().patterns(kind), kind, state.modes(), units)

    def rotate(
        self,
        n: int | None = None,
        method: rotation.Method = "varimax",
        *,
        power: float = 4,
        normalize: bool = True,
    ) -> Self:
        """A new model of the first `n` modes, rotated to a simpler structure.

        ``"promax"`` goes on from varimax to oblique axes, towards the loadings to the `power`.
        `normalize` is Kaiser's: every feature counts the same while the rotation is chosen.
        """
        state, model = self._solved(), self._model()
        count = len(model.variances) if n is None else n
        if not (isinstance(count, int | np.integer) and 1 <= count <= len(model.variances)):
            raise OptionError(f"n={n!r} is not a count of modes from 1 to {len(model.variances)}.")
        if method not in get_args(rotation.Method) or not (_above(power, 1) or power == 1):
            raise OptionError('method must be "varimax" or "promax", and power at least 1.')
        model = rotation.rotated(model, int(count), method, power, normalize)
        options = replace(state.options, n_components=int(count), memory=self._memory())
        return self._of(replace(state, options=options, model=model, summary=None, rotation=method))

    def save(
        self,
        path: Pathlike,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        scores_of: Any = None,
        outliers: bool = False,
    ) -> None:
        """Write the model as a Zarr store, whole or not at all.

        With `scores_of`, the scores of those data are streamed into the same store, and with
        `outliers` their `reconstruction_error` and `hotelling_t2` too.
        """
        from chunkpca.writers.schema import to_groups
        from chunkpca.writers.writer import write_groups

        state = self._known()
        if scores_of is not None or not state.seen.missing_parts():
            try:
                state = self._solved()
            except ChunkPCAError:
                # Too few samples so far are no reason to lose them.
                if scores_of is not None or state.summary is None:
                    raise
        data = None if scores_of is None else self._open(scores_of)
        per_sample = None if data is None else self._per_sample(data, outliers)
        write_groups(
            to_groups(state, per_sample),
            path,
            overwrite=overwrite,
            inputs=[*state.paths, *(data.paths if data else ())],
            storage_options=storage_options,
            resume=resume_token(per_sample) if self.checkpoint else None,
        )

    def _per_sample(self, data: Data, outliers: bool) -> xr.Dataset:
        """Scores, and perhaps outlier measures, from one read."""
        import xarray as xr

        projected, state = self._project(data, outliers), self._solved()
        arrays = {"scores": projected.scores}
        if outliers:
            arrays["reconstruction_error"] = projected.errors
            arrays["hotelling_t2"] = hotelling(state, projected.scores)
        dataset = xr.Dataset()
        for name, values in arrays.items():
            array = projected.samples.labelled(values, name, self._attrs(name))
            dataset[name] = clear_of(array, arrays)
        return dataset

    def _attrs(self, name: str) -> dict[str, Any]:
        state = self._known()
        if name == "reconstruction_error":
            return state.units(2)
        return {"units": "1"} if name == "hotelling_t2" or state.options.whiten else state.units()

    def _typed(self, source: Any, projected: Projected, values: Any, name: str) -> Any:
        return (
            values if paths_in(source) else projected.samples.wrap(values, name, self._attrs(name))
        )

    def _project(self, source: Any, residuals: bool = False) -> Projected:
        state = self._solved()
        return project(state, self._open(source), self._memory(), residuals)

    def _open(self, source: Any) -> Data:
        return opened(source, budget(self._memory()), self._options().sample_dims)

    def _options(self) -> Options:
        return Options.checked(**{f.name: getattr(self, f.name) for f in fields(Options)})

    def _memory(self) -> int | None:
        return memory_in_bytes(self.memory)

    def _known(self) -> State:
        if self._state is None:
            raise NotFittedError("This PCA has seen no data. Call fit or partial_fit first.")
        return self._state

    def _solved(self) -> State:
        self._state = solved(self._known(), self._memory())
        return self._state

    def _model(self) -> Model:
        model = self._solved().model
        assert model is not None
        return model

    @classmethod
    def _of(cls, state: State) -> Self:
        pca = cls(**{f.name: getattr(state.options, f.name) for f in fields(Options)})
        pca._state = state
        return pca
