"""`PCA` as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from chunkpca import pca
from chunkpca.errors import require
from chunkpca.readers.arrays import plain
from chunkpca.readers.labelled import of_pandas
from chunkpca.readers.objects import paths_in

require("sklearn", "sklearn")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

_STREAMED = {"chunkpca", "dask", "h5py", "xarray", "zarr"}
"""Libraries whose objects scikit-learn's validation would read into memory."""
_CHECKS = {"accept_sparse": ("csr", "csc"), "ensure_all_finite": False}
"""chunkpca finds gaps and infinities while it reads, and says where they are."""


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, pca.PCA):  # type: ignore[misc]
    """`chunkpca.PCA`, with the same options, for pipelines and searches.

    Arrays and frames in memory follow scikit-learn's rules, and give NumPy results unless
    `set_output` says otherwise. Paths and Dask, Zarr, HDF5 and xarray objects are still streamed.

    Examples
    --------
    >>> frame = pd.DataFrame({"width": [0.0, 3, 6], "height": [0.0, 4, 8]})
    >>> PCA(1).set_output(transform="pandas").fit_transform(frame).round(2)
       pca0
    0  -5.0
    1   0.0
    2   5.0
    """

    @property
    def feature_names_in_(self) -> Any:
        """Only of a table whose columns are all named."""
        variables = self._known().features.variables
        if len(variables) == 1 == len(variables[0].sizes):
            names = np.asarray(self._known().features.columns(), object)
            if all(isinstance(name, str) for name in names):
                return names
        raise AttributeError("The features that this PCA was fitted on have no names.")

    @property
    def n_iter_(self) -> int:
        """The same as `n_passes_`."""
        return self.n_passes_

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        super().fit(_named(X), y, sample_weight)
        return self._unlabelled()

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        part: tuple[int, int] | None = None,
    ) -> Self:
        batch = self._matching(X) if self.__sklearn_is_fitted__() else _named(X)
        super().partial_fit(batch, y, sample_weight, part=part)
        return self._unlabelled()

    def transform(self, X: Any) -> Any:
        return super().transform(self._matching(X))

    def inverse_transform(self, X: Any, modes: Sequence[int] | int | None = None) -> Any:
        names = list(self.get_feature_names_out())
        if set(getattr(X, "columns", ())) == set(names):
            X = X[names]
        return super().inverse_transform(X if _streamed(X) else _checked(X), modes)

    def reconstruction_error(self, X: Any) -> Any:
        return super().reconstruction_error(self._matching(X))

    def hotelling_t2(self, X: Any) -> Any:
        return super().hotelling_t2(self._matching(X))

    def _matching(self, X: Any) -> Any:
        check_is_fitted(self)
        if _streamed(X):
            return X
        values = validate_data(self, _unmasked(X), reset=False, **_CHECKS)
        return _table(values, getattr(self, "feature_names_in_", None))

    def _unlabelled(self) -> Self:
        """Make the fitted attributes NumPy arrays. The labels stay, to match later inputs by."""
        state = self._known()
        if state.features.kind != "dataset":
            self._state = replace(state, features=replace(state.features, kind="array"))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "drop"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _streamed(X: Any) -> bool:
    return bool(paths_in(X)) or type(X).__module__.partition(".")[0] in _STREAMED


def _unmasked(X: Any) -> Any:
    """scikit-learn would drop the mask, and use what lies under it."""
    return np.where(X.mask, np.nan, X.data) if isinstance(X, np.ma.MaskedArray) else X


def _checked(X: Any) -> Any:
    return check_array(_unmasked(X), **_CHECKS)


def _named(X: Any) -> Any:
    """Checked values, with no labels but the names that scikit-learn finds for the columns."""
    if _streamed(X):
        return X
    notes = BaseEstimator()
    values = validate_data(notes, _unmasked(X), **_CHECKS)
    return _table(values, getattr(notes, "feature_names_in_", None))


def _table(values: Any, names: Any) -> Any:
    """Values whose columns are matched by name, but whose results have no labels."""
    if names is None:
        return values
    blank = pd.DataFrame(np.broadcast_to(0.0, values.shape), columns=names, copy=False)
    data = of_pandas(blank)
    return replace(data, arrays=dict.fromkeys(data.arrays, plain(values)), kind="array")
