"""The bytes of one data file, from a disk or from a request."""

import io
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from tcn_model.errors import DataError

PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
_SMALL_BYTES = 2**18


@dataclass(frozen=True)
class Source:
    """A file's name and bytes, which open as one of Arrow's own streams.

    Arrow reads ahead in threads that can outlive a read, and one that touches a Python file while
    the interpreter is exiting aborts the process.
    """

    name: str
    open: Callable[[], pa.NativeFile]
    encoding: str = "utf-8"
    most_bytes: int | None = None  # once unpacked

    @classmethod
    def of_file(cls, path: Path, encoding: str) -> "Source":
        with path.open("rb") as file:
            if file.seekable():
                return cls(str(path), lambda: pa.OSFile(str(path)), encoding)
            return replace(cls.of_bytes(str(path), file.read()), encoding=encoding)  # a pipe

    @classmethod
    def of_bytes(cls, name: str, content: bytes, most_bytes: int | None = None) -> "Source":
        copy = pa.allocate_buffer(len(content))
        memoryview(copy).cast("B")[:] = content
        return cls(name, lambda: pa.BufferReader(copy), most_bytes=most_bytes)

    def unpacked(self) -> "Source":
        if not self.starts_with(GZIP):
            return self
        unpacking = replace(self, open=lambda: pa.CompressedInputStream(self.open(), "gzip"))
        if self.most_bytes is None and not unpacking.starts_with(PARQUET):  # which must seek
            return unpacking
        with unpacking.open() as file:
            content = file.read(self.most_bytes and self.most_bytes + 1)
        self.require_within_limit(len(content))
        return replace(self, open=Source.of_bytes(self.name, content).open)

    @cached_property
    def _start(self) -> bytes:
        with self.open() as file:
            return bytes(file.read(_SMALL_BYTES))

    @property
    def is_small(self) -> bool:
        """Whether it costs less to keep the file than to read it again."""
        return len(self._start) < _SMALL_BYTES

    def starts_with(self, *prefixes: bytes) -> bool:
        return self._start.startswith(prefixes)

    def may_hold(self, part: bytes) -> bool:
        return not self.is_small or part in self._start

    def lines(self) -> Generator[str]:
        file = io.BytesIO(self._start) if self.is_small else self.open()
        with io.TextIOWrapper(file, self.encoding) as text:
            yield text.readline().removeprefix("\ufeff")
            yield from text

    def placed_lines(self, comments: tuple[str, ...] = ()) -> Generator[tuple[str, str]]:
        """Yield each line that has content, stripped, after its place."""
        with closing(self.lines()) as lines:
            for number, line in enumerate(map(str.strip, lines), 1):
                if line and not line.startswith(comments):
                    yield f"{self.name}, line {number}", line

    def require_within_limit(self, size: int) -> None:
        if self.most_bytes is not None and size > self.most_bytes:
            raise DataError(f"{self.name}: it unpacks to more than {self.most_bytes:,} bytes")
