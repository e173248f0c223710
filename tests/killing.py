"""Jobs that get a real signal partway. They are forked from a server, so they start at once."""

import multiprocessing
import os
import time
from typing import NamedTuple

import dask
import dask.array as da

import chunkpca
from chunkpca.cli import main
from chunkpca.engine import interrupts, progress
from chunkpca.planning import read_cost
from chunkpca.readers.zarr.reader import ZarrReader

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "chunkpca.functions",
        "chunkpca.writers.writer",
        "chunkpca.writers.encoding",
        "dask.array",
        "xarray",
    ]
)


class Run(NamedTuple):
    code: int
    pieces: int
    """Of all the passes, done by this run."""
    rows: int
    """Read from storage."""


def run(job, *arguments, signal=0, after=0, often=True):
    """Call `job` in a process that sends itself `signal` `after` so many pieces."""
    counts = CONTEXT.Array("q", 2, lock=False)
    how = dict(os.environ), signal, after, often, counts
    process = CONTEXT.Process(target=_run, args=(job, arguments, *how))
    process.start()
    process.join(120)
    process.kill()
    return Run(process.exitcode, *counts)


def _run(job, arguments, environment, signal, after, often, counts):
    os.environ.update(environment)  # The server's own dates from the first test.
    read_cost.PANEL_BYTES = 1
    if often:
        interrupts.STRETCH_SECONDS = interrupts.WORK_PER_SAVE = 0
    read, stages = ZarrReader.read, {}

    def counting(self, box, out=None):
        counts[1] += box[0].stop - box[0].start
        return read(self, box, out)

    def watch(stage, done, total):
        # Panels that stay in memory between passes must be read again by every run.
        counts[0] += done == stages.get(stage, -2) + 1 and stage not in ("Reading", "Preparing")
        stages[stage] = done
        if signal and counts[0] == after:
            counts[0] += 1
            os.kill(os.getpid(), signal)

    ZarrReader.read = counting
    with progress.watching(watch), dask.config.set(num_workers=1):
        job(*arguments)


def fit(source, output, options):
    chunkpca.PCA(**options).fit(source).save(output)


def fit_part(source, output, options):
    chunkpca.PCA(**options).partial_fit(source, part=(0, 1)).save(output)


def score(model, source, output, storage_options=None):
    scores = chunkpca.load(model).transform(source)
    chunkpca.write(scores, output, resume=True, storage_options=storage_options)


def score_lazily(model, source, output):
    score(model, da.from_zarr(source), output)


def command(words):
    main(words)


def hang():
    interrupts.GRACE_SECONDS = 0.1
    with interrupts.deferring_sigterm():
        progress.report("stuck", 0, 2)
        progress.report("stuck", 1, 2)
        time.sleep(100)
