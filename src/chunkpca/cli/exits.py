"""How a command ends: a short message and an exit code, for all but a bug."""

from __future__ import annotations

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from chunkpca.cli.options import secrets_in
from chunkpca.cli.spelling import in_flags
from chunkpca.errors import ChunkPCAError

_BAD_INPUT = (ChunkPCAError, FileNotFoundError, FileExistsError)
_REMOTE = ("aiobotocore", "aiohttp", "botocore", "distributed", "gcsfs")
"""Packages whose failures to reach a server, or to keep a worker alive, are not OSErrors."""


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _unwinding_on_sigterm():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The reader has gone, and click leaves quietly.
        except KeyboardInterrupt:
            _fail(ctx, "Interrupted.", 128 + signal.SIGINT)
        except _BAD_INPUT as error:
            flags = {flag for c in self.commands.values() for p in c.params for flag in p.opts}
            # Secrets are masked first, while they are still whole.
            _fail(ctx, in_flags(safe(_in_words(error)), flags), 2)
        except MemoryError:
            _fail(ctx, "The process ran out of memory. Give a smaller --memory.", 1)
        except Exception as error:
            if isinstance(error, OSError) or type(error).__module__.startswith(_REMOTE):
                _fail(ctx, _in_words(error), 1)
            raise


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def _fail(ctx: click.Context, message: str, code: int) -> NoReturn:
    click.echo(f"Error: {safe(message)}", err=True)
    ctx.exit(code)


def safe(text: str) -> str:
    """Without credentials, and without control characters that a file's labels may hold."""
    for secret in secrets_in(click.get_current_context()):
        text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)[^/\s]*:[^/\s]*@", "***@", text)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM skips every ``finally``, and so leaves drafts and workers behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not stop the tidying.
        raise SystemExit(128 + signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
