"""Replaces a file whole, so that a reader or a crash never meets half of one."""

import os
from contextlib import suppress
from pathlib import Path

from tcn_model.errors import WriteError


def write_atomically(path: Path, content: bytes) -> None:
    """Write a hidden file beside `path`, sync it, and only then give it that name."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise WriteError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):  # it is gone, or was never made
            partial.unlink()
