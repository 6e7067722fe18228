"""Reads Parquet as a table, whether it is flat or has a list for each sequence."""

from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa
from pyarrow import parquet

from tcn_model.data.formats.records import table_of_records
from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.data.tables.table import Table, distinct_names


class _Parquet(Table):
    def __init__(self, source: Source, stored: list[str]) -> None:
        self.name = source.name
        self._source = source
        self._stored = dict(zip(distinct_names(stored), stored, strict=True))
        self.take_sample(list(self._stored))

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        stored = [self._stored[name] for name in columns]
        for block in _parquet_blocks(self._source, stored):
            yield block.select(stored).rename_columns(list(columns))

    def locate(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"


def _parquet_blocks(source: Source, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    # Sizes are counted as blocks come: asking a damaged file for them aborts the whole process.
    size, rows = 0, 2**16 if source.most_bytes is None else 256
    with source.open() as file:
        for block in parquet.ParquetFile(file).iter_batches(
            rows, columns=columns, use_threads=False
        ):
            block.validate(full=True)
            size += block.nbytes
            source.require_within_limit(size)
            yield block


def parquet_table(source: Source, guide: Guide) -> Table:
    with source.open() as file:
        schema = parquet.ParquetFile(file).schema_arrow
    if not any(map(pa.types.is_nested, schema.types)):
        return _Parquet(source, schema.names)
    records = [record for block in _parquet_blocks(source) for record in block.to_pylist()]
    places = [f"{source.name}, row {row + 1}" for row in range(len(records))]
    return table_of_records(source.name, records, places, guide)
