"""JSON Lines, and the forms of plain JSON that hold the same records."""

import json
from collections.abc import Iterator
from typing import Any

from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.data.tables.records import table_of_records
from tcn_model.data.tables.table import Table
from tcn_model.errors import DataError


def json_table(source: Source, guide: Guide) -> Table:
    try:
        records = _records_in(json.loads("".join(source.lines())))
        places = [f"{source.name}, record {number + 1}" for number in range(len(records))]
    except (json.JSONDecodeError, RecursionError, OverflowError):
        placed = list(_lines(source))
        places, records = [place for place, _ in placed], [record for _, record in placed]
    except UnicodeError:
        raise
    except ValueError:
        raise DataError(f"{source.name}: a number in it is far too long") from None
    return table_of_records(source.name, records, places, guide)


def _records_in(document: Any) -> list[Any]:
    """An array of records, alone or in a wrapper; arrays of sequences and labels; or one record."""
    if isinstance(document, dict):
        sequences = document.get("sequences", document.get("X"))
        if isinstance(sequences, list) and sequences and isinstance(sequences[0], list):
            labels = document.get("labels", document.get("y"))
            if not isinstance(labels, list) or len(labels) != len(sequences):
                return [{"sequence": steps} for steps in sequences]
            return [{"sequence": x, "label": y} for x, y in zip(sequences, labels, strict=True)]
        wrapped = [value for value in document.values() if _are_sequence_records(value)]
        return wrapped[0] if len(wrapped) == 1 else [document]
    is_records = isinstance(document, list) and all(isinstance(one, dict) for one in document)
    return list(document) if is_records else [document]


def _are_sequence_records(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(isinstance(field, list) for field in first.values())


def _lines(source: Source) -> Iterator[tuple[str, Any]]:
    for place, line in source.placed_lines(comments=("//", "#", "```")):
        try:
            yield place, json.loads(line)
        except json.JSONDecodeError as error:
            raise DataError(f"{place}, column {error.colno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise DataError(f"{place}: it is nested too deeply, or a number is too long") from None
