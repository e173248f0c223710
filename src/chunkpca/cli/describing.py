"""The commands that describe a job or a model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from chunkpca import __version__
from chunkpca.cli import options
from chunkpca.cli.exits import safe
from chunkpca.cli.invocation import Invocation


@click.command(short_help="Forecast the solver, passes and memory of a fit.")
@options.inputs
@options.analysis
@options.reading
@options.resources
@options.as_json
def plan(inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Say how IN would be fitted, and how much memory to ask a batch scheduler for.

    Only metadata are read, except that a CSV file has none and is parsed.

    \b
    Example:
      chunkpca plan big.zarr -k 50 --memory 4GB
    """
    from chunkpca.cli.sizing import request_for
    from chunkpca.display import plan_facts

    call = Invocation(flags, inputs)
    pca = call.new_model()
    with call.running():
        data = call.open(pca, inputs)
        forecast = pca.plan(data)
        request = request_for(forecast, data, pca._options(), flags["workers"] or 0)
    if as_json:
        click.echo(json.dumps(plan_facts(forecast) | request.facts(), indent=2))
    else:
        advice = request.advice(each_worker=bool(flags["scheduler"]))
        click.echo(safe("\n".join([repr(forecast), *data.notes, "", advice])))


@click.command(short_help="Describe a model and its modes.")
@options.model
@click.option(
    "--modes",
    type=click.IntRange(min=1),
    metavar="N",
    help="List the first N modes.  [default: 20, or all with --json]",
)
@click.option(
    "--loadings",
    type=click.IntRange(min=0),
    default=3,
    metavar="N",
    help="Name each mode's N strongest loadings.  [default: 3]",
)
@options.as_json
@options.storage
def info(model: str, modes: int | None, loadings: int, as_json: bool, **flags: Any) -> None:
    """List MODEL's options and counts, and each mode's variance and strongest loadings.

    \b
    Example:
      chunkpca info model.zarr --modes 5
    """
    from chunkpca.display import describe_model, model_facts

    state = Invocation(flags, [model]).load(model, summary=True)._known()
    if as_json:
        facts = model_facts(state, modes=modes, loadings=loadings)
        click.echo(json.dumps(facts, indent=2))
    else:
        click.echo(describe_model(state, modes=modes or 20, loadings=loadings))


@click.command(short_help="Draw a one-page summary of a result.")
@options.model
@options.output("The .png file to write.")
@click.option("--color", metavar="LABEL", help="Colour the scores by this label of the samples.")
@options.quiet
def plot(model: str, output: str, overwrite: bool, color: str | None, quiet: bool) -> None:
    """Draw MODEL's variances, components and scores, in a form that suits the data.

    \b
    Example:
      chunkpca plot out.zarr --color species -o iris.png
    """
    from chunkpca.writers.writer import check_file, staged_file

    if not output.lower().endswith(".png"):
        raise click.UsageError("The picture is a PNG file. Give -o a name that ends in .png.")
    check_file(output, overwrite=overwrite, inputs=[model], is_ours=_is_our_png)
    from chunkpca.plots import summary

    figure = summary(model, color=color)
    with staged_file(output, overwrite=overwrite, is_ours=_is_our_png) as draft:
        figure.savefig(draft, format="png", metadata={"Software": f"chunkpca {__version__}"})
    if not quiet:
        click.echo(safe(f"Wrote {output}"))


def _is_our_png(path: Path) -> bool:
    with path.open("rb") as file:
        return b"tEXtSoftware\0chunkpca " in file.read(256)
