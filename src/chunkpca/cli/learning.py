"""The commands that make or grow a model."""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import Any

import click

import chunkpca
from chunkpca.cli import options, summary
from chunkpca.cli.applying import write_scores
from chunkpca.cli.invocation import Invocation
from chunkpca.errors import OptionError


@click.command(short_help="Fit a model, and write it with the scores.")
@options.inputs
@options.scores_output
@click.option(
    "--model",
    "model_output",
    metavar="PATH",
    help="When the scores go to a table, keep the model in this Zarr store.",
)
@options.analysis
@options.sample_weight
@options.outliers
@options.reading
@options.running
def reduce(inputs: tuple[str, ...], **flags: Any) -> None:
    """Find the principal components of IN, and write them with each sample's scores.

    IN is one or more files, folders, patterns or URLs of one format, joined along the samples.

    \b
    Examples:
      chunkpca reduce cells.zarr --variable X -k 0.99 -o out.zarr
      chunkpca reduce sst.nc -k 10 --weights coslat --anomalies time.month -o eofs.zarr
      chunkpca reduce wine.csv --scale -k 2 -o scores.csv --model model.zarr
    """
    from chunkpca.cli.sizing import check_scores_fit
    from chunkpca.writers.tables import is_table

    call, output, model = Invocation(flags, inputs), flags["output"], flags["model_output"]
    if model and not is_table(output):
        raise click.UsageError(f"{output} will hold the model too. Leave out --model.")
    call.check(output, tables=True)
    if model:
        Invocation(flags, (*inputs, output)).check(model)
    pca = call.new_model()
    with call.running():
        data = call.open(pca, inputs)
        check_scores_fit(data, pca._options())
        pca.fit(data, sample_weight=call.sample_weight(data))
        write_scores(call, pca, data)
        if model:
            pca.save(model, **call.writing)
    call.finish([output, model] if model else [output], summary.of_fit(pca._known()), data.notes)


@click.command(short_help="Fit a model, and write it without scores.")
@options.inputs
@options.model_output
@options.analysis
@options.sample_weight
@options.part
@options.reading
@options.running
def fit(inputs: tuple[str, ...], **flags: Any) -> None:
    """Find the principal components of IN, and write the model.

    \b
    Examples:
      chunkpca fit train.zarr -k 20 -o model.zarr
      chunkpca fit big.zarr -k 20 --part 3/8 -o part-3.zarr
    """
    call, output = Invocation(flags, inputs), flags["output"]
    call.check(output)
    pca = call.new_model()
    with call.running():
        data = call.open(pca, inputs)
        if flags["part"]:
            pca.partial_fit(data, sample_weight=call.sample_weight(data), part=flags["part"])
        else:
            pca.fit(data, sample_weight=call.sample_weight(data))
        pca.save(output, **call.writing)
    call.finish([output], summary.of_fit(pca._known()), data.notes)


@click.command(short_help="Add samples to a model.")
@options.model
@options.inputs
@options.output("Write the new model here.  [default: replace MODEL]", required=False)
@options.sample_weight
@options.reading
@options.running
def update(model: str, inputs: tuple[str, ...], **flags: Any) -> None:
    """Add the samples in IN to MODEL. The result equals one fit on all the data.

    MODEL keeps its options. It is replaced in one step, and a second update waits its turn.

    \b
    Example:
      chunkpca update model.zarr 2026-02.nc
    """
    from chunkpca.readers.places import resolved
    from chunkpca.writers.writer import locked

    output = flags["output"] or model
    if in_place := resolved(output) == resolved(model):
        call = Invocation(flags | {"output": output, "overwrite": True}, inputs)
        _check_replaceable(model)
    else:
        call = Invocation(flags, (model, *inputs))
    with locked(model) if in_place else nullcontext():
        pca = call.load(model, summary=True)
        if in_place:
            _check_no_scores(model)
        call.check(output)
        with call.running():
            data = call.open(pca, inputs)
            pca.partial_fit(data, sample_weight=call.sample_weight(data))
            pca.save(output, **call.writing)
    call.finish([output], summary.of_fit(pca._known()), data.notes)


def _check_replaceable(model: str) -> None:
    from chunkpca.readers.places import is_url, resolved

    if is_url(model):
        raise OptionError(f"{model} is at a URL, so it is never replaced. Give a new one with -o.")
    # Taking the lock would create the folders of a mistyped path.
    if not os.path.isdir(os.path.dirname(resolved(model))):
        raise FileNotFoundError(f"{model} does not exist.")


def _check_no_scores(model: str) -> None:
    from chunkpca.readers.places import resolved

    if os.path.exists(os.path.join(resolved(model), "scores")):
        raise OptionError(
            f"{model} holds scores, which an update would lose. Write the new model to another "
            "place with -o."
        )


@click.command(short_help="Join models, or the parts of one.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.model_output
@options.storage
@options.memory
@options.quiet
def merge(models: tuple[str, ...], **flags: Any) -> None:
    """Join models into one that equals a fit on all their data.

    Samples that come twice, a missing part, and models that differ in features or options are
    refused.

    \b
    Example:
      chunkpca merge part-*.zarr -o model.zarr
    """
    call, output = Invocation(flags, models), flags["output"]
    call.check(output)
    loaded = (call.load(model, summary=True) for model in models)
    pca = chunkpca.merge(loaded, memory=flags["memory"])
    pca.save(output, **call.writing)
    call.finish([output], summary.of_fit(pca._known()), ())
