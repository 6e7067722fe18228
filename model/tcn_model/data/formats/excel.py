"""Reads a workbook's sheet as the CSV that a spreadsheet would save, row for line."""

import csv
import io
from datetime import datetime, timedelta
from typing import Any

from tcn_model.data.formats.signals import reading_with
from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.data.tables.table import listed
from tcn_model.errors import DataError


def sheet_as_text(source: Source, guide: Guide) -> Source:
    with reading_with("python_calamine", "a workbook", source) as calamine:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.content()))
        stated = guide.chosen.sheet or guide.known.sheet
        names = [stated] if stated in book.sheet_names else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        sheets = [sheet for sheet in sheets if sheet.height]
        if len(sheets) != 1 or guide.chosen.sheet not in (None, *names):
            raise DataError(
                f"{source.name}: expected one sheet with data; choose among "
                f"{listed(book.sheet_names)} with --sheet"
            )
        [sheet] = sheets
        source.require_within_limit(sheet.height * sheet.width)
        text = io.StringIO()
        text.write("\n" * sheet.start[0])
        rows = sheet.to_python(preserve_errors=True)
        csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return Source.of_bytes(source.name, text.getvalue().encode(), source.most_bytes)


def _as_text(cell: Any) -> object:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return getattr(cell, "value", cell)  # an error, such as #DIV/0!
