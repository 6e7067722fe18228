"""The bytes of one data file, from a disk or from a request."""

import gzip
import io
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

from tcn_model.errors import DataError

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], IO[bytes]]
    encoding: str = "utf-8"
    most_bytes: int | None = None  # once unpacked

    @classmethod
    def of_file(cls, path: Path, encoding: str) -> "Source":
        if path.is_file():
            return cls(str(path), lambda: path.open("rb"), encoding)
        return replace(cls.of_bytes(str(path), path.read_bytes()), encoding=encoding)  # a pipe

    @classmethod
    def of_bytes(cls, name: str, content: bytes, most_bytes: int | None = None) -> "Source":
        return cls(name, lambda: io.BytesIO(content), most_bytes=most_bytes)

    def unpacked(self) -> "Source":
        if not self.starts_with(_GZIP):
            return self
        if self.most_bytes is None:
            return replace(self, open=lambda: cast(IO[bytes], _Gunzipped(self.open())))
        with _Gunzipped(self.open()) as file:
            content = file.read(self.most_bytes + 1)
        self.require_within_limit(len(content))
        return replace(self, open=lambda: io.BytesIO(content))

    def starts_with(self, prefix: bytes) -> bool:
        with self.open() as file:
            return file.read(len(prefix)) == prefix

    def lines(self) -> Generator[str]:
        with io.TextIOWrapper(self.open(), self.encoding) as text:
            yield text.readline().removeprefix("\ufeff")
            yield from text

    def placed_lines(self, comments: tuple[str, ...] = ()) -> Generator[tuple[str, str]]:
        """Each line that has content, stripped, after its place."""
        with closing(self.lines()) as lines:
            for number, line in enumerate(map(str.strip, lines), 1):
                if line and not line.startswith(comments):
                    yield f"{self.name}, line {number}", line

    def require_within_limit(self, size: int) -> None:
        if self.most_bytes is not None and size > self.most_bytes:
            raise DataError(f"{self.name}: it unpacks to more than {self.most_bytes:,} bytes")


class _Gunzipped(gzip.GzipFile):
    def __init__(self, packed: IO[bytes]) -> None:
        super().__init__(fileobj=packed, mode="rb")
        self._packed = packed

    def close(self) -> None:
        super().close()
        self._packed.close()
