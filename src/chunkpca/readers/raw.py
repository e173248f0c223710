"""Arrays that lie in a file as they would in memory, and temporary files of that kind."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Box, Reader
from chunkpca.engine.boxes import RUN_BYTES, extent, grid, run_of
from chunkpca.errors import StoreError
from chunkpca.readers.checks import damaged, numeric_dtype, reading

_FORTRAN_ROWS = 2048
"""The fewest rows in a chunk of a column-major file, so that each column fills some pages."""


class Scratch:
    """A temporary file that lasts as long as this object. A pickled copy does not own it."""

    def __init__(self) -> None:
        import dask

        folder = dask.config.get("temporary-directory", None)
        if folder:
            os.makedirs(folder, exist_ok=True)
        handle, self.path = tempfile.mkstemp(".bin", "chunkpca-", folder)
        os.close(handle)
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Scratch:
        return self

    @contextmanager
    def filling(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "wb") as file:
                yield file
        except BaseException as error:
            self.remove()
            if isinstance(error, OSError) and error.errno:
                raise StoreError(
                    f"Cannot write the temporary file {self.path}: {error.strerror}. "
                    "Set DASK_TEMPORARY_DIRECTORY to a folder with room."
                ) from error
            raise


def _remove(path: str, owner: int) -> None:
    # A forked process inherits the finaliser.
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            os.remove(path)


class RawReader(Reader):
    """Uncompressed values from `offset` on. Nothing stays open or mapped between reads."""

    overhead = 0.0
    seconds_per_byte = 2e-10

    def __init__(
        self,
        file: str | Scratch,
        shape: tuple[int, ...],
        stored: np.dtype[Any],
        offset: int = 0,
        fortran: bool = False,
    ) -> None:
        self.path = file if isinstance(file, str) else file.path
        self.keep_alive = file
        self.shape, self.stored, self.offset, self.fortran = shape, stored, offset, fortran
        self.dtype = numeric_dtype(stored, self.path)
        chunk = run_of(shape, stored.itemsize)
        if fortran:
            rows = max(chunk[0], _FORTRAN_ROWS)
            chunk = (rows, *run_of(shape[1:], stored.itemsize * min(rows, shape[0])))
            self.seconds_per_byte = 1e-9
        self.chunks = grid(shape, chunk, self.path)

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            out = np.empty(extent(box), self.dtype)
        if not out.size:
            return out
        if not os.path.exists(self.path):
            raise FileNotFoundError(
                f"{self.path} is gone, or this machine cannot see it. On a cluster, inputs and "
                "Dask's temporary-directory must be on a shared file system."
            )
        with reading(self.path), open(self.path, "rb") as file:
            if self.fortran:
                self._gather(file, self.shape[::-1], box[::-1], out.T)
            elif out.shape[1:] == self.shape[1:] and self.stored.isnative:
                file.seek(self.offset + box[0].start * out[0].nbytes)
                if file.readinto(out.reshape(-1).view(np.uint8).data) < out.nbytes:
                    raise damaged(self.path, "it ends early")
            else:
                self._gather(file, self.shape, box, out)
        return out

    def _gather(self, file: BinaryIO, shape: tuple[int, ...], box: Box, out: NDArray[Any]) -> None:
        """Copy through one small mapping after another: mapped pages count as resident."""
        stride = self.stored.itemsize * prod(shape[1:])
        step = max(1, RUN_BYTES // stride)
        for row in range(0, len(out), step):
            part = out[row : row + step]
            offset = self.offset + (box[0].start + row) * stride
            slab = np.memmap(file, self.stored, "r", offset, (len(part), *shape[1:]))
            part[...] = slab[:, *box[1:]]
