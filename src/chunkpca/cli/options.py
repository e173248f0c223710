"""Every flag, once. A flag that is left out is None, and the library's default then holds."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import click
from click import option

Command = TypeVar("Command", bound=Callable[..., Any])
_STORAGE = "chunkpca.storage_options"


def _together(*flags: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


def _parsed(parse: Callable[[Any], Any], expected: str) -> Callable[..., Any]:
    """A callback for click. Its message leaves out the value, which may be a secret."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        try:
            return None if value in (None, ()) else parse(value)
        except ValueError:
            raise click.BadParameter(f"give {expected}.") from None

    return callback


def _count_or_share(text: str) -> int | float | None:
    if text.lower() == "all":
        return None
    number = int(text) if text.isdecimal() else float(text)
    if not (number > 0 and (isinstance(number, int) or number <= 1)):
        raise ValueError
    return number


def _split(values: tuple[str, ...]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",") if word.strip()]


def _names(values: tuple[str, ...]) -> list[str]:
    """A name may itself hold a comma, so the values are read as rows of a CSV file."""
    import csv

    return [name for row in csv.reader(values, skipinitialspace=True) for name in row if name]


def _dims(values: tuple[str, ...]) -> list[str | int]:
    return [int(word) if re.fullmatch(r"-?\d+", word) else word for word in _split(values)]


def _part(text: str) -> tuple[int, int]:
    number, count = map(int, text.split("/"))
    if not 0 <= number < count:
        raise ValueError
    return number, count


def _size(text: str) -> str:
    """Batch schedulers read a bare number as megabytes, and people as gigabytes."""
    if re.fullmatch(r"\d{1,6}(\.\d*)?", text):
        raise ValueError
    return text


def _model(path: str) -> str:
    from chunkpca.writers.tables import is_table

    if is_table(path):
        raise ValueError
    return path


def _storage(pairs: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, value = pair.split("=", 1)
        options[key] = value
        if not _is_secret(key):  # A key of digits is text all the same.
            with suppress(ValueError):
                options[key] = json.loads(value)
    click.get_current_context().meta[_STORAGE] = options
    return options


def _is_secret(key: str) -> bool:
    return re.search(r"(key|key_id|secret|password|token|credential)$", key.lower()) is not None


def secrets_in(ctx: click.Context) -> Iterator[str]:
    """The values of ``--storage-option`` that must never be shown."""
    stack = [ctx.meta.get(_STORAGE, {})]
    while stack:
        for key, value in stack.pop().items():
            if isinstance(value, dict):
                stack.append(value)
            elif isinstance(value, str) and value and (_is_secret(key) or "auth" in key.lower()):
                yield value


inputs = click.argument("inputs", metavar="IN...", nargs=-1, required=True)
model = click.argument(
    "model",
    callback=_parsed(
        _model,
        "the Zarr output of fit or reduce, before any data. A table of scores holds no model; "
        "reduce keeps one beside it with --model PATH",
    ),
)


def output(what: str, required: bool = True) -> Callable[[Command], Command]:
    return _together(
        option("-o", "--output", metavar="PATH", required=required, help=what),
        option("--overwrite", is_flag=True, help="Replace an output that chunkpca wrote."),
    )


scores_output = output("A Zarr store, or a .parquet, .csv or .tsv file for the scores alone.")
model_output = output("The Zarr store to write the model to.")

analysis = _together(
    option(
        "-k",
        "--n-components",
        metavar="K",
        callback=_parsed(_count_or_share, "a count such as 20, a share such as 0.99, or all"),
        help="A count such as 20, a share of variance such as 0.99, or all.  [default: all]",
    ),
    option("--center/--no-center", default=None, help="Remove each mean.  [default: center]"),
    option("--scale", is_flag=True, help="Divide each feature by its standard deviation."),
    option("--whiten", is_flag=True, help="Give the scores unit variance."),
    option(
        "--sample-dims",
        metavar="DIMS",
        multiple=True,
        callback=_parsed(_dims, "names or axis numbers"),
        help="Names or axis numbers that hold the samples, such as y,x or 0,1.  "
        "[default: time, else the first]",
    ),
    option(
        "--weights",
        metavar="WEIGHTS",
        help="Multiply each feature by: coslat, a coordinate's NAME, sqrt:NAME, or a .npy file.",
    ),
    option("--anomalies", metavar="GROUPS", help="Remove each group's mean, as in time.month."),
    option(
        "--missing",
        type=click.Choice(["drop", "mean", "iterate"]),
        help="Empty samples and features are dropped. Other gaps are refused (drop), or filled "
        "with the feature's mean or from the low-rank model.  [default: drop]",
    ),
    option(
        "--solver",
        type=click.Choice(["auto", "covariance", "tsqr", "gram", "krylov", "sketch", "gradient"]),
        metavar="NAME",
        help="Exact: auto, covariance, tsqr, gram, krylov. Approximate: sketch, gradient.  "
        "[default: auto]",
    ),
    option("--tol", type=float, help="Relative error allowed in each variance.  [default: 1e-6]"),
    option("--random-state", type=int, help="Seeds krylov and gradient.  [default: 0]"),
    option("--batch-size", type=int, help="Samples in each step of gradient.  [default: all]"),
    option(
        "--max-iter",
        type=int,
        help="Most epochs of gradient, or rounds of --missing iterate.  [default: 200]",
    ),
)
sample_weight = option(
    "--sample-weight",
    metavar="WEIGHTS",
    help="A coordinate, a column or a .npy file. A weight of 2 counts a sample twice.",
)
part = option(
    "--part",
    metavar="I/N",
    callback=_parsed(_part, "I/N with I from 0 to N-1, such as 0/8"),
    help="Take only the I-th of N shares of the samples, counted from 0, for `merge`.",
)
modes = option(
    "--modes",
    metavar="MODES",
    multiple=True,
    callback=_parsed(lambda values: list(map(int, _split(values))), "numbers such as 1,2"),
    help="The modes to rebuild from, counted from 1, such as 1,2.  [default: all]",
)
outliers = option(
    "--outliers",
    is_flag=True,
    help="Also write each sample's reconstruction_error and hotelling_t2.",
)
as_json = option("--json", "as_json", is_flag=True, help="Print JSON.")

storage = option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parsed(_storage, "KEY=VALUE, such as anon=true"),
    help="For URLs, passed to fsspec. VALUE may be JSON. Repeatable.",
)
_name_list: dict[str, Any] = {
    "metavar": "NAMES",
    "multiple": True,
    "callback": _parsed(_names, "names"),
}
reading = _together(
    option("--variable", **_name_list, help="The arrays to take from a group. Repeatable."),
    option("--columns", **_name_list, help="A table's features, such as a,b,c. Repeatable."),
    option("--exclude", **_name_list, help="Columns that are not features. Repeatable."),
    option(
        "--absent-chunks",
        type=click.Choice(["error", "fill"]),
        help="Whether samples that were never written read as the fill value.  [default: error]",
    ),
    storage,
)

quiet = option("-q", "--quiet", is_flag=True, help="Print no progress and no summary.")
memory = option(
    "--memory",
    metavar="SIZE",
    callback=_parsed(_size, "a size with its unit, such as 512MB or 4GB"),
    help="The most to add to each process, such as 512MB.  "
    "[default: half of what the machine or batch job allows]",
)
resources = _together(
    memory,
    option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Start N local worker processes.  [default: threads of this process]",
    ),
    option(
        "--scheduler",
        metavar="ADDRESS|FILE",
        help="Run on this Dask cluster. TLS settings come from Dask's configuration.",
    ),
)
running = _together(
    resources,
    option("--checkpoint", metavar="FOLDER", help="The same command resumes from this folder."),
    quiet,
)
