"""Tables with no header, whose columns are named 1, 2, 3 and so on."""

from tcn_model.data.guide import Guide
from tcn_model.data.labels import class_name
from tcn_model.data.tables.columns import Column
from tcn_model.data.tables.roles import Roles
from tcn_model.errors import DataError

_MOST_COLUMNS_BESIDE_TEXT = 3
_MOST_CLASSES_OF_ONE = 60  # past this many rows, a column that never repeats is no label


def take_ends(roles: Roles, guide: Guide) -> None:
    """Find the label: first, as in the UCR archive, or last. Beside it may stand one text."""
    free = roles.free()
    texts = [column for column in free if column.kind == "text" and column.is_varied]
    is_text = 0 < len(texts) <= len(free) <= _MOST_COLUMNS_BESIDE_TEXT
    if is_text and roles.tokens is None and all(column.is_discrete for column in free):
        roles.tokens = max(texts, key=lambda column: sum(map(len, column.cells))).name
    if roles.label is not None or guide.in_class_folder or guide.chosen.channels:
        return
    if roles.tokens is None:
        roles.label = _find_label_end(roles, guide)
    elif others := roles.free():
        roles.label = min(others, key=lambda column: column.distinct).name


def _find_label_end(roles: Roles, guide: Guide) -> str | None:
    free, rows = roles.free(), roles.columns.rows
    if len(free) <= 1 or len(free) == guide.width:
        return None
    first, last = free[0], free[-1]
    ends = [column for column in (first, last) if column.is_discrete]
    ends = [one for one in ends if not (one.is_unique and rows > _MOST_CLASSES_OF_ONE)]
    if guide.classes:
        known = [one for one in ends if one.kind == "text" or _holds_only(one, guide.classes)]
        has_one_more = len(free) == (len(guide.known.steps) or guide.width or 0) + 1
        is_needed = guide.with_labels and len(free) != len(guide.known.steps)
        ends = known or (ends if has_one_more or is_needed else [])
    if (
        first in ends
        and first.name == "1"
        and (roles.columns.table.label_first or guide.known.label == "1")
    ):
        return first.name

    ends = [column for column in ends if column.kind == "text"] or ends
    ends = [column for column in ends if not column.is_varied] or ends
    if len(ends) > 1 and not guide.known.label:
        raise DataError(
            f"{roles.columns.table.name}: it has no header, and the label could be at either end; "
            f"choose with --label {first.name} or --label {last.name}, or name the --channels"
        )
    return ends[-1].name if ends else None


def _holds_only(column: Column, classes: tuple[str, ...]) -> bool:
    return {class_name(cell) for cell in column.cells} <= set(classes)
