"""The scatter matrix times a few vectors, summed over prepared blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from chunkpca.core.block import Array, double
from chunkpca.core.kernels.products import Prepared, image, image_in_double, scores_of, tiles_of

_DOMINANT = 100
"""A row dominates a product if its squared scores are this many times the median row's."""


def most_set_aside(n_vectors: int) -> int:
    """Rows that a summary holds at most: few enough to add little to its size."""
    return max(n_vectors // 8, 4)


@dataclass(frozen=True)
class Images:
    """In single precision an outlier would swamp the terms that are added after it. So the rows
    that dominate the product are set aside, and multiplied in double precision at the end."""

    total: Array
    """The product for all the other rows, in the blocks' precision."""
    rows: Array
    sizes: Array
    """The summed squares of the scores of each of `rows`."""
    exact: Array
    """The product for the probes, if there are any, in double precision throughout."""

    @classmethod
    def of_lines(cls, lines: Prepared, vectors: Array, probes: Array) -> Images:
        scores = scores_of(lines, vectors)
        places, sizes = _dominant_rows(scores)
        scores[places] = 0
        rows = next(tiles_of(lines[places], len(places))) if len(places) else vectors[:0].copy()
        exact = image_in_double(probes, lines) if len(probes) else probes
        return cls(scores.conj().T @ lines, rows, sizes, exact)

    def merge(self, other: Images, vectors: Array) -> Images:
        rows, sizes = np.vstack([self.rows, other.rows]), np.hstack([self.sizes, other.sizes])
        kept, rest = np.split(np.argsort(-sizes, kind="stable"), [most_set_aside(len(vectors))])
        if len(rest):
            total = image(vectors, rows[rest])
            total += self.total
            total += other.total
        else:
            total = self.total + other.total
        return Images(total, rows[kept], sizes[kept], self.exact + other.exact)

    def whole(self, vectors: Array) -> Array:
        """The product for all the rows, given the `vectors` in double precision."""
        if not len(self.rows):
            return self.total.astype(vectors.dtype, copy=False)
        images = image(vectors, self.rows.astype(vectors.dtype))
        images += self.total
        return images


def _dominant_rows(scores: Array) -> tuple[Array, Array]:
    """The places and sizes of the rows that dwarf the others. In double precision none does."""
    if scores.dtype == double(scores.dtype):
        return np.zeros(0, np.intp), np.zeros(0)
    sizes = np.einsum("ij,ij->i", scores, scores.conj()).real
    # A few hundred rows give a good enough median.
    places = np.flatnonzero(sizes > _DOMINANT * np.median(sizes[:: len(sizes) // 256 + 1]))
    places = places[np.argsort(-sizes[places])[: most_set_aside(scores.shape[1])]]
    return places, sizes[places]
