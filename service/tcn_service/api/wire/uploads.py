"""Reads data files that come as request bodies.

A packed one, or a signal format, is read in a child process, which has a cap on its memory: a few
hundred bytes of Parquet can describe gigabytes, which Arrow allocates before anyone can count them.
"""

import asyncio
import logging
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO

from tcn_model import DataError, InputError
from tcn_model.arrays import Steps
from tcn_model.data.files import read_content
from tcn_model.data.formats.detection import needs_a_library
from tcn_model.data.guide import Guide
from tcn_model.data.placing import Placing, placings
from tcn_model.data.source import GZIP, PARQUET, ZIP
from tcn_model.spec import ModelSpec

BODY = "the body"
_MOST_QUICK_BYTES, _LONGEST_QUICK_LINE = 2**16, 512
_WORKING_BYTES = 2**28  # what the child may use for any file
_EXPANSION = 12  # and this many times what a file may unpack to
# Arrow's own allocator would reserve the whole cap at once, and each thread takes a stack.
_CHILD_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Batch:
    sequences: list[Steps]
    locate: Callable[[int], str] = "sequences[{}]".format
    ids: list[str] | None = None
    warnings: tuple[str, ...] = ()
    sample_rate: float | None = None
    placings: list[Placing] | None = None


def read_file(spec: ModelSpec, content: bytes, is_for_events: bool, most_bytes: int) -> Batch:
    guide = Guide(with_labels=False, is_by_step=is_for_events).for_model(spec)
    dataset = read_content(BODY, content, guide, most_bytes)
    sequences = dataset.as_input_of(spec)
    return Batch(
        sequences,
        lambda index: dataset.locate(index, 0),
        dataset.ids,
        dataset.warnings,
        dataset.sample_rate,
        placings(dataset),
    )


def is_packed(content: bytes) -> bool:
    return content.startswith((PARQUET, GZIP)) or needs_a_library(content)


def is_quick_to_read(content: bytes) -> bool:
    """Whether this is a short, narrow table, which takes less time to read than to hand over.

    Size alone doesn't tell, since uneven rows and records are filled out, and archives unpack.
    """
    if len(content) > _MOST_QUICK_BYTES or content.startswith(ZIP) or b"{" in content:
        return False
    lines = content.split(b"\n")
    longest = max(map(len, lines))
    return longest <= _LONGEST_QUICK_LINE and longest * len(lines) <= _MOST_QUICK_BYTES


class Unpacker:
    """Reads packed files in a child process, which starts with the first and ends with this one."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._thread = ThreadPoolExecutor(1)
        self._child: subprocess.Popen[bytes] | None = None

    async def read(self, spec: ModelSpec, content: bytes, is_for_events: bool) -> Batch:
        asking = self._thread.submit(self._ask, spec, content, is_for_events)
        return await asyncio.wrap_future(asking)

    def _ask(self, spec: ModelSpec, content: bytes, is_for_events: bool) -> Batch:
        if self._child is None or self._child.poll() is not None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as it; it.answer_files()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # a crash could quote the file
                env=os.environ | _CHILD_ENVIRONMENT,
            )
        assert self._child.stdin
        assert self._child.stdout
        try:
            _send((spec, content, is_for_events, self._most_bytes), self._child.stdin)
            result: Batch | str = pickle.load(self._child.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            self._child.kill()
            self._child.communicate()
            _log.warning("a packed file ended its reader, with code %s", self._child.returncode)
            result = _too_much(self._most_bytes)
        if isinstance(result, str):
            raise DataError(result)
        ids = result.ids or []
        return replace(result, locate=lambda index: f"{BODY}, sequence {ids[index]!r:.80}")


def answer_files() -> None:
    """Answer each file that comes on standard input, until that closes."""
    while True:
        _send(_read_or_refuse(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _read_or_refuse(
    spec: ModelSpec, content: bytes, is_for_events: bool, most_bytes: int
) -> Batch | str:
    _cap_memory(_WORKING_BYTES + _EXPANSION * most_bytes)
    try:
        batch = read_file(spec, content, is_for_events, most_bytes)
    except MemoryError:
        return _too_much(most_bytes)
    except (DataError, InputError) as error:
        return _too_much(most_bytes) if isinstance(error.__context__, MemoryError) else str(error)
    return replace(batch, locate=str)  # its own holds the whole file, and can't be pickled


def _too_much(most_bytes: int) -> str:
    return f"{BODY}: it unpacks to more than {most_bytes:,} bytes, or is damaged"


@cache
def _cap_memory(more: int) -> None:
    """Cap this process's memory, once, at what it uses then and `more`."""
    if sys.platform == "linux":
        import resource

        [used] = re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
        cap = int(used) * 1024 + more
        with suppress(ValueError):  # it has a lower one already
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
