"""Opening files, and reading them in every way that a `Reader` promises."""

import pickle

import numpy as np

from chunkpca.readers.formats import open_paths


def opened(*paths, memory=256 << 20, **options):
    return open_paths(paths, memory=memory, **options)


def values_of(data):
    """All the values, once boxes read by a pickled copy have been seen to agree with them."""
    (reader,) = data.arrays.values()
    assert tuple(map(sum, reader.chunks)) == reader.shape
    whole = _dense(reader.read(tuple(slice(0, n) for n in reader.shape)))
    assert (whole.shape, whole.dtype) == (reader.shape, reader.dtype)
    copy, rng = pickle.loads(pickle.dumps(reader)), np.random.default_rng(0)
    for attempt in range(4):
        box = tuple(slice(*sorted(rng.choice(n + 1, 2, False).tolist())) for n in reader.shape)
        if attempt == 0:
            box = (box[0], *(slice(0, n) for n in reader.shape[1:]))
        out = np.empty(whole[box].shape, reader.dtype) if attempt < 3 else None
        np.testing.assert_array_equal(_dense(copy.read(box, out)), whole[box])
    return whole


def cut_short(path, lost):
    path.write_bytes(path.read_bytes()[:-lost])


def _dense(block):
    return block.toarray() if hasattr(block, "toarray") else block
