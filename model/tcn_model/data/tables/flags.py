"""Label columns that each say whether one class holds."""

from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.label_sets import sets_of_indicators
from tcn_model.data.labels import UNLABELLED, Labels, class_name
from tcn_model.data.tables.cells import MISSING
from tcn_model.data.tables.loading import Coded, Loaded
from tcn_model.data.tables.table import Table
from tcn_model.errors import DataError

_MEANINGS = (
    dict.fromkeys(("0", "false", "no", "f", "n"), 0)
    | dict.fromkeys(("1", "true", "yes", "t", "y"), 1)
    | dict.fromkeys(MISSING, UNLABELLED)
)


def read_flags(table: Table, loaded: Loaded, classes: dict[str, str], per_step: bool) -> Labels:
    """`classes` names each column's class. A row with no flag at all has no label."""
    flags = np.column_stack([_read_column(table, name, loaded.texts[name]) for name in classes])
    is_empty = flags == UNLABELLED
    is_unlabelled = is_empty.all(axis=1)
    for row, column in np.argwhere(is_empty & ~is_unlabelled[:, None])[:1]:
        raise DataError(
            f"{table.locate(row)}, column {list(classes)[column]!r}: the label is missing; "
            "write 0 where a class does not hold"
        )
    labels = sets_of_indicators(list(classes.values()), flags == 1, per_step)
    return replace(labels, codes=np.where(is_unlabelled, UNLABELLED, labels.codes))


def _read_column(table: Table, name: str, column: Coded) -> Array:
    meanings = [_MEANINGS.get(class_name(text).lower()) for text in column.texts]
    if None in meanings:
        code = meanings.index(None)
        raise DataError(
            f"{table.locate(int(np.argmax(column.codes == code)))}, column {name!r}: expected 0 "
            "or 1, true or false, or yes or no, as in each of several --label columns, "
            f"got {column.texts[code]!r:.40}"
        )
    return np.array(meanings, np.int8)[column.codes]
