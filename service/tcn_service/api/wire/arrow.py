"""`POST /streams` in Arrow's stream format: a row for each step in, and for each stream out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count, pairwise, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from tcn_model.arrays import Array, Indices
from tcn_model.errors import describe_fields
from tcn_model.streams.append import HoleChoice
from tcn_model.streams.options import LARGEST_OFFSET
from tcn_service.api.wire.chunks import Chunks
from tcn_service.api.wire.json_body import validate
from tcn_service.api.wire.schemas import Body
from tcn_service.api.wire.stream_schemas import StreamId
from tcn_service.limits import MOST_CHUNKS, MOST_STEPS, require_at_most
from tcn_service.problems import Problem
from tcn_service.replies import Reply
from tcn_service.streams.queue import Chunk
from tcn_service.streams.replies import Answers

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
TOKEN = "token"
_IDS = TypeAdapter(list[StreamId])
_MOST_COLUMNS = 2**16
_COLUMNS = {"stream", "status", "version", "start", "offset", "label", "labels", "confidence"}


class _Query(Body):
    hole: HoleChoice | None = None


def read_chunks(content: bytes, query: Mapping[str, str]) -> Chunks:
    """Take each stream's rows, in their order, as one chunk. They may be among other streams'."""
    hole, table = validate(dict(query), _Query).hole, _read_table(content)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if len(columns) < table.num_columns or "stream" not in columns:
        raise Problem(
            "expected a column `stream`, optionally `offset`, and one for each channel, "
            f"got {', '.join(table.column_names) or 'none':.200}"
        )
    ids, order, edges = _group(columns.pop("stream"))
    offsets = columns.pop("offset", None)
    starts, uneven = _starts(offsets, order, edges) if offsets is not None else (repeat(None), [])
    if list(columns) == [TOKEN] and not _is_number(columns[TOKEN].type):
        flat, size = np.array(columns[TOKEN].to_pylist(), object)[order].tolist(), 1
    else:
        flat, size = _values(columns, len(table))[order].tobytes(), 4 * len(columns)
    steps = [flat[start:end] for start, end in pairwise((size * edges).tolist())]
    chunks = list(map(Chunk, ids, steps, starts, repeat(None), repeat(hole), count()))
    for at in uneven:
        chunks[at].outcome = Problem("offset: expected a stream's rows to count up by one")
    return Chunks(chunks, len(table), "its rows", tuple(columns), is_arrow=True)


def write_answers(chunks: Sequence[Chunk]) -> bytes:
    """Write the usual fields as columns, and any others as JSON under `details`."""
    size, sources = len(chunks), defaultdict[Any, list[int]](list)
    for at, chunk in enumerate(chunks):
        sources[chunk.outcome if type(chunk.outcome) is Answers else None].append(at)
    rows = _Rows(size)
    for answers, places in sources.items():
        if answers:
            rows.take_answers(np.array(places), answers, [chunks[at].at for at in places])
        else:
            for at in places:
                rows.take_reply(at, chunks[at].outcome)
    batch = pa.record_batch(
        {"stream": pa.array([one.stream for one in chunks], pa.string())} | rows.columns()
    )
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    written: bytes = sink.getvalue().to_pybytes()
    return written


class _Rows:
    """A reply's columns, while they are filled from each version's answers."""

    def __init__(self, size: int) -> None:
        self._status = np.full(size, 200, np.int16)
        self._start, self._offset = np.full((2, size), -1)
        self._version, self._label, self._details = np.full((3, size), None, object)
        self._confidence = np.full(size, np.nan, np.float32)
        self._by_class = defaultdict[str, Array](self._confidence.copy().copy)
        self._is_multi_label = False

    def take_answers(self, places: Indices, answers: Answers, own: list[int]) -> None:
        append, spec, taken = answers.append, answers.spec, np.array(own)
        self._version[places] = answers.version
        self._start[places] = append.work["start"][taken]
        self._offset[places] = append.work["end"][taken]
        for place, at in zip(places.tolist(), own, strict=True) if answers.extras else ():
            self._detail(place, answers.extras.get(at, {}))
        is_answered = append.work["is_answered"][taken]
        places, taken = places[is_answered], taken[is_answered]
        values = append.answers[taken]
        self._label[places] = np.fromiter(answers.labels, object)[taken]
        self._confidence[places] = values.max(axis=1)
        self._is_multi_label |= bool(spec.thresholds)
        for name, column in zip(spec.classes, values.T, strict=True):
            self._by_class[name][places] = column

    def take_reply(self, at: int, outcome: Reply | Problem) -> None:
        reply = outcome.document() if isinstance(outcome, Problem) else outcome
        self._status[at], self._version[at] = reply.get("status", 200), reply.get("version")
        self._start[at], self._offset[at] = reply.get("start", -1), reply.get("offset", -1)
        self._label[at] = reply.get("labels", reply.get("label"))
        self._confidence[at] = reply.get("confidence", np.nan)
        self._is_multi_label |= "labels" in reply
        for name, value in reply.get("probabilities", {}).items():
            self._by_class[name][at] = value
        told = _COLUMNS | {"probabilities"}
        self._detail(at, {name: value for name, value in reply.items() if name not in told})

    def columns(self) -> dict[str, pa.Array]:
        labels = self._label.tolist()
        if self._is_multi_label:
            listed = [[one] if isinstance(one, str) else one for one in labels]
            verdict = {"labels": pa.array(listed, pa.list_(pa.string()))}
        else:
            verdict = {
                "label": pa.array(labels, pa.string()),
                "confidence": _floats(self._confidence),
            }
        by_class = [*map(_floats, self._by_class.values())]
        is_refused = self._status != 200
        return {
            "status": pa.array(self._status),
            "version": pa.array(self._version.tolist(), pa.string()),
            "start": pa.array(self._start, mask=is_refused),
            "offset": pa.array(self._offset, mask=is_refused),
            **verdict,
            "probabilities": (
                pa.StructArray.from_arrays(by_class, list(self._by_class))
                if by_class
                else pa.nulls(len(labels))
            ),
            "details": pa.array(self._details.tolist(), pa.string()),
        }

    def _detail(self, at: int, fields: Reply) -> None:
        if told := {name: value for name, value in fields.items() if value or value == 0}:
            self._details[at] = orjson.dumps(told, option=orjson.OPT_SERIALIZE_NUMPY)


def _floats(values: Array) -> pa.Array:
    return pa.array(values, from_pandas=True)  # so that NaN is null


def _read_table(content: bytes) -> pa.Table:
    """Compressed buffers are refused, since Arrow would unpack them before they were counted."""
    try:
        messages = list(pa.ipc.MessageReader.open_stream(content))
        if any(map(_is_compressed, messages[1:])):
            raise Problem("expected uncompressed Arrow buffers; compress the whole body instead")
        table = pa.ipc.open_stream(content).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Problem(f"the body is not in Arrow's stream format: {error!s:.200}") from None
    require_at_most(MOST_STEPS, len(table), "steps")
    require_at_most(_MOST_COLUMNS, table.num_columns, "columns")
    require_at_most(
        8 * len(content), len(table) * table.num_columns, "cells in a body of this size"
    )
    return table


def _is_compressed(message: pa.ipc.Message) -> bool:
    """pyarrow doesn't say, so this follows the flatbuffers of Arrow's `Message.fbs`."""
    data = message.metadata.to_pybytes()

    def number(at: int, size: int) -> int:
        return int.from_bytes(data[at : at + size], "little", signed=True)

    def child(table: int, field: int) -> int:
        fields = table - number(table, 4)
        at = number(fields + 4 + 2 * field, 2) if 4 + 2 * field < number(fields, 2) else 0
        return at and table + at + number(table + at, 4)

    batch = child(number(0, 4), 2)  # Message.header
    if message.type == "dictionary":
        batch = child(batch, 1)  # DictionaryBatch.data
    return bool(child(batch, 3))  # RecordBatch.compression


def _group(column: pa.ChunkedArray) -> tuple[list[str], Indices, Indices]:
    """Give the ids by first appearance, the rows sorted by those, and where each id's begin."""
    if column.null_count or not _is_text(column.type):
        raise Problem(f"stream: expected text with no nulls, got {column.type!s:.60}")
    if not len(column):
        return [], np.zeros(0, int), np.zeros(1, int)
    sent = column.combine_chunks()
    is_coded = pa.types.is_dictionary(sent.type)  # in any order, and perhaps with unused ids
    used = (sent.indices if is_coded else sent).dictionary_encode()
    require_at_most(MOST_CHUNKS, len(used.dictionary), "streams")
    names = sent.dictionary.take(used.dictionary) if is_coded else used.dictionary
    try:
        ids = _IDS.validate_python(names.to_pylist())
    except ValidationError as error:
        raise Problem(f"stream{describe_fields(error, 1)}") from None
    codes = used.indices.to_numpy()
    edges = np.concatenate([[0], np.bincount(codes).cumsum()])
    return ids, codes.argsort(kind="stable"), edges


def _starts(column: pa.ChunkedArray, order: Indices, edges: Indices) -> tuple[list[int], list[int]]:
    """Give each stream's first offset, and the streams whose others don't follow on from it."""
    if column.null_count or not pa.types.is_integer(column.type):
        raise Problem(f"offset: expected whole numbers with no nulls, got {column.type!s:.60}")
    offsets = column.to_numpy()[order]
    if len(offsets) and not 0 <= offsets.min() <= offsets.max() <= LARGEST_OFFSET:
        raise Problem(f"offset: expected numbers from 0 to {LARGEST_OFFSET}")
    shifts = offsets.astype(np.int64) - np.arange(len(offsets))
    is_astray = shifts != shifts[edges[:-1]].repeat(np.diff(edges))
    uneven = set(edges.searchsorted(is_astray.nonzero()[0], "right") - 1)
    return offsets[edges[:-1]].tolist(), list(uneven)


def _values(columns: Mapping[str, pa.ChunkedArray], rows: int) -> Array:
    """[rows, channels], with NaN for a null."""
    if not columns:
        raise Problem(f"expected a column for each channel, or `{TOKEN}`, got none")
    values = np.empty((rows, len(columns)), "<f4")
    with np.errstate(over="ignore"):  # the reader refuses an infinity, and names its place
        for at, (name, column) in enumerate(columns.items()):
            if not _is_number(column.type):
                raise Problem(f"{name:.60}: expected numbers, got {column.type!s:.60}")
            values[:, at] = np.nan if column.null_count == rows else column.to_numpy()
    return values


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind))


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())
