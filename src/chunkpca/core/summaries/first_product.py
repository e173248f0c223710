"""The centred scatter matrix times a few vectors, found before the mean is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from chunkpca.core.block import Array, Block, double
from chunkpca.core.kernels.products import image
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.summaries.moments import Moments


@dataclass(frozen=True)
class FirstProduct:
    moments: Moments
    images: Array

    @classmethod
    def of_block(cls, block: Block, vectors: Array) -> FirstProduct:
        """In the precision of `vectors`."""
        moments = Moments.of_block(block)
        if not moments.n_used:
            return cls(moments, np.zeros_like(vectors))
        prepare = Preparation.of(moments, Recipe(), block.values.dtype, vectors.dtype)
        images = image(vectors, prepare.whole(block))
        if prepare.unit != 1:
            images = images.astype(double(images.dtype)) * prepare.unit**2
        return cls(moments, images)

    def merge(self, other: FirstProduct, vectors: Array) -> FirstProduct:
        moments, gaps = self.moments.merge_with_gaps(other.moments)
        if not gaps.any() or 1e-6 < abs(gaps).max() < 1e12:  # Their squares fit either precision.
            gaps = gaps.astype(np.result_type(self.images, other.images))
        images = np.dot(vectors @ gaps.conj().T, gaps)
        images += self.images
        images += other.images
        return FirstProduct(moments, images)
