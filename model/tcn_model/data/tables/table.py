"""Named columns of cells, read a block of rows at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Sequence

import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.errors import DataError

SAMPLE_ROWS = 2000


class Table(ABC):
    name: str
    sample: pa.RecordBatch  # the first rows, from which columns are judged
    has_header = True
    has_every_column = True  # and not only those that the user did not ask to ignore
    dropped: frozenset[str] = frozenset()  # the fields that it lacks for that reason
    label_first = False  # with no header: laid out as the UCR archive's files are
    records: Array | None = None  # each row's sequence, in formats that have a record for each
    constants: frozenset[str] = frozenset()  # the columns that such a record has one value for
    tokens: str | None = None  # a column that the format itself marks as tokens
    notes: tuple[str, ...] = ()

    @abstractmethod
    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]: ...

    @abstractmethod
    def locate(self, row: int) -> str:
        """A row's place in the file. It may be slow, so it is only for messages."""

    def take_sample(self, columns: Sequence[str]) -> None:
        blocks = self.blocks(columns)
        first = next((block for block in blocks if len(block)), None)
        blocks.close()
        if first is None:
            raise DataError(f"{self.name}: it has no rows of data")
        self.sample = first.slice(0, SAMPLE_ROWS)


def distinct_names(names: Sequence[str], place: str) -> list[str]:
    """Trimmed, and with unnamed columns named as pandas names them."""
    names = [" ".join(name.split()) or f"Unnamed: {at}" for at, name in enumerate(names)]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise DataError(f"{place}: two columns are named {name!r:.60}")
    return names
