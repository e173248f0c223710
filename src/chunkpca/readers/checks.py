"""What no opener takes on trust: that a file is sound, and that what it claims will fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkpca.errors import BudgetError, ChunkPCAError, InputError, StoreError

LABEL_SHARE = 0.5
"""The part of the budget that labels may take."""


def damaged(path: str, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged, cut short or not what its suffix says "
        f"({str(cause).strip().partition(chr(10))[0]}). Copy or export it again."
    )


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Name the file in whatever its library raises. Parsers raise all kinds on bad bytes."""
    try:
        yield
    except (ChunkPCAError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, error.__cause__ or error) from error


def check_labels_fit(path: str, size: float, memory: int, way_out: str = "") -> None:
    if size > LABEL_SHARE * memory:
        raise BudgetError(
            f"The labels of {path} take at least {size / 1e6:,.1f} MB, and the budget leaves "
            f"them {LABEL_SHARE * memory / 1e6:,.1f} MB. Raise memory (--memory){way_out}."
        )


def numeric_dtype(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    """`dtype` in this machine's byte order."""
    if dtype.kind not in "biufc":
        raise InputError(f"{what} holds {dtype} values. Store plain numbers instead.")
    return dtype.newbyteorder("=")
