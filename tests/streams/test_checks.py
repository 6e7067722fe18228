"""Warnings name what training never showed, however the steps arrive."""

import re
from itertools import groupby

import numpy as np
import pytest

import tcn_model
from tcn_model.spec import ChannelRange, ChannelStatistics, Description
from tcn_model.streams.checks import MOST_CHANNELS, MOST_WARNINGS, Checks
from tcn_model.streams.ranges import measure_ranges
from tests.linear_models import write_linear_model

# The bounds are one width beyond the range. A run may be twice the longest, and 4 steps more.
RANGES = {
    "plain": ChannelRange(low=0, high=3, longest_run=1),
    "resting": ChannelRange(low=0, high=3, rest=0, longest_rest=5, longest_run=2),
    "glitchy": ChannelRange(low=0, high=3, sentinels=(-99,)),
}
LOW, HIGH = -3, 6
LONGEST = {"plain": lambda _: 6, "resting": lambda value: 8 if value else 14}


def checks_of(ranges, **facts):
    count = len(ranges)
    statistics = ChannelStatistics(mean=[0] * count, spread=[1] * count, ranges=ranges.values())
    return Checks(
        Description(classes=["a", "b"], channels=ranges.keys(), statistics=statistics, **facts)
    )


def trained_on(sequences):
    ranges = measure_ranges([np.asarray(steps, np.float32) for steps in sequences])
    return checks_of({f"x{index}": seen for index, seen in enumerate(ranges)})


def causes(checks, steps):
    [warnings] = checks.of_sequences([np.asarray(steps, np.float32)])
    return [(warning.cause, warning.channel) for warning in warnings]


def placed(warnings):
    return {
        (one.cause, one.channel): int(re.search(r"step (\d+)", one.detail)[1]) for one in warnings
    }


def expected(steps, start=0):
    """The latest step of each fault from `start` on, found one value at a time."""
    found = {}
    for name, values in zip(RANGES, steps.T.tolist(), strict=True):
        run = 0
        for step, value in enumerate(values):
            run = run + 1 if step and value == values[step - 1] else 1
            if (value < LOW or value > HIGH) and value not in RANGES[name].sentinels:
                found["out_of_range", name] = step
            if name in LONGEST and run > LONGEST[name](value):
                found["stuck", name] = step
    return {fault: step for fault, step in found.items() if step >= start}


def signal(random, length):
    """Runs of every length around the limits, with values on and just past the bounds."""
    odd = [0, 0, 0, LOW, HIGH, LOW - 0.01, HIGH + 0.01, -99, np.nan]
    steps = random.uniform(0, 3, (length, 3))
    for _ in range(random.poisson(length / 25)):
        start, size = random.integers(length), random.choice([1, random.integers(2, 18)])
        steps[start : start + size, random.integers(3)] = random.choice([*odd, 1.5, 2.5])
    return steps.astype(np.float32)


def test_each_sequence_gets_its_own_warnings_alone_and_in_a_batch():
    random, checks = np.random.default_rng(0), checks_of(RANGES)
    sequences = [signal(random, length) for length in random.choice([1, 7, 30, 31, 90], 600)]
    sequences.append(signal(random, 25_000))
    together = checks.of_sequences(sequences)
    for steps, warnings in zip(sequences, together, strict=True):
        assert placed(warnings) == expected(steps)
        assert checks.of_sequences([steps]) == [warnings]
    assert len({fault for warnings in together for fault in placed(warnings)}) == 5
    assert [] in together


def test_a_long_sequence_keeps_an_early_fault_and_a_run_across_its_pieces():
    checks, steps = checks_of(RANGES), np.random.default_rng(0).uniform(0, 3, (40_000, 3))
    steps[5, 2], steps[2**15 // 3 - 3 :][:7, 0] = 50, 1
    steps = steps.astype(np.float32)
    assert placed(checks.of_sequences([steps])[0]) == expected(steps)
    assert len(expected(steps)) == 2


@pytest.mark.parametrize("together", [False, True], ids=["alone", "together"])
def test_chunking_never_changes_a_stream_s_warnings(tmp_path, together):
    statistics = ChannelStatistics(mean=[0] * 3, spread=[1] * 3, ranges=RANGES.values())
    described = Description(classes=["a", "b"], channels=RANGES.keys(), statistics=statistics)
    path = write_linear_model(tmp_path / "m.onnx", described, np.ones((3, 2)), "mean")
    model, random = tcn_model.load(path, "cpu"), np.random.default_rng(1)
    signals = {
        model.stream(window): np.nan_to_num(signal(random, 400)) for window in [1, 5, 20, 64] * 3
    }
    while streams := [one for one in signals if one.offset < 400]:
        sizes = random.choice([1, 1, 2, 3, 9, 70], len(streams))
        chunks = [signals[one][one.offset :][:n] for one, n in zip(streams, sizes, strict=True)]
        alone = map(tcn_model.Stream.push, streams, chunks, strict=True)
        for stream, answer in zip(
            streams, model.push(streams, chunks) if together else alone, strict=True
        ):
            assert placed(answer.warnings) == expected(
                signals[stream][: answer.offset], answer.start
            )


def test_training_data_never_warns_of_itself():
    random = np.random.default_rng(2)
    for _ in range(50):
        sequences = [signal(random, length) for length in random.integers(20, 80, 5)]
        sequences = [np.where(steps == -99, 0, steps) for steps in sequences]
        sequences += [np.full((random.integers(1, 60), 3), random.integers(3), np.float32)]
        assert not any(trained_on(sequences).of_sequences(sequences))


def test_the_longest_runs_are_those_within_one_sequence():
    random = np.random.default_rng(3)
    sequences = [random.choice(3, (50, 1), p=[0.7, 0.2, 0.1]).astype(np.float32) for _ in range(9)]
    runs = [(value, len([*run])) for one in sequences for value, run in groupby(one[:, 0])]
    [seen] = measure_ranges(sequences)
    assert (seen.low, seen.high, seen.rest) == (0, 2, 0)
    assert seen.longest_rest == max(length for _, length in runs)
    assert seen.longest_run == max(length for value, length in runs if value)


def test_a_channel_may_rest_only_where_it_rested_in_training():
    noise = np.random.default_rng(4).uniform(1, 2, (30, 1))
    checks = trained_on([noise, np.zeros((30, 1))])
    assert causes(checks, np.zeros((5000, 1))) == []
    assert causes(checks, np.ones((7, 1))) == [("stuck", "x0")]
    assert causes(trained_on([noise]), np.full((50, 1), np.nan)) == []


def test_a_glitch_in_training_makes_no_room_for_other_faults():
    steps = np.random.default_rng(5).uniform(0, 1, (100, 2))
    steps[3, 0] = steps[[3, 50], 1] = -9999
    checks = trained_on([steps])
    assert causes(checks, [[-50, -50]]) == [("out_of_range", "x0"), ("out_of_range", "x1")]
    assert causes(checks, [[-9999, -9999]]) == [("out_of_range", "x0")]


def test_a_constant_channel_warns_only_when_it_moves():
    checks = trained_on([np.full((20, 1), 5)])
    assert causes(checks, np.full((500, 1), 5.01)) == []
    assert causes(checks, [[6]]) == [("out_of_range", "x0")]


@pytest.mark.parametrize(
    ("trained", "declared", "warns"),
    [(50, 100, True), (50, 48, True), (50, 50.5, False), (50, None, False), (None, 100, False)],
)
def test_a_sample_rate_warns_only_if_both_are_known_and_differ(trained, declared, warns):
    checks = checks_of(RANGES, sample_rate=trained)
    [warnings] = checks.of_sequences([np.ones((1, 3), np.float32)], declared)
    assert [one.cause for one in warnings] == ["sample_rate"] * warns
    assert checks.warnings(checks.blank, 0, declared) == warnings


def test_warnings_are_bounded_and_say_how_many_channels_they_leave_out():
    checks = checks_of({f"x{index}": RANGES["plain"] for index in range(200)})
    far = np.full((1, 200), 9, np.float32)
    [warnings] = checks.of_sequences([far])
    assert len(warnings) == MOST_CHANNELS
    assert warnings[-1].detail.endswith(f"likewise {200 - MOST_CHANNELS} more of the channels")
    assert {len(one) for one in checks.of_sequences([far] * MOST_WARNINGS)} == {1}


@pytest.mark.parametrize("takes", [{"channels": ["x"]}, {"vocabulary": ["?", "a"]}])
def test_a_model_without_ranges_has_no_checks(takes):
    checks = Checks(Description(classes=["a", "b"], **takes))
    steps = np.full((99, 1), 1e9, np.float32) if "channels" in takes else np.ones(99, np.int64)
    assert checks.of_sequences([steps]) == [[]]
    assert checks.pack(checks.blank) == b""
