"""Tells a file's format from its content, and hands it to the right reader."""

import csv
import re
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.arff import read_arff
from tcn_model.data.formats.delimited import DelimitedTable
from tcn_model.data.formats.dialect import find_dialect
from tcn_model.data.formats.numpy import read_numpy
from tcn_model.data.formats.parquet import parquet_table
from tcn_model.data.formats.records import json_table
from tcn_model.data.formats.text import read_fasta, read_plain_text
from tcn_model.data.formats.ts import read_ts
from tcn_model.data.guide import Guide
from tcn_model.data.names import finder, numbered_channels
from tcn_model.data.source import PARQUET, ZIP, Source
from tcn_model.data.tables.detection import find_roles
from tcn_model.data.tables.long import read_long
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.wide import read_wide
from tcn_model.errors import DataError

_JSON = re.compile(r'\{\s*("|\}|$)|\[\s*([\[{"\d\]-]|$)')
_TS_TAG = re.compile(
    r"@(problemname|timestamps|univariate|classlabel|missing|data)\b", re.IGNORECASE
)


def read_source(source: Source, guide: Guide) -> Dataset:
    """Read one file of any format, and word any failure for the user."""
    if guide.next_token:  # its labels are made from the tokens, once all are read
        guide = replace(guide, with_labels=False)
    try:
        dataset = _read(source.unpacked(), guide)
    except UnicodeError:
        raise DataError(
            f"{source.name}: it is not {source.encoding} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except (OSError, EOFError, csv.Error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"can't read {source.name}: {reason!s:.300}") from None
    if guide.overrules_names and len(dataset.channels) == guide.width:
        return replace(dataset, channels=numbered_channels(len(dataset.channels)))
    return dataset


def _read(source: Source, guide: Guide) -> Dataset:
    if source.starts_with(ZIP) and source.name.lower().endswith((".xlsx", ".ods")):
        raise DataError(f"{source.name}: expected a table as CSV or Parquet; save the sheet as CSV")
    if source.starts_with(b"\x93NUMPY", ZIP):
        return _without_columns(read_numpy(source, guide), guide, "label", "shape", "group")
    if source.starts_with(PARQUET):
        return _read_table(parquet_table(source, guide), guide)

    first = _first_line(source)
    if first.lower().startswith("@relation"):
        return _without_columns(read_arff(source, guide), guide, "label")
    if _TS_TAG.match(first):
        return _without_columns(read_ts(source, guide), guide)
    if first.startswith(">"):
        return _without_columns(read_fasta(source, guide), guide)
    if _JSON.match(first):
        return _read_table(json_table(source, guide), guide)
    dialect = find_dialect(source, guide)
    if dialect is None:
        return _without_columns(read_plain_text(source, guide), guide)
    return _read_table(DelimitedTable(source, dialect), guide)


def _read_table(table: Table, guide: Guide) -> Dataset:
    roles = find_roles(table, guide)
    return (read_wide if roles.wide else read_long)(table, roles, guide)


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
    options = ("label", "id", "time", "shape", "tokens", "group")
    unused = [one for one in options if one not in honoured]
    warnings = [
        f"--{one} does not apply to {dataset.name}." for one in unused if getattr(chosen, one)
    ]
    ignored = set(map(finder(dataset.channels), chosen.ignore))
    kept = chosen.channels or tuple(one for one in dataset.channels if one not in ignored)
    if kept and kept != dataset.channels:
        dataset = dataset.with_only(kept)
    return replace(dataset, warnings=(*dataset.warnings, *warnings))
