"""Fast, exact principal component analysis of data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chunkpca.errors import (
    AccuracyError,
    BudgetError,
    ChunkPCAError,
    InputError,
    MismatchError,
    NotFittedError,
    OptionError,
    StoreError,
)

if TYPE_CHECKING:
    from chunkpca.functions import load, merge, svd, write
    from chunkpca.functions import open as open
    from chunkpca.pca import PCA
    from chunkpca.planning.plan import Plan

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "AccuracyError",
    "BudgetError",
    "ChunkPCAError",
    "InputError",
    "MismatchError",
    "NotFittedError",
    "OptionError",
    "Plan",
    "StoreError",
    "load",
    "merge",
    "svd",
    "write",
]

# Imported on first use, so that `chunkpca --help` need not wait for NumPy.
_HOMES = {"PCA": "pca", "Plan": "planning.plan"} | dict.fromkeys(
    ("load", "merge", "open", "svd", "write"), "functions"
)


def __getattr__(name: str) -> Any:
    if name in ("plots", "sklearn"):
        return import_module(f"chunkpca.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'chunkpca' has no attribute {name!r}")
    return getattr(import_module(f"chunkpca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
