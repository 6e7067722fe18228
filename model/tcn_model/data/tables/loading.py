"""Loads the columns that a table's roles name, in one pass and in their final types."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tcn_model.arrays import Array, Floats
from tcn_model.data.labels.classes import class_name
from tcn_model.data.tables.table import Table
from tcn_model.data.time.parsing import DATE_ORDERS, Readings, read_times
from tcn_model.data.values import (
    BadCell,
    as_text,
    read_plain_columns,
    read_values,
    shown_unit,
    without_unit,
)
from tcn_model.errors import DataError
from tcn_model.spec import DecimalMark

_FEW_CELLS = 20_000  # after which Arrow's allocator is asked to give its memory back


@dataclass(frozen=True)
class Coded:
    """A column of text, as codes in order of first appearance."""

    texts: list[str]
    codes: Array

    def merged(self, spell: Callable[[str], str] = class_name) -> Coded:
        code_of: dict[str, int] = {}
        recode = [code_of.setdefault(spell(text), len(code_of)) for text in self.texts]
        if len(code_of) == len(self.texts):
            return Coded(list(code_of), self.codes)
        return Coded(list(code_of), np.array(recode, np.int32)[self.codes])

    def require_filled(self, table: Table, column: str, role: str) -> None:
        if "" in self.texts:
            row = int(np.argmax(self.codes == self.texts.index("")))
            raise DataError(f"{table.locate(row)}, column {column!r}: the {role} is missing")


@dataclass
class Loaded:
    values: Floats  # [rows, numbers]
    texts: dict[str, Coded]
    times: Readings | None


_Block = tuple[Floats, list[pa.DictionaryArray], list[Readings]]


def load(
    table: Table,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    mark: DecimalMark | None = None,
    only: tuple[str, Sequence[str]] | None = None,
) -> Loaded:
    """Load these columns in one pass. Several `times` add up, as a date and a clock do.

    With `only`, a column and some of its texts, numbers are read in just those rows.
    """

    units = {name: shown_unit(table.sample.column(name)[:200]) for name in numbers}

    def convert(block: pa.RecordBatch, first_row: int) -> _Block:
        def column[Converted](
            name: str,
            read: Callable[[pa.Array, DecimalMark | None], Converted],
            unit: str | None = None,
        ) -> Converted:
            try:
                return read(without_unit(block.column(name), unit), mark)
            except BadCell as bad:
                place = table.locate(first_row + bad.row)
                advice = "its tag" if only else "the column"
                advice = f", or --ignore {advice}" if name in numbers else ""
                raise DataError(
                    f"{place}, column {name!r:.60}: {bad}; correct it{advice}"
                ) from None

        if only:
            is_read = pc.is_in(as_text(block.column(only[0])), pa.array(only[1], pa.string()))
            for name in numbers:
                cells = pc.if_else(is_read, block.column(name), None)
                block = block.set_column(block.schema.get_field_index(name), name, cells)

        values = read_plain_columns([block.column(name) for name in numbers], mark)
        if values is None:
            values = np.empty((len(block), len(numbers)), np.float32)
            for index, name in enumerate(numbers):
                values[:, index] = column(name, read_values, units[name])
        coded = [_encoded(block.column(name)) for name in texts]
        return values, coded, [column(name, read_times) for name in times]

    wanted = list(dict.fromkeys([*numbers, *texts, *times]))
    values, all_times = bytearray(), _Times()  # a bytearray grows in place, with no second copy
    coded: list[list[pa.DictionaryArray]] = []
    rows = 0
    for block_values, block_texts, block_times in _convert_blocks(table, wanted, convert):
        rows += len(block_values)
        values += block_values.ravel().data
        coded.append(block_texts)
        if block_times:
            all_times.add(block_times)
    joined = {name: _join_texts([block[at] for block in coded]) for at, name in enumerate(texts)}
    coded.clear()
    if rows * len(wanted) > _FEW_CELLS:
        pa.default_memory_pool().release_unused()
    matrix = np.frombuffer(values, np.float32).reshape(rows, len(numbers))
    return Loaded(matrix, joined, all_times.readings() if times else None)


def combined(columns: Sequence[Array]) -> Array:
    """Give each combination of the columns' values one code, counted from 0 in sorted order."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        ranks = np.unique(column, return_inverse=True)[1]
        codes = (
            np.unique(codes * len(ranks) + ranks, return_inverse=True)[1] if codes.any() else ranks
        )
    return codes


def is_fixed_by(keys: Array, column: Array) -> bool:
    """Whether rows with one key always have one value."""
    return bool(combined([keys, column]).max() == combined([keys]).max())


def _convert_blocks(
    table: Table, columns: list[str], convert: Callable[[pa.RecordBatch, int], _Block]
) -> Iterator[_Block]:
    """Convert each block while the next is being parsed."""
    if table.is_one_block:  # which is quicker to convert than a thread is to start
        yield from (convert(block, 0) for block in table.blocks(columns))
        return
    pending: deque[Future[_Block]] = deque()
    row = 0
    with ThreadPoolExecutor(2) as pool, closing(table.blocks(columns)) as blocks:
        for block in blocks:
            pending.append(pool.submit(convert, block, row))
            row += len(block)
            if len(pending) > 2:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _encoded(cells: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    return as_text(cells).dictionary_encode()


def _join_texts(blocks: list[pa.DictionaryArray]) -> Coded:
    unified = pa.chunked_array(blocks).unify_dictionaries().chunks if blocks[1:] else blocks
    codes = np.concatenate([np.asarray(block.indices) for block in unified])
    return Coded(unified[0].dictionary.to_pylist(), codes)


class _Times:
    """Collects the ways of reading that fit every block. One array serves them while they agree."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(DATE_ORDERS, bytearray())

    def add(self, columns: list[Readings]) -> None:
        orders = [order for order in self._seconds if all(order in one for one in columns)]
        buffers = [self._seconds[order] for order in orders]
        if len(buffers) == 2 and buffers[0] is buffers[1]:
            if all(one[orders[0]] is one[orders[1]] for one in columns):
                buffers[0] += reduce(np.add, (one[orders[0]] for one in columns)).data
                return
            buffers[1] = buffers[0].copy()
        for order, buffer in zip(orders, buffers, strict=True):
            buffer += reduce(np.add, (one[order] for one in columns)).data
        self._seconds = dict(zip(orders, buffers, strict=True))

    def readings(self) -> Readings:
        arrays = {id(buffer): np.frombuffer(buffer) for buffer in self._seconds.values()}
        return {order: arrays[id(buffer)] for order, buffer in self._seconds.items()}
