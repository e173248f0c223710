"""Kill `reduce` and `update` at random moments, fill their disk, and look at what is left.

    python drills/faults.py [--kills 100] [--small-disk FOLDER]

Every time, the output must be the old result or the new one, whole, and the same command must
then finish the job. The drill fills the file system of FOLDER, which must be a tiny one of its
own. Without that, a limit on the size of files stands in for a full disk.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

import chunkpca
from chunkpca.cli import main as command
from chunkpca.engine import interrupts

JOBS = "reduce", "reduce --overwrite", "reduce --checkpoint", "update", "update --checkpoint"
K, OLD_ROWS, ROWS, WIDTH = 4, 2000, 60_000, 48
# Forked from a server that has done the imports, so that kills land in the work.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "__main__",
        "chunkpca.functions",
        "chunkpca.writers.writer",
        "chunkpca.writers.encoding",
        "dask.array",
    ]
)


class Drill:
    def __init__(self, folder):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(OLD_ROWS + ROWS, WIDTH)) * 0.9 ** np.arange(WIDTH) + 100
        self.x, self.source, self.old = x[OLD_ROWS:], folder / "x.zarr", folder / "old.zarr"
        zarr.create_array(self.source, data=self.x, chunks=(4000, WIDTH))
        chunkpca.PCA(K).fit(x[:OLD_ROWS]).save(self.old)
        self.truths = {len(part): variances(part) for part in (x[:OLD_ROWS], self.x, x)}

    def prepare(self, job, place):
        """The command's words, in an empty `place` or beside the old result."""
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
        output, (name, *flags) = place / "out.zarr", job.split()
        if replaces(job):
            shutil.copytree(self.old, output)
        flags += [place / "checkpoint"] * ("--checkpoint" in flags)
        own = [output, self.source] if name == "update" else [self.source, "-k", K, "-o", output]
        return [str(word) for word in (name, *own, *flags, "--memory", "40MB", "-q")]

    def state(self, job, place):
        """Whether the output is absent, old or new. Anything else raises."""
        try:
            pca = chunkpca.load(place / "out.zarr")
        except FileNotFoundError:
            assert not replaces(job), "the old result is lost"
            assert not (place / "out.zarr").exists(), "half a result is there"
            return "absent"
        np.testing.assert_allclose(pca.explained_variance_, self.truths[pca.n_samples_], rtol=1e-6)
        if pca.n_samples_ == OLD_ROWS:
            return "old"
        if job.startswith("reduce"):
            scores = xr.open_zarr(place / "out.zarr").scores
            np.testing.assert_allclose(scores, pca.transform(self.x), atol=1e-9)
        return "new"

    def finish(self, job, place, words):
        """Run the command again. It may refuse only work that is already done."""
        state = self.state(job, place)
        refused = state == "new" and "--overwrite" not in job
        assert run(words) == (2 if refused else 0), "the same command did not then work"
        assert self.state(job, place) == "new"
        return state


def replaces(job):
    return job.startswith("update") or "--overwrite" in job


def variances(x):
    return np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:K] ** 2 / (len(x) - 1)


def run(words, kill=None, largest_file=None):
    """The exit code. `kill` is a delay and a signal."""
    process = CONTEXT.Process(target=child, args=(words, largest_file))
    process.start()
    if kill:
        process.join(kill[0])
        if process.exitcode is None:
            os.kill(process.pid, kill[1])
    process.join()
    return process.exitcode


def child(words, largest_file):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    interrupts.STRETCH_SECONDS = 0.02  # A short job then saves as many times as a long one.
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    command(words)


def kills(drill, place, count, seed):
    rng, seconds = np.random.default_rng(seed), {}
    for job in (JOBS[0], *JOBS):  # The first run also starts the server.
        words, began = drill.prepare(job, place), time.monotonic()
        assert run(words) == 0
        seconds[job] = time.monotonic() - began
    jobs = itertools.cycle(JOBS)
    while count:
        job, number = next(jobs), signal.SIGTERM if rng.random() < 0.2 else signal.SIGKILL
        words, delay = drill.prepare(job, place), rng.uniform(0, seconds[job])
        code = run(words, (delay, number))
        if code == 0:  # It finished first, so that was no kill.
            seconds[job] *= 0.9
            continue
        assert code in (-number, 128 + number), f"{job} ended with {code}"
        count -= 1
        yield number.name, job, drill.finish(job, place, words)


def full_disks(drill, place, real):
    for job in JOBS:
        # More room each time, so that the failure moves through the whole write.
        for room in (0, *(1024 * 3**i for i in range(12))):
            words, ballast = drill.prepare(job, place), place / "ballast"
            if real:
                ballast.write_bytes(bytes(max(shutil.disk_usage(place).free - room, 0)))
            code = run(words, largest_file=None if real else room)
            ballast.unlink(missing_ok=True)
            if code == 0:
                assert drill.state(job, place) == "new"
                break
            yield "full disk" if real else "file limit", job, drill.finish(job, place, words)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    if given.small_disk and shutil.disk_usage(given.small_disk).total > 64 << 20:
        sys.exit("The drill fills the small disk, so give it one of its own, of 64 MiB at most.")
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir=given.small_disk) as small,
    ):
        drill = Drill(Path(folder))
        counts = Counter(kills(drill, Path(folder, "place"), given.kills, given.seed))
        counts.update(full_disks(drill, Path(small, "place"), given.small_disk is not None))
    for (fault, job, state), count in sorted(counts.items()):
        print(f"{fault:10}  {job:20}  {state:6}  {count:3}")
    print(f"{counts.total()} faults left no wrong, half or lost result.")


if __name__ == "__main__":
    main()
