"""What an opener is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Request:
    """The files to open and what to take from them. An opener turns this into `Data`."""

    paths: tuple[str, ...]
    """Absolute paths that exist, or URLs; all of one format; patterns already expanded."""
    memory: int
    """The budget in bytes, for what an opener must allocate itself, such as labels."""
    variables: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    sample_dims: tuple[str | int, ...] | None = None
    """As the user gave them. Several files are joined along the first."""
    absent_chunks: Literal["error", "fill"] = "error"
    storage_options: Mapping[str, Any] | None = None
