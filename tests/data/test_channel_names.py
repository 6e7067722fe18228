"""Where a file uses a model's channel names they decide, even if the model's are only numbers."""

import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model import DataError
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.data.live.rows import LiveReader
from tcn_model.spec import Description, Reading
from tests.data.samples import as_npy, as_npz, as_parquet, table

MODEL = Description(classes=("a", "b"), channels=("channel_0", "channel_1", "channel_2"))
STEPS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def records(names, steps):
    return [dict(zip(names, step, strict=True)) for step in steps.tolist()]


WRITERS = {
    "CSV": lambda names, steps: table([names, *steps.tolist()]),
    "JSON Lines": lambda names, steps: "\n".join(map(json.dumps, records(names, steps))),
    "JSON steps": lambda names, steps: json.dumps({"sequence": records(names, steps)}),
    "JSON channels": lambda names, steps: json.dumps(
        dict(zip(names, steps.T.tolist(), strict=True))
    ),
    "Parquet": lambda names, steps: as_parquet(records(names, steps)),
    "npz": lambda names, steps: as_npz(X=steps[None], channels=names),
    "wide": lambda names, steps: table(
        [[f"{name}_{at}" for name in names for at in range(5)], ["a", *steps.T.ravel()]]
    ).replace(f"{names[0]}_0", f"id,{names[0]}_0", 1),
}


@pytest.fixture(params=[*WRITERS, "arriving CSV", "arriving JSON Lines"])
def read_for_model(request, read):
    def write_and_read(names, columns, **chosen):
        content = WRITERS[request.param.removeprefix("arriving ")](names, STEPS[:, columns])
        guide = Guide(chosen=Reading(**chosen), with_labels=False).for_model(MODEL)
        if request.param.startswith("arriving"):
            arrivals = LiveReader(guide, False, (), len).read(io.BytesIO(content.encode()))
            return np.concatenate([arrival.steps for arrival in arrivals])
        [steps] = read(content, guide).as_input_of(MODEL)
        return steps

    return write_and_read


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["channel_2", "channel_0", "channel_1"], [2, 0, 1]),
        (["Channel 1", "CHANNEL_2", "channel0"], [1, 2, 0]),
        (["channel_1", "temperature", "channel_0", "channel_2"], [1, 3, 0, 2]),
        (["u", "w", "v"], [0, 1, 2]),
    ],
)
def test_names_decide_and_only_other_names_go_by_position(read_for_model, names, columns):
    assert_array_equal(read_for_model(names, columns), STEPS[:, :3])


def test_another_column_never_stands_in_for_a_missing_channel(read_for_model):
    with pytest.raises(DataError, match=r"'channel_1'.* is missing"):
        read_for_model(["channel_0", "temperature", "channel_2"], [0, 3, 2])


@pytest.mark.parametrize(
    "chosen", [{"channels": ("channel_1", "channel_2", "channel_3")}, {"ignore": ("channel_0",)}]
)
@pytest.mark.parametrize("write", [WRITERS["CSV"], lambda _, steps: as_npy(steps[None])])
def test_options_still_choose_a_numbered_models_channels(read, write, chosen):
    content = write([f"channel_{at}" for at in range(4)], STEPS)
    guide = Guide(chosen=Reading(**chosen), with_labels=False).for_model(MODEL)
    assert_array_equal(read(content, guide).as_input_of(MODEL), [STEPS[:, 1:]])


def test_a_later_training_file_is_matched_to_the_first_by_name(tmp_path):
    for name, columns in [("1.csv", [0, 1, 2]), ("2.csv", [2, 0, 1])]:
        names = [MODEL.channels[at] for at in columns]
        (tmp_path / name).write_text(WRITERS["CSV"](names, STEPS[:, columns]))
    guide = Guide(chosen=Reading(shape="long"))
    assert_array_equal(read_files([tmp_path], guide).sequences, [STEPS[:, :3]] * 2)
