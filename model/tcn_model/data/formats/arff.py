"""Reads ARFF: a row for each sequence, flat or with one relational attribute; or for each step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise

import pyarrow as pa

from tcn_model.data.dataset import Dataset, one_for_each_place
from tcn_model.data.guide import Guide
from tcn_model.data.names import Fit, as_id, as_label, as_time, finder
from tcn_model.data.source import Source
from tcn_model.data.tables.table import InMemoryTable, Table
from tcn_model.data.tables.wide import are_numbered_as_steps, undecided_shape
from tcn_model.data.values import read_numbers, stacked
from tcn_model.errors import DataError
from tcn_model.spec import Reading

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\S.*)""", re.IGNORECASE)
_FIELD = re.compile(r"""\s*(?:'([^']*)'\s*|"([^"]*)"\s*|([^,]*)),""")
_SHORTEST_STATE, _JUDGED_ROWS = 5, 5000
_Row = tuple[str, list[str]]  # its place and its values


@dataclass(frozen=True)
class _Attribute:
    name: str
    kind: str  # numeric, nominal, relational, string or date


def read_arff(source: Source, guide: Guide) -> Dataset | Table:
    lines = source.placed_lines(comments=("%",))
    attributes = _read_attributes(lines, source.name)
    label_at = _find_label(attributes, source.name, guide)
    ignored = guide.ignored_among(one.name for one in attributes)
    left_out = [
        one.name
        for one in attributes
        if one.name in ignored or as_id(one.name) or as_time(one.name) == Fit.CERTAIN
    ]
    attributes = [
        replace(one, kind="ignored") if one.name in left_out and one.kind == "numeric" else one
        for one in attributes
    ]
    relational = [at for at, found in enumerate(attributes) if found.kind == "relational"]
    numeric = [at for at, one in enumerate(attributes) if one.kind == "numeric" and at != label_at]
    if len(relational) > 1 or not (relational or numeric):
        raise DataError(f"{source.name}: expected numeric attributes, or one relational attribute")

    rows: Iterator[_Row] = ((place, _split(line, place, len(attributes))) for place, line in lines)
    head = [] if relational else list(islice(rows, _JUDGED_ROWS))
    rows, states = chain(head, rows), ["" if label_at is None else row[label_at] for _, row in head]
    if head and _has_a_row_for_each_step(
        [attributes[at].name for at in numeric], states, source.name, guide
    ):
        return _as_table(source.name, attributes, list(rows))

    sequences, labels, places = [], [], []
    for place, fields in rows:
        if relational:
            inner = fields[relational[0]].removesuffix("\\n").split("\\n")
            channels = [
                read_numbers(row.split(","), f"{place}, channel {number}")
                for number, row in enumerate(inner, 1)
            ]
        else:
            channels = [read_numbers([fields[at] for at in numeric], place)]
        sequences.append(stacked(channels, place))
        places.append(place)
        labels.append(
            "" if label_at is None or fields[label_at].strip() == "?" else fields[label_at]
        )

    dataset = one_for_each_place(source.name, sequences, places, labels)
    label = "no label" if label_at is None else f"label {attributes[label_at].name}"
    note = f"Read {source.name} with {label}" + "".join(f"; left out {one}" for one in left_out)
    return replace(
        dataset,
        reading=Reading(label=guide.chosen.label, ignore=guide.chosen.ignore),
        notes=(f"{note}.",),
        why_unlabelled="it has no class attribute with values",
    )


def _split(line: str, place: str, count: int) -> list[str]:
    if line.startswith("{"):
        raise DataError(f"{place}: expected a full row, got a sparse one")
    quoted = "'" in line or '"' in line
    fields = list(map("".join, _FIELD.findall(line + ","))) if quoted else line.split(",")
    if len(fields) != count:
        raise DataError(f"{place}: expected {count} values, got {len(fields)}")
    return fields


def _has_a_row_for_each_step(
    numeric: list[str], labels: list[str], file: str, guide: Guide
) -> bool:
    """Whether a flat file is a recording: its attributes aren't numbered, and its labels last."""
    if guide.chosen.shape:
        return guide.chosen.shape != "wide"
    if guide.width:
        return bool(guide.known.channels) or guide.width > 1
    runs = 1 + sum(a != b for a, b in pairwise(labels))
    if len(labels) < _SHORTEST_STATE * runs or len(numeric) < 2 or are_numbered_as_steps(numeric):
        return False
    if runs == len(set(labels)):  # as they also would in a file that is sorted by class
        raise undecided_shape(file)
    return True


def _as_table(name: str, attributes: list[_Attribute], rows: list[_Row]) -> Table:
    columns = [pa.array([row[at] for _, row in rows], pa.string()) for at in range(len(attributes))]
    block = pa.record_batch(columns, [one.name for one in attributes])
    places = [place for place, _ in rows]
    return InMemoryTable(name, block, places.__getitem__)


def _read_attributes(lines: Iterator[tuple[str, str]], name: str) -> list[_Attribute]:
    """Read the outer attributes. Those inside a relational one only count its steps."""
    attributes: list[_Attribute] = []
    inside = False
    for place, line in lines:
        keyword = line.split()[0].lower()
        if keyword == "@data":
            return attributes
        if keyword == "@end":
            inside = False
        elif found := _ATTRIBUTE.fullmatch(line):
            kind = "nominal" if found[2].startswith("{") else found[2].split()[0].lower()
            if not inside:
                kind = "numeric" if kind in ("real", "integer") else kind
                attributes.append(_Attribute(found[1].strip("'\""), kind))
            inside = inside or kind == "relational"
        elif keyword != "@relation":
            raise DataError(f"{place}: expected @attribute or @data, got {line!r:.40}")
    raise DataError(f"{name}: expected a line that says @data, and found none")


def _find_label(attributes: list[_Attribute], name: str, guide: Guide) -> int | None:
    names, stated = [one.name for one in attributes], guide.chosen.label or guide.known.label
    if stated and (label := finder(names)(stated)):
        return names.index(label)
    if guide.chosen.label and guide.with_labels:
        raise DataError(f"{name}: it has no attribute {guide.chosen.label!r} (--label)")
    named = [at for at, found in enumerate(attributes) if as_label(found.name) == Fit.CERTAIN]
    nominal = [at for at, found in enumerate(attributes) if found.kind == "nominal"]
    # Weka's convention is that the class comes last.
    return max(named or nominal, default=None)
