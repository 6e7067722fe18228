"""One small set of sequences, and a writer for each format that can hold it."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tcn_model.data.guide import Guide
from tcn_model.spec import Description, Reading

IDS = ["a", "b", "c", "d"]
LABELS = ["walk", "run", "walk", "sit"]
CHANNELS = ("acc_x", "acc_y")
SEQUENCES = [
    np.random.default_rng(length).normal(0, 900, (length, 2)).round(2) for length in (5, 3, 4, 5)
]
CASES = list(zip(IDS, LABELS, SEQUENCES, strict=True))
HEADER = ["id", "time", *CHANNELS, "label"]
ROWS = [
    [id_, time, *step, label]
    for id_, label, steps in CASES
    for time, step in enumerate(steps.tolist())
]


def table(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows] if header else rows)
    return text.getvalue()


def padded():
    values = np.full((len(SEQUENCES), 5, 2), np.nan)
    for row, steps in zip(values, SEQUENCES, strict=True):
        row[: len(steps)] = steps
    return values


def as_parquet(records):
    file = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(records), file)
    return file.getvalue()


def as_npz(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def _commas(values):
    return ",".join("?" if np.isnan(value) else str(value) for value in values)


def _ts(timed):
    def channel(values):
        pairs = [f"(2024-01-0{at + 1} 10:00:00,{value})" for at, value in enumerate(values)]
        return ",".join(reversed(pairs)) if timed else _commas(values)

    tags = (
        f"# A comment\n@problemName x\n@timeStamps {timed}\n@classLabel true run sit walk\n@data\n"
    )
    return tags + table([[*map(channel, steps.T), label] for _, label, steps in CASES], ":")


def _arff():
    inner = "".join(f"@attribute t{step} numeric\n" for step in range(5))
    head = f"% A comment\n@relation x\n@attribute s relational\n{inner}@end s\n"
    rows = [
        ["'" + "\\n".join(map(_commas, steps.T)) + "'", label]
        for steps, label in zip(padded(), LABELS, strict=True)
    ]
    return head + "@attribute 'the activity' {run, sit, walk}\n@data\n" + table(rows)


def _wide():
    header = ["id", *(f"{name}_{step}" for name in CHANNELS for step in range(5)), "label"]
    cells = [["" if np.isnan(value) else value for value in steps.T.flat] for steps in padded()]
    return table([header, *([IDS[at], *row, LABELS[at]] for at, row in enumerate(cells))])


_FLAT = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
_BY_CHANNEL = [
    {"id": id_, "label": label} | dict(zip(CHANNELS, steps.T.tolist(), strict=True))
    for id_, label, steps in CASES
]
_NESTED = [{"id": id_, "label": label, "sequence": steps.tolist()} for id_, label, steps in CASES]
_NAMED_STEPS = [
    {"label": label, "steps": [dict(zip(CHANNELS, step, strict=True)) for step in steps.tolist()]}
    for _, label, steps in CASES
]

FORMATS = {
    "long": table([HEADER, *ROWS]),
    "long-tabs": table([HEADER, *ROWS], "\t"),
    "long-spaces": table([HEADER, *ROWS], "   "),
    "wide": _wide(),
    "parquet": as_parquet(_FLAT),
    "parquet-lists": as_parquet(_BY_CHANNEL),
    "jsonl-rows": as_lines(_FLAT),
    "jsonl-channels": as_lines(_BY_CHANNEL),
    "jsonl-nested": as_lines(_NESTED),
    "jsonl-named-steps": as_lines(_NAMED_STEPS),
    "json-array": json.dumps(_NESTED, indent=1),
    "ts": _ts(timed=False),
    "ts-timestamps": _ts(timed=True),
    "arff": _arff(),
    "npz-padded": as_npz(X=padded(), y=LABELS),
    "npz-lengths": as_npz(x=np.nan_to_num(padded()), labels=LABELS, lengths=[5, 3, 4, 5]),
    "npz-end-to-end": as_npz(frames=np.vstack(SEQUENCES), y=LABELS, lengths=[5, 3, 4, 5]),
}
FORMATS = {name: one.encode() if isinstance(one, str) else one for name, one in FORMATS.items()}


def guide_of_a_model(dataset, **chosen):
    """How a model that was trained on this dataset reads files."""
    labels = dataset.labels
    model = Description(
        classes=labels.names,
        thresholds=[0.5] * len(labels.names) if labels.multi_label else None,
        channels=dataset.channels,
        sample_rate=dataset.sample_rate,
        reading=Reading.model_validate_json(dataset.reading.model_dump_json()),
    )
    return Guide(chosen=Reading(**chosen)).for_model(model)


def labels_of(dataset):
    return [dataset.labels.names[code] for code in dataset.labels.codes]


def assert_is_the_sample(dataset):
    """The sequences and their labels, in whatever order their ids first came."""
    order = np.argsort(dataset.ids)
    assert [labels_of(dataset)[at] for at in order] == LABELS
    for at, expected in zip(order, SEQUENCES, strict=True):
        steps = dataset.matched_to(CHANNELS).sequences[at]
        np.testing.assert_array_equal(steps, expected.astype(np.float32), strict=True)
