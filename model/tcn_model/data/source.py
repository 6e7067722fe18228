"""The bytes of one data file, from a disk or from a request."""

import io
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from tcn_model.errors import DataError

PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
_SMALL_BYTES = 2**18
_MOST_KEPT_BYTES = 2**23  # of a gzipped file, which is otherwise unpacked for each pass


@dataclass(frozen=True)
class Source:
    """A file's name and bytes, which open as one of Arrow's own streams.

    Arrow reads ahead in threads that can outlive a read, and one that touches a Python file while
    the interpreter is exiting aborts the process.
    """

    name: str
    open: Callable[[], pa.NativeFile]
    start: bytes  # its first bytes, or all of a small file's
    encoding: str = "utf-8"
    most_bytes: int | None = None  # once unpacked
    path: Path | None = None  # if it lies there as it is
    reopen: Callable[[], pa.NativeFile] | None = None  # if `open` gives a copy in memory

    @classmethod
    def of_file(cls, path: Path, encoding: str) -> Source:
        name = str(path)
        with path.open("rb", buffering=0) as file:
            if file.seekable():
                return cls(
                    name, partial(pa.OSFile, name), file.read(_SMALL_BYTES), encoding, None, path
                )
            return replace(cls.of_bytes(name, file.read()), encoding=encoding)  # a pipe

    @classmethod
    def of_bytes(cls, name: str, content: bytes, most_bytes: int | None = None) -> Source:
        copy = pa.allocate_buffer(len(content))
        memoryview(copy).cast("B")[:] = content
        return cls(
            name, partial(pa.BufferReader, copy), content[:_SMALL_BYTES], most_bytes=most_bytes
        )

    def unpacked(self) -> Source:
        if not self.starts_with(GZIP):
            return self
        open_packed = self.open

        def unpacking() -> pa.NativeFile:
            return pa.CompressedInputStream(open_packed(), "gzip")

        with unpacking() as file:
            content = file.read_buffer((self.most_bytes or _MOST_KEPT_BYTES) + 1)
            self.require_within_limit(len(content))
            lazy = replace(
                self, open=unpacking, start=bytes(memoryview(content)[:_SMALL_BYTES]), path=None
            )
            if self.most_bytes is None and len(content) > _MOST_KEPT_BYTES:
                if not lazy.starts_with(PARQUET):  # which must seek
                    return lazy
                return replace(
                    lazy, open=Source.of_bytes("", content.to_pybytes() + file.read()).open
                )
        return replace(lazy, open=partial(pa.BufferReader, content), reopen=unpacking)

    def for_messages(self) -> Source:
        """Give one that keeps nothing in memory if it can help it, and only yields lines."""
        return replace(self, open=self.reopen or self.open, start=b"")

    def content(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @property
    def is_small(self) -> bool:
        """Whether it costs less to keep the file than to read it again."""
        return 0 < len(self.start) < _SMALL_BYTES

    def starts_with(self, *prefixes: bytes) -> bool:
        return self.start.startswith(prefixes)

    def holds(self, part: bytes) -> bool:
        if self.is_small:
            return part in self.start
        with self.open() as file:
            end = b""
            while block := file.read(_MOST_KEPT_BYTES):
                if part in block or part in end + block[: len(part)]:
                    return True
                end = block[-len(part) :]
        return False

    def lines(self) -> Generator[str]:
        file = io.BytesIO(self.start) if self.is_small else self.open()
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
