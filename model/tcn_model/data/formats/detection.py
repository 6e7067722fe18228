"""Tells a file's format from its content, and hands it to the right reader."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import PurePath

import pyarrow as pa

from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.arff import read_arff
from tcn_model.data.formats.audio import read_audio
from tcn_model.data.formats.delimited import DelimitedTable
from tcn_model.data.formats.dialect import find_dialect
from tcn_model.data.formats.edf import BDF, read_annotations, read_edf
from tcn_model.data.formats.excel import sheet_as_text
from tcn_model.data.formats.matlab import read_matlab
from tcn_model.data.formats.numpy import read_numpy
from tcn_model.data.formats.parquet import parquet_table
from tcn_model.data.formats.records import json_table
from tcn_model.data.formats.text import read_fasta, read_plain_text
from tcn_model.data.formats.ts import read_ts
from tcn_model.data.formats.wfdb import HEADER, read_wfdb
from tcn_model.data.guide import Guide
from tcn_model.data.names import choose_channels, finder, numbered_channels
from tcn_model.data.source import PARQUET, ZIP, Source
from tcn_model.data.tables.long import read_table
from tcn_model.data.tables.table import Table
from tcn_model.errors import DataError

Reader = Callable[[Source, Guide], Dataset]

_SIGNALS: dict[re.Pattern[bytes], Reader] = {
    re.compile(rb"(RIF[FX]|RF64)....WAVE|fLaC", re.DOTALL): read_audio,
    re.compile(rb"(0 {7}|%s)[^\n]{160}(\d\d.){2}\d\d" % BDF): read_edf,
    re.compile(rb"MATLAB \d\.\d MAT-file"): read_matlab,
}
# A line for the record, and then one that names a signal's file and its encoding.
_WFDB_HEADER = re.compile(rb"(#.*\n)*[\w-]+ \d+ \d.*\n(#.*\n)*[\w.-]+\.(dat|mat) \d")
_WORKBOOK = re.compile(
    rb"xl/|_rels/\.rels|\[Content_Types]\.xml|docProps/|opendocument\.spreadsheet"
)
_JSON = re.compile(r'\{\s*("|\}|$)|\[\s*([\[{"\d\]-]|$)')
_TS_TAG = re.compile(
    r"@(problemname|timestamps|univariate|classlabel|missing|data)\b", re.IGNORECASE
)


def read_source(source: Source, guide: Guide) -> Dataset:
    """Read one file of any format."""
    if guide.next_token:  # its labels are made from the tokens, once all are read
        guide = replace(guide, with_labels=False)
    with worded_failures(source):
        dataset = _read(source.unpacked(), guide)
    if guide.overrules_names and len(dataset.channels) == guide.width:
        return replace(dataset, channels=numbered_channels(len(dataset.channels)))
    return dataset


@contextmanager
def worded_failures(source: Source) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"{source.name}: it is not {source.encoding} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (OSError, EOFError, RecursionError, csv.Error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"can't read {source.name}: {reason!s:.300}") from None


def needs_a_library(start: bytes) -> bool:
    """Whether a file that starts so is a signal or a workbook."""
    return bool(_signal_reader(start)) or _is_workbook(start)


def open_table(source: Source, guide: Guide) -> Table:
    """Open a file that must be a table."""
    if _signal_reader((source := source.unpacked()).start) is read_edf:
        return read_annotations(source)
    table = _as_table(_as_text_or_parquet(source, guide), guide)
    if table is None:
        raise DataError(f"{source.name}: expected a table with a header, and got plain text")
    return table


def _read(source: Source, guide: Guide) -> Dataset:
    is_header = source.name.endswith(HEADER) or _WFDB_HEADER.match(source.start[:4096])
    if reader := read_wfdb if is_header else _signal_reader(source.start):
        return reader(source, guide)
    if source.starts_with(b"\x93NUMPY") or _is_npz(source.start):
        return _without_columns(read_numpy(source, guide), guide, "label", "shape", "group")

    source = _as_text_or_parquet(source, guide)
    first = "" if source.starts_with(PARQUET) else _first_line(source)
    if first.lower().startswith("@relation"):
        found = read_arff(source, guide)
        if isinstance(found, Table):
            return read_table(found, guide)
        return _without_columns(found, guide, "label")
    if _TS_TAG.match(first):
        return _without_columns(read_ts(source, guide), guide)
    if first.startswith(">"):
        return _without_columns(read_fasta(source, guide), guide)
    if table := _as_table(source, guide):
        dataset = read_table(table, guide)
        if not guide.chosen.sheet:
            return dataset
        return replace(
            dataset, reading=dataset.reading.model_copy(update={"sheet": guide.chosen.sheet})
        )
    return _without_columns(read_plain_text(source, guide), guide)


def _signal_reader(start: bytes) -> Reader | None:
    return next((reader for magic, reader in _SIGNALS.items() if magic.match(start)), None)


def _is_workbook(start: bytes) -> bool:
    return start.startswith(ZIP) and not _is_npz(start) and bool(_WORKBOOK.search(start[:200]))


def _is_npz(start: bytes) -> bool:
    name = start[30 : 30 + int.from_bytes(start[26:28], "little")]  # of an archive's first member
    return start.startswith(ZIP) and name.endswith(b".npy")


def _as_text_or_parquet(source: Source, guide: Guide) -> Source:
    """Turn a workbook into text, and refuse any other binary file by its name."""
    start = source.start
    if _is_workbook(start):
        return sheet_as_text(source, guide)
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not any(start[1:40:2])
    is_binary = b"\0" in start[:8192] or start.startswith(b"%PDF-")
    if not is_binary or is_wide or source.encoding != "utf-8" or start.startswith(PARQUET):
        return source
    import puremagic

    kind = PurePath(source.name).suffix or "of no known kind"
    with suppress(puremagic.PureError, IndexError):
        kind = "a ZIP archive" if start.startswith(ZIP) else puremagic.magic_string(start)[0].name
    raise DataError(
        f"{source.name}: it is a binary file ({kind}); expected a table, text, JSON, Parquet, "
        "NumPy, .xlsx, WAV, FLAC, EDF, BDF, MATLAB, or a WFDB record's .hea"
    )


def _as_table(source: Source, guide: Guide) -> Table | None:
    if source.starts_with(PARQUET):
        return parquet_table(source, guide)
    if _JSON.match(_first_line(source)):
        return json_table(source, guide)
    dialect = find_dialect(source, guide)
    return DelimitedTable(source, dialect) if dialect else None


def _first_line(source: Source) -> str:
    """Find the first line that is not a comment."""
    with closing(source.placed_lines(comments=("//", "```"))) as lines:
        _, first = next(lines, ("", ""))
        if not first:
            raise DataError(f"{source.name}: it is empty")
        while first.startswith(("#", "%")):
            _, first = next(lines, ("", ""))
    return first


def _without_columns(dataset: Dataset, guide: Guide, *honoured: str) -> Dataset:
    """Choose the channels of a format that is no table, and warn of options that did nothing."""
    chosen = guide.chosen
    if chosen.label_columns and guide.with_labels:
        raise DataError(f"{dataset.name}: expected one --label, since only tables take several")
    options = ("label", "id", "time", "shape", "tokens", "group", "tag")
    unused = [one for one in options if one not in honoured]
    warnings = [
        f"--{one} does not apply to {dataset.name}." for one in unused if getattr(chosen, one)
    ]
    ignored = set(map(finder(dataset.channels), chosen.ignore))
    kept = tuple(one for one in dataset.channels if one not in ignored)
    if chosen.channels:
        kept = tuple(choose_channels(dataset.channels, chosen.channels, dataset.name).values())
    if kept and kept != dataset.channels:
        dataset = dataset.with_only(kept)
    return replace(dataset, warnings=(*dataset.warnings, *warnings))
