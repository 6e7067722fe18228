"""Tables with a row for each sequence."""

from dataclasses import replace

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.tables.columns import listed
from tcn_model.data.tables.loading import Loaded, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table
from tcn_model.data.tokens import split_texts
from tcn_model.errors import DataError


def read_wide(table: Table, roles: Roles, guide: Guide) -> Dataset:
    loaded = load(table, roles.channels, roles.text_columns(guide), mark=roles.mark)
    rows = len(loaded.values)
    ids = [loaded.texts[name].merged() for name in roles.id]
    named = zip(*([column.texts[code] for code in column.codes] for column in ids), strict=True)
    dataset = Dataset(
        name=table.name,
        sequences=[],
        ids=list(map("/".join, named)) or [str(row) for row in range(rows)],
        locate=lambda sequence, _: table.locate(sequence),
        labels=roles.labels(loaded, per_step=False, guide=guide),
        why_unlabelled=roles.why_unlabelled,
        reading=roles.reading(guide),
    )
    if roles.group and not guide.has_model:
        groups = roles.groups(loaded, guide)
        dataset = replace(dataset, groups=groups.codes, group_names=tuple(groups.texts))
    if roles.tokens is None:
        dataset = _with_steps(dataset, loaded, roles, guide)
    else:
        dataset = _with_tokens(dataset, loaded, roles, guide)
    if 0 in (lengths := dataset.lengths()):
        raise DataError(f"{table.locate(lengths.index(0))}: the sequence has no values")
    return dataset


def _with_steps(dataset: Dataset, loaded: Loaded, roles: Roles, guide: Guide) -> Dataset:
    table, columns = roles.columns.table, next(iter(roles.steps.values()))
    values = loaded.values.reshape(len(loaded.values), len(roles.steps), -1).swapaxes(1, 2)
    real = np.asarray(~np.isnan(values).all(axis=2))  # [sequences, time]
    lengths = real.any(axis=1) * (len(columns) - real[:, ::-1].argmax(axis=1))
    # Only then is a missing column a mistake, and not just a file of shorter sequences.
    fixed_steps = tuple(roles.channels) if lengths.min() == len(columns) else ()
    channels = f" of {listed(roles.steps)}" * (len(roles.steps) > 1)
    return replace(
        dataset,
        sequences=[steps[:length] for steps, length in zip(values, lengths, strict=True)],
        channels=tuple(roles.steps),
        locate=lambda sequence, step: f"{table.locate(sequence)}, column {columns[step]!r}",
        reading=dataset.reading.model_copy(update={"steps": fixed_steps}),
        notes=roles.notes(
            f"a row for each sequence, steps {columns[0]} to {columns[-1]}{channels}", guide
        ),
    )


def _with_tokens(dataset: Dataset, loaded: Loaded, roles: Roles, guide: Guide) -> Dataset:
    column = loaded.texts[roles.tokens or ""]
    sequences, vocabulary, split = split_texts(column.texts, guide)
    return replace(
        dataset,
        sequences=[sequences[code] for code in column.codes],
        vocabulary=vocabulary,
        reading=dataset.reading.model_copy(update={"split": split}),
        notes=roles.notes(f"a row for each sequence, as the {split} of {roles.tokens}", guide),
    )
