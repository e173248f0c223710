"""The commands that take data to scores, and scores back to data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import chunkpca
from chunkpca.cli import options, summary
from chunkpca.cli.invocation import Invocation
from chunkpca.errors import InputError, OptionError

if TYPE_CHECKING:
    from chunkpca.data import Data
    from chunkpca.pca import PCA
    from chunkpca.readers.objects import Files


@click.command(short_help="Write the scores of new data.")
@options.model
@options.inputs
@options.scores_output
@options.outliers
@options.reading
@options.running
def transform(model: str, inputs: tuple[str, ...], **flags: Any) -> None:
    """Project IN onto the components of MODEL. Features are matched by label.

    \b
    Examples:
      chunkpca transform model.zarr test.zarr -o scores.zarr
      chunkpca transform model.zarr new.parquet --outliers -o scores.parquet
    """
    from chunkpca.labels.arranging import align

    call, output = Invocation(flags, (model, *inputs)), flags["output"]
    call.check(output, tables=True)
    pca = call.load(model)
    with call.running():
        data = call.open(pca, inputs)
        write_scores(call, pca, data)
    state = pca._known()
    count = align(data, state.features)[0].samples.size
    call.finish([output], summary.of_use(state, count, pca.n_components_), data.notes)


def write_scores(call: Invocation, pca: PCA, data: Data) -> None:
    from chunkpca.writers.tables import is_table, write_table

    output, outliers = call.flags["output"], call.flags["outliers"]
    if is_table(output):
        scores = pca._per_sample(data, outliers)
        write_table(scores, output, overwrite=call.flags["overwrite"], inputs=data.paths)
    else:
        pca.save(output, scores_of=data, outliers=outliers, **call.writing)


@click.command(short_help="Rebuild data from scores.")
@options.model
@click.argument("scores")
@options.output("The Zarr store to write `restored` to.")
@options.modes
@options.storage
@options.running
def restore(model: str, scores: str, **flags: Any) -> None:
    """Rebuild data from SCORES, in their own units and on their own grid.

    SCORES is an output of `reduce` or `transform`. A Zarr result of theirs can be MODEL too.

    \b
    Example:
      chunkpca restore out.zarr out.zarr --modes 1,2 -o smooth.zarr
    """
    from chunkpca import transform
    from chunkpca.writers.rows import score_column
    from chunkpca.writers.tables import is_table

    call, output = Invocation(flags, (model, scores)), flags["output"]
    call.check(output)
    pca = call.load(model)
    state, modes = pca._known(), flags["modes"]
    columns = list(map(score_column, state.modes()["mode"])) if is_table(scores) else []
    files = call.files([scores], columns=columns)
    with call.running():
        data = _open_scores(files, pca)
        samples, arrays = transform.reconstruct(state, data, pca._memory(), modes)
        result = transform.restored(state, samples, arrays, labelled=True)
        chunkpca.write(_named(result), output, resume=bool(flags["checkpoint"]), **call.writing)
    count = len(set(modes)) if modes else pca.n_components_
    call.finish([output], summary.of_use(state, samples.size, count), ())


def _open_scores(files: Files, pca: PCA) -> Data:
    from chunkpca.engine.budget import budget
    from chunkpca.readers.objects import Scores, opened

    try:
        return opened(Scores(files), budget(pca._memory()), None)
    except OptionError:  # Its way out would be flags that this command does not have.
        raise InputError(
            f"{files.paths[0]} does not hold scores for this model's {pca.n_components_} modes. "
            "Give what reduce or transform wrote with the model."
        ) from None


def _named(result: Any) -> Any:
    """``restored``, or ``restored_NAME`` for each of several variables."""
    if hasattr(result, "data_vars"):
        return result.rename({name: f"restored_{name}" for name in result.data_vars})
    return result.rename("restored") if hasattr(result, "dims") else result
