"""`chunkpca update` in several processes."""

import killing
import numpy as np
from truth import assert_right, decaying

import chunkpca


def test_updates_at_once_lose_nothing_and_count_nothing_twice(tmp_path):
    x, model = decaying(400, 6), tmp_path / "model.zarr"
    chunkpca.PCA(3, scale=True).fit(x[:100]).save(model)
    for i in 1, 2, 3:
        np.save(tmp_path / f"{i}.npy", x[100 * i : 100 * i + 100])
    lines = [["update", str(model), str(tmp_path / f"{i}.npy"), "-q"] for i in (1, 2, 3, 1)]
    processes = [killing.CONTEXT.Process(target=killing.command, args=[line]) for line in lines]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert sorted(process.exitcode for process in processes) == [0, 0, 0, 2]
    assert_right(chunkpca.load(model), x, scale=True)
