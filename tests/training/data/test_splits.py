import numpy as np
import pytest

from tcn_model.errors import TrainingError
from tcn_model.training.data.splits import hold_out
from tests.commands import tcn
from tests.training.tasks import dataset_of, fit


def numbered(lengths):
    """Each step holds its own number, so that a split can be traced."""
    return np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])


def sides(split):
    return [np.concatenate(part.sequences).ravel() for part in (split.training, split.validation)]


def test_each_class_gives_its_last_sequences_and_keeps_at_least_one():
    labels = [0, 1] * 10 + [2]
    kept, held = sides(hold_out(dataset_of(numbered([1] * 21), labels), None, seed=0))
    assert (kept.tolist(), held.tolist()) == ([*range(16), 20], [16, 17, 18, 19])


def test_a_lone_recording_is_validated_on_its_later_time():
    dataset = dataset_of(numbered([1000]), [np.arange(1000) // 50 % 2], per_step=True)
    split = hold_out(dataset, None, seed=0)
    assert [side.tolist() for side in sides(split)] == [[*range(800)], [*range(800, 1000)]]
    assert np.array_equal(split.validation.labels.codes, np.arange(800, 1000) // 50 % 2)


def test_recordings_are_held_out_whole_unless_that_would_take_a_class():
    def split(labels):
        steps = numbered([100] * len(labels))
        return hold_out(dataset_of(steps, [[one] * 100 for one in labels], per_step=True), None, 0)

    assert split([0, 1] * 5).validation.lengths() == [100, 100]
    assert split([0, 1] * 5).validation.labels.counts() == {"0": 100, "1": 100}
    assert split([0, 1, 2]).validation.lengths() == [20, 20, 20]


@pytest.mark.parametrize("seed", range(5))
def test_no_group_is_on_both_sides_and_no_sequence_is_lost(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(2 + 3 * seed, size=80)
    dataset = dataset_of(numbered([1] * 80), random.integers(3, size=80), groups)
    kept, held = (side.astype(int) for side in sides(hold_out(dataset, None, seed)))
    assert not set(groups[kept]) & set(groups[held])
    assert sorted([*kept, *held]) == list(range(80))


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_fault_that_comes_only_at_the_end_is_on_both_sides(multi_label):
    faults = np.arange(1000) >= 850
    labels = np.column_stack([faults, ~faults]) if multi_label else faults
    kept, held = sides(hold_out(dataset_of(numbered([1000]), [labels], per_step=True), None, 0))
    assert held.tolist() == [*range(680, 850), *range(970, 1000)]
    assert kept.tolist() == [*range(680), *range(850, 970)]


def test_a_group_that_holds_all_of_a_class_is_never_held_out():
    def validation(labels):
        groups = np.arange(len(labels)).repeat(2)
        return hold_out(
            dataset_of(numbered([1] * len(groups)), np.repeat(labels, 2), groups), None, 0
        ).validation

    assert validation([0, 1, 2]) is None
    assert validation([0, 1, 1, 2]).labels.counts() == {"0": 0, "1": 2, "2": 0}


def test_one_group_is_refused():
    with pytest.raises(TrainingError, match="at least two groups"):
        hold_out(dataset_of(numbered([1] * 4), [0, 1] * 2, np.zeros(4, int)), None, 0)


def subjects(random, count=100):
    """Each subject has a signal of its own, and a label that has nothing to do with it."""
    traits, labels = random.standard_normal((count, 12, 1)), np.arange(count) % 2
    owners = np.repeat(np.arange(count), 6)
    return traits[owners] + random.normal(0, 0.05, (len(owners), 12, 1)), labels[owners], owners


def test_labels_that_only_name_the_subject_validate_at_chance(tmp_path):
    random = np.random.default_rng(0)
    sequences, labels, owners = subjects(random)
    rows = [
        f"w{index},s{owners[index]},c{labels[index]},{value:.3f}\n"
        for index in random.permutation(len(labels))
        for value in sequences[index].ravel()
    ]
    (tmp_path / "windows.csv").write_text("window,subject,label,x\n" + "".join(rows))
    command = ["train", tmp_path / "windows.csv", "-o", tmp_path / "model.onnx", "--id", "window"]
    quick = ["--recipe", "fast", "--epochs", 2, "--no-report"]

    def validation(*options):
        return float(tcn(*command, *quick, *options).stdout.split()[2].rstrip("%"))

    assert validation("--ignore", "subject") > 90  # the leak is there to be found
    assert validation("--group", "subject") < 72


def test_without_groups_a_file_in_order_of_subject_validates_at_chance_too():
    sequences, labels, _ = subjects(np.random.default_rng(0))
    outcome = fit(dataset_of(sequences, labels), recipe="fast", epochs=2)
    assert outcome.validation.scores.accuracy < 0.72
