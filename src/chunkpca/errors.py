"""What chunkpca raises. Every message names the cause and the way out."""

from importlib import import_module
from types import ModuleType


class ChunkPCAError(ValueError):
    """Base of the errors that a user can put right."""


class OptionError(ChunkPCAError):
    """An option has no meaning, alone or beside the others."""


class InputError(ChunkPCAError):
    """The data cannot be analysed as they are."""


class MismatchError(InputError):
    """Data, models or checkpoints that must agree do not."""


class StoreError(ChunkPCAError):
    """A file is damaged or incomplete, or an output is unsafe to write."""


class BudgetError(ChunkPCAError):
    """The job does not fit in ``memory``."""


class AccuracyError(ChunkPCAError):
    """The variances could not be shown to be within ``tol``."""


class NotFittedError(ChunkPCAError, AttributeError):
    """A result was asked of a model that has seen no data."""


class MissingExtraError(ChunkPCAError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}. In a copy of chunkpca's source, "
            f'run: pip install ".[{extra}]"'
        ) from error
