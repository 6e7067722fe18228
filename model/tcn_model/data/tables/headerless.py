"""Tables with no header, whose columns are named 1, 2, 3 and so on."""

from tcn_model.data.guide import Guide
from tcn_model.data.labels import class_name
from tcn_model.data.tables.columns import Column, Columns
from tcn_model.errors import DataError


def find_label_end(columns: Columns, guide: Guide) -> str | None:
    """The first column, as in the UCR archive; or the last; or neither."""
    every = columns.all()
    if len(every) == 1 or len(every) == guide.width:
        return None
    ends = [column for column in (every[0], every[-1]) if column.is_discrete]
    if guide.classes:
        known = [column for column in ends if _holds_only(column, guide.classes)]
        if known or len(every) == len(guide.known.steps):
            ends = known
    if every[0] in ends and (columns.table.label_first or guide.known.label == "1"):
        return every[0].name
    ends = [column for column in ends if column.kind == "text"] or ends
    if len(ends) > 1:
        ends = [column for column in ends if column.distinct <= max(2, columns.rows / 2)] or ends
    if len(ends) > 1 and guide.known.label:
        return every[-1].name
    if len(ends) > 1:
        raise DataError(
            f"{columns.table.name}: it has no header, and the label could be at either end; "
            f"choose with --label 1 or --label {len(every)}"
        )
    return ends[0].name if ends else None


def _holds_only(column: Column, classes: tuple[str, ...]) -> bool:
    return {class_name(cell) for cell in column.cells} <= set(classes)
