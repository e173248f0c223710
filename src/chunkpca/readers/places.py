"""Paths and URLs."""

import os
import re
from collections.abc import Mapping
from typing import Any

from chunkpca.errors import require

Pathlike = str | os.PathLike[str]


def is_url(path: str) -> bool:
    return re.match(r"[\w+.:-]+://", path) is not None and not path.startswith("file://")


def resolved(path: Pathlike) -> str:
    """One spelling for each place: absolute, without links or a closing slash."""
    path = os.fspath(path)
    if is_url(path):
        return path.rstrip("/")
    return os.path.realpath(os.path.expanduser(path.removeprefix("file://")))


def file_system(url: str, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """The fsspec file system that holds `url`, and the path there."""
    from fsspec import url_to_fs

    if url.startswith("s3://"):
        require("s3fs", "s3")
    system, path = url_to_fs(url, **(options or {}))
    return system, path
