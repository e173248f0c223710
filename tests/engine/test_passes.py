"""The engine by itself: every value is seen once, in order, however the matrix is cut."""

from operator import add

import dask.array as da
import numpy as np
import pytest
import zarr

from chunkpca.engine.checkpoint import Checkpoint
from chunkpca.engine.matrix import Field, Matrix
from chunkpca.engine.passes import Passes
from chunkpca.engine.scheduler import Workers
from chunkpca.engine.tiling import Tiling
from chunkpca.readers.zarr.reader import ZarrReader

VALUES = np.arange(4 * 23 * 5, dtype=float).reshape(4, 23, 5) + 1
FLAT = VALUES.transpose(1, 0, 2).reshape(23, 20)
FORMS = {
    "memory": lambda: VALUES,
    "dask": lambda: da.from_array(VALUES, (3, 7, 2)),
    "stored": lambda: ZarrReader(zarr.create_array({}, data=VALUES, chunks=(3, 7, 2))),
}


def passes(values, tiling, **options):
    matrix = Matrix((Field.of(values, [1], [0, 2]),))
    return Passes(matrix, tiling, Workers(threads=tiling.threads), **options)


def placed(block):
    """The block at its place in a matrix of zeros."""
    whole = np.zeros_like(FLAT)
    whole[np.ix_(np.arange(23)[block.rows], np.arange(20)[block.columns])] = block.values
    return whole


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("length", "slab"), [(1, None), (8, None), (100, None), (2, 5)])
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_panels_cover_the_matrix_once(form, by_columns, length, slab, threads):
    engine = passes(FORMS[form](), Tiling(by_columns, length, slab, threads=threads))
    np.testing.assert_array_equal(engine.fold("Sum", placed, add), FLAT)


@pytest.mark.parametrize("form", FORMS)
def test_summaries_merge_in_the_order_of_the_rows(form):
    engine = passes(FORMS[form](), Tiling(False, 2, threads=4))
    rows = engine.fold("Rows", lambda block: tuple(np.arange(23)[block.rows]), add)
    assert rows == tuple(range(23))


@pytest.mark.parametrize(("held", "reads"), [(0, 12), (14, 8), (23, 4)])
def test_held_panels_are_not_read_again(held, reads):
    boxes = []

    class Counted(ZarrReader):
        def read(self, box, out=None):
            boxes.append(box)
            return super().read(box, out)

    reader = Counted(zarr.create_array({}, data=VALUES, chunks=(4, 7, 5)))
    engine = passes(reader, Tiling(False, 7, held=held))
    for _ in range(3):
        np.testing.assert_array_equal(engine.fold("Sum", placed, add), FLAT)
    assert (engine.count, len(boxes)) == (3, reads)


def test_a_pilot_sees_the_first_panels_and_can_stop_the_pass():
    seen = []

    def step(block):
        seen.append(block.start)
        return 1

    def pilot(count):
        raise LookupError(count)

    with pytest.raises(LookupError, match="2"):
        passes(VALUES, Tiling(False, 1, threads=2)).fold("Count", step, add, pilot=pilot)
    assert sorted(seen) == [0, 1]


def test_a_checkpoint_answers_for_the_same_pass_alone(tmp_path):
    def fold(values, merge):
        engine = passes(values, Tiling(False, 8), journal=Checkpoint(tmp_path, {"data": "same"}))
        return engine.fold("Sum", placed, merge)

    fold(VALUES, add)
    np.testing.assert_array_equal(fold(2 * VALUES, add), FLAT)
    np.testing.assert_array_equal(fold(2 * VALUES, np.maximum), 2 * FLAT)
