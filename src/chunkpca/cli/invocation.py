"""One run of a command: its flags turned into the library's inputs, models and outputs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import chunkpca
from chunkpca.cli.cluster import cluster
from chunkpca.cli.exits import safe
from chunkpca.cli.progress import progress
from chunkpca.errors import InputError, OptionError, require

if TYPE_CHECKING:
    from chunkpca.data import Data
    from chunkpca.pca import PCA

_READING = ("variable", "columns", "exclude", "absent_chunks")


@dataclass
class Invocation:
    flags: Mapping[str, Any]
    sources: Sequence[str] = ()
    """Whatever the command reads, which no output may overlap."""
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        for path in *self.sources, *self._given("output", "model_output").values():
            if _is_url(path):
                _check_url(path, self.storage or {})

    @property
    def storage(self) -> dict[str, Any] | None:
        return self.flags.get("storage_options")

    @property
    def writing(self) -> dict[str, Any]:
        return {"overwrite": self.flags["overwrite"], "storage_options": self.storage}

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := self.flags.get(name)) is not None}

    @property
    def guarded(self) -> list[str]:
        arrays = [v for v in self._given("weights", "sample_weight").values() if _is_npy(v)]
        return [*self.sources, *arrays, *self._given("checkpoint").values()]

    def check(self, output: str, tables: bool = False) -> None:
        """Refuse an output before any work. With `tables`, it need not be Zarr."""
        from chunkpca.writers.tables import check_table, check_zarr_name, is_table
        from chunkpca.writers.writer import check_output

        if tables and is_table(output):
            check_table(output, overwrite=self.flags["overwrite"], inputs=self.guarded)
        else:
            check_zarr_name(output, tables)
            check_output(output, inputs=self.guarded, **self.writing)

    @contextmanager
    def running(self) -> Iterator[None]:
        flags = self.flags
        quiet = flags.get("quiet", True)
        try:
            with (
                cluster(flags.get("workers"), flags.get("scheduler"), quiet),
                nullcontext() if quiet else progress(),
            ):
                yield
        except (SystemExit, KeyboardInterrupt, OSError):
            if flags.get("workers") and flags.get("output") and not flags["checkpoint"]:
                _remove_drafts(flags["output"])
            raise

    def new_model(self) -> PCA:
        from chunkpca.options import Options

        given = self._given(*(option.name for option in fields(Options)))
        if _is_npy(given.get("weights", "")):
            given["weights"] = _load_npy(given["weights"])
        pca = chunkpca.PCA(**given)
        pca._options()
        return pca

    def load(self, path: str, summary: bool = False) -> PCA:
        """A stored model, with this run's budget and checkpoint.

        A summary can be far larger than its model, so it is read only where it is needed.
        """
        from chunkpca.writers.loading import read_groups
        from chunkpca.writers.schema import GROUPS, PER_SAMPLE, from_groups

        groups = [] if summary else read_groups(path, GROUPS[:2], self.storage, PER_SAMPLE)
        if groups and groups[0] is not None and "explained_variance" in groups[0]:
            pca = chunkpca.PCA._of(from_groups([*groups, None], path))
        else:
            pca = chunkpca.load(path, storage_options=self.storage)
            pca = pca if summary else pca._of(replace(pca._solved(), summary=None))
        pca.memory, pca.checkpoint = self.flags.get("memory"), self.flags.get("checkpoint")
        pca._options()
        return pca

    def files(self, paths: Sequence[str], **choices: Any) -> Any:
        storage = self.storage if any(map(_is_url, paths)) else None
        return chunkpca.open(paths, storage_options=storage, **choices)

    def open(self, pca: PCA, paths: Sequence[str]) -> Data:
        """Once for each command, because opening a CSV file parses it."""
        from chunkpca.readers.places import resolved
        from chunkpca.writers.guards import check_apart

        choices = self._given(*_READING)
        if (name := self.flags.get("sample_weight")) and _is_column(name, paths, choices):
            choices["exclude"] = [*choices.get("exclude", ()), name]
        data = pca._open(self.files(paths, **choices))
        # Only now are the files behind a pattern known.
        for output in self._given("output", "model_output").values():
            check_apart(resolved(output), data.paths)
        return data

    def sample_weight(self, data: Data) -> Any:
        if (name := self.flags.get("sample_weight")) is None:
            return None
        if _is_npy(name):
            return _load_npy(name)
        coords = {} if data.labels is None else data.labels.coords
        if name not in coords:
            raise OptionError(
                f"--sample-weight {name} is neither a .npy file nor one of the data's labels, "
                f"which are {list(coords)}."
            )
        return coords[name]

    def finish(
        self, written: Sequence[str], facts: Mapping[str, str], notes: Sequence[str]
    ) -> None:
        if self.flags["quiet"]:
            return
        from chunkpca.sheet import Sheet

        facts = {**facts, "time": f"{time.monotonic() - self.began:.1f} s"}
        sheet = Sheet(f"Wrote {' and '.join(written)}", facts)
        click.echo(safe("\n".join([sheet.text(), *notes])))


def _remove_drafts(output: str) -> None:
    """A worker may have written its last chunk after the draft around it was removed."""
    from chunkpca.readers.places import resolved
    from chunkpca.writers.atomic import scratch

    if not _is_url(output) and (target := Path(resolved(output))).parent.exists():
        with suppress(OSError), scratch(target):
            pass  # Opening a scratch folder removes those of dead runs.


def _is_url(path: str) -> bool:
    from chunkpca.readers.places import is_url

    return is_url(path)


def _check_url(url: str, storage: Mapping[str, Any]) -> None:
    """fsspec meets an unknown protocol or option with errors that look like bugs."""
    from fsspec import url_to_fs

    if url.startswith("s3://"):
        require("s3fs", "s3")
    try:
        system, path = url_to_fs(url, **storage)
        if storage:
            with suppress(OSError):
                system.exists(path)  # Options are used only by the first request.
    except (ImportError, TypeError, ValueError) as error:
        raise OptionError(
            f"{url} cannot be opened ({error}). Check the URL and each --storage-option."
        ) from None


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def _is_column(name: str, paths: Sequence[str], choices: Mapping[str, Any]) -> bool:
    """Whether `name` would be one of a table's features unless it were excluded."""
    from chunkpca.readers.formats import format_of

    decided = "columns" in choices or name in choices.get("exclude", ())
    return not (decided or _is_npy(name)) and format_of(paths).name in ("CSV", "Parquet")


def _load_npy(path: str) -> Any:
    import numpy as np

    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file)
        except (ValueError, EOFError):
            raise InputError(f"{path} is not a .npy file of numbers. Save it again.") from None
