"""The functions beside `PCA`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from chunkpca import incremental, transform
from chunkpca.errors import InputError, OptionError
from chunkpca.options import memory_in_bytes
from chunkpca.pca import PCA
from chunkpca.readers.objects import Files, paths_in
from chunkpca.readers.places import Pathlike


def open(
    paths: Pathlike | Sequence[Pathlike],
    *,
    variable: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    absent_chunks: Literal["error", "fill"] = "error",
    storage_options: Mapping[str, Any] | None = None,
) -> Files:
    """Name files, and what to take from them, for any method of `PCA`.

    Unlike a bare path, this gives results with the files' labels, as lazy xarray objects.

    Parameters
    ----------
    paths : path, URL, pattern, or a sequence of them
        Several files are joined along the sample dimension.
    variable : str or sequence of str
        The arrays to take from a group.
    columns, exclude : str or sequence of str
        A table's features, or the columns that are not features.
    absent_chunks : {"error", "fill"}
        Whether samples that were never written may be read as the store's fill value.
    storage_options : mapping, optional
        For fsspec.
    """
    if not paths_in(paths):
        raise InputError(f"chunkpca.open takes paths or URLs, not {type(paths).__name__}.")
    if absent_chunks not in ("error", "fill"):
        raise OptionError(f'absent_chunks must be "error" or "fill", not {absent_chunks!r}.')
    names = [(n,) if isinstance(n, str) else tuple(n or ()) for n in (variable, columns, exclude)]
    return Files(paths_in(paths), names[0], names[1], names[2], absent_chunks, storage_options)


def load(path: Pathlike, *, storage_options: Mapping[str, Any] | None = None) -> PCA:
    """The model in a result store. Any scores in it are not read."""
    from chunkpca.writers.loading import read_groups
    from chunkpca.writers.schema import GROUPS, PER_SAMPLE, from_groups

    return PCA._of(from_groups(read_groups(path, GROUPS, storage_options, PER_SAMPLE), str(path)))


def merge(
    models: Iterable[PCA | Pathlike],
    *,
    memory: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> PCA:
    """One model that equals a fit on all the data behind `models`, which are left as they are.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> both = merge([PCA().fit(x[:30]), PCA().fit(x[30:])])
    >>> np.allclose(both.explained_variance_, PCA().fit(x).explained_variance_)
    True
    """
    given = paths_in(models) or ([models] if isinstance(models, PCA) else models)
    loaded = (m if isinstance(m, PCA) else load(m, storage_options=storage_options) for m in given)
    return PCA._of(incremental.merge((pca._known() for pca in loaded), memory_in_bytes(memory)))


def svd(x: Any, k: int | float | None = None, **options: Any) -> tuple[Any, Any, Any]:
    """The leading singular triplets of `x`, which is not centred: U, S and Vᴴ.

    U is lazy if `x` is. Its columns for singular values of zero are zero. `options` are those of
    `PCA`.

    Examples
    --------
    >>> u, s, vt = svd(np.array([[3.0, 0], [0, 4], [0, 0]]))
    >>> s, vt
    (array([4., 3.]), array([[0., 1.],
           [1., 0.]]))
    """
    if fixed := sorted({"n_components", "center", "whiten"} & options.keys()):
        raise OptionError(f"svd takes no {fixed[0]}. Use PCA for that.")
    pca = PCA(k, center=False, whiten=False, **options)
    scores = pca.fit_transform(x)
    values = pca._model().singular_values
    inverse = np.divide(1, values, out=np.zeros_like(values), where=values > 0)
    dtype = scores.dtypes.iloc[0] if hasattr(scores, "iloc") else scores.dtype
    left = (scores * inverse).astype(dtype)
    if hasattr(left, "assign_attrs"):
        left = left.rename("u").assign_attrs(units="1")
    return left, pca.singular_values_, pca.components_


def write(
    result: Any,
    path: Pathlike,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> None:
    """Stream scores, or any other result, to a Zarr store: in parallel, whole or not at all.

    An unlabelled array is stored as ``scores``, or as ``restored`` if `PCA.inverse_transform` made
    it lazily. `overwrite` replaces only a result of chunkpca's. With `resume`, the same call after
    a kill skips what was written.

    A `path` that ends in ``.parquet``, ``.csv`` or ``.tsv`` gets a table instead, with a row for
    each sample and its labels. A table is not resumed.
    """
    from chunkpca.writers.results import as_dataset
    from chunkpca.writers.tables import is_table, write_table
    from chunkpca.writers.writer import write_groups

    dataset = as_dataset(result)
    if is_table(path):
        write_table(dataset, path, overwrite=overwrite)
        return
    token = transform.resume_token(dataset) if resume else None
    write_groups(
        {"": dataset}, path, overwrite=overwrite, storage_options=storage_options, resume=token
    )
