"""Torch, plain ONNX Runtime on the file, the batch plans and the stream plans all agree."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.engine.bindings import BoundPlan
from tcn_model.engine.provider import CPU, Provider
from tcn_model.engine.selfcheck import run_plain
from tcn_model.streams.playback import play
from tests.architectures import CUDA_ON_CPU


class TinyTiles(Provider):
    """Cuts even short inputs into many tiles and pieces."""

    tile_values = 500


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.fixture(
    params=["cpu", "cuda-plans", "tiny-tiles", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def model(request, case):
    if request.param in ("cpu", "cuda"):
        try:
            return tcn_model.load(case.path, request.param)
        except tcn_model.ProviderError:
            pytest.skip("there is no CUDA device")
    provider = CUDA_ON_CPU if request.param == "cuda-plans" else TinyTiles("cpu")
    return tcn_model.Model(case.path.read_bytes(), provider, threads=2)


def test_the_references_tell_inputs_apart(case):
    """Otherwise every comparison below would pass for nothing."""
    random = np.random.default_rng(0)
    answers = [case.expected_at(case.signal(random, 20), 20, 20) for _ in range(10)]
    assert np.ptp(answers, axis=0).max() > 0.01


@pytest.mark.parametrize("filler", [0, 1e6, np.nan])
def test_the_file_alone_matches_torch_whatever_the_padding_holds(case, filler):
    random = np.random.default_rng(1)
    sequences = [case.signal(random, length) for length in (17, 500, 1, 2)]
    padding = filler if sequences[0].dtype == np.float32 else 10**9
    padded = np.full((4, *sequences[1].shape), padding, sequences[0].dtype)
    for row, steps in zip(padded, sequences, strict=True):
        row[: len(steps)] = steps
    session = onnxruntime.InferenceSession(case.path, providers=["CPUExecutionProvider"])
    lengths = np.array([len(steps) for steps in sequences])
    [answers] = session.run(["probabilities"], {"sequences": padded, "lengths": lengths})
    assert np.isfinite(answers).all()
    for answer, steps in zip(answers, sequences, strict=True):
        assert_close(answer[: len(steps)] if answer.ndim == 2 else answer, case.expected(steps))


def test_batches_match_torch(case, model):
    random = np.random.default_rng(2)
    field = model.spec.receptive_field
    mixed = [1, 2, 3, field, field + 1, max(field - 1, 1), *random.integers(1, 300, 12)]
    for lengths in (mixed, [1], [23] * 5):
        sequences = [case.signal(random, length) for length in lengths]
        answers = model.predict([case.as_sent(steps) for steps in sequences])
        for answer, steps in zip(answers, sequences, strict=True):
            assert_close(answer.values, case.expected(steps))


def test_a_stream_gives_the_batch_answer_however_it_is_chunked(case, model):
    random = np.random.default_rng(3)
    field = model.spec.receptive_field
    steps = case.signal(random, 2 * field + 60)
    windows = [None, model.spec.stride, 10**6] if model.spec.readout == "pooled" else [None]
    for window in windows:
        for sizes in ([1], [7], [max(field - 1, 1), 1], [field + 1, 1, 2], range(1, 50)):
            stream = model.stream(window)
            while stream.offset < len(steps):
                chunk = steps[stream.offset :][: random.choice(sizes)]
                answer = stream.push(case.as_sent(chunk))
                assert answer.start == case.start_at(answer.offset, stream.window)
                if answer.offset < 10 or len(chunk) > 1 or random.random() < 0.2:
                    expected = case.expected_at(steps, answer.offset, stream.window)
                    assert_close(answer.values, expected)


def test_answers_inside_a_chunk_match_torch(case, model):
    random = np.random.default_rng(4)
    steps, window = case.signal(random, 400), model.spec.window
    steps = model.reader.read(case.as_sent(steps))
    also = [1, 2, 9, 10, 33, 34, 284, 286, 400]
    for every in (1, 37):
        offsets = sorted({*range(every, 401, every), *also})
        answers = np.concatenate(list(play(model.table, model.engine, steps, window, every, also)))
        for answer, at in list(zip(answers, offsets, strict=True))[:: 1 + 12 // every]:
            assert_close(answer, case.expected_at(steps, at, window))


@pytest.mark.parametrize("cache_bytes", [2**24, 0], ids=["roomy", "evicting"])
def test_interleaved_streams_each_match_their_own_steps(case, cache_bytes):
    random = np.random.default_rng(5)
    model = tcn_model.load(case.path, "cpu", cache_bytes=cache_bytes)
    signals = {model.stream(): case.signal(random, 400) for _ in range(8)}
    for turn in range(24):
        if turn == 10:  # its slot goes to a newcomer
            signals.popitem()
            signals[model.stream()] = case.signal(random, 400)
        streams = [stream for stream in signals if random.random() < 0.7] or list(signals)
        sizes = random.integers(1, 2 if turn % 2 else 14, len(streams))
        chunks = [signals[one][one.offset :][:n] for one, n in zip(streams, sizes, strict=True)]
        answers = model.push(streams, [case.as_sent(chunk) for chunk in chunks])
        for stream, answer in zip(streams, answers, strict=True):
            expected = case.expected_at(signals[stream], stream.offset, stream.window)
            assert_close(answer.values, expected)


def test_threads_share_a_model_that_is_short_of_slots(case_named):
    case = case_named("last")
    model = tcn_model.load(case.path, "cpu", cache_bytes=0)

    def play(seed):
        steps, stream = case.signal(np.random.default_rng(seed), 150), model.stream()
        return steps, [stream.push(step[None]) for step in steps][-1]

    with ThreadPoolExecutor(8) as pool:
        for steps, answer in pool.map(play, range(8)):
            assert_close(answer.values, case.expected(steps))


@pytest.mark.parametrize("name", ["pooled", "last", "steps", "frames-pooled", "frames-steps"])
def test_a_very_long_sequence_matches_torch(case_named, name):
    case, random = case_named(name), np.random.default_rng(6)
    sequences = [case.signal(random, length) for length in (5, 250_000, 7)]
    for answer, steps in zip(tcn_model.load(case.path).predict(sequences), sequences, strict=True):
        assert_close(answer.values, case.expected(steps))


@pytest.mark.parametrize("length", [40_000, 300_000])
def test_a_mean_does_not_drift_over_a_long_flat_signal(case_named, length):
    case = case_named("pooled")
    model, steps = tcn_model.load(case.path), np.full((length, 3), 0.7, np.float32)
    answers = [
        run_plain(CPU.open(case.path.read_bytes()), steps),
        model.predict([steps])[0].values,
        model.predict([steps, steps[:-1]])[0].values,
        model.stream(length).push(steps).values,
    ]
    assert_allclose(answers, [case.expected(steps)] * 4, rtol=0, atol=5e-6)


@pytest.mark.parametrize("name", ["pooled", "last", "steps"])
def test_an_endless_stream_forgets_its_past_and_keeps_its_size(case_named, name):
    case = case_named(name)
    stream = tcn_model.load(case.path).stream()
    old, new = np.full((20, 3), 3, np.float32), np.full((stream.window, 3), -2, np.float32)
    for _ in range(4_500):
        stream.push(old)
    tracemalloc.start()
    for _ in range(500):
        stream.push(old)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500 * old.nbytes / 4
    assert_close(stream.push(new).values, case.expected_at(new, len(new), len(new)))


@pytest.mark.parametrize("name", ["pooled", "last", "steps"])
def test_a_cached_step_runs_one_row_and_many_streams_share_a_run(case_named, name, monkeypatch):
    model = tcn_model.load(case_named(name).path, "cpu")
    streams = [model.stream(10**6 if name == "pooled" else None) for _ in range(50)]
    for _ in range(200):
        model.push(streams, np.ones((50, 1, 3), np.float32))

    rows, run = [], BoundPlan.run

    def counting(plan, feed):
        rows.append(len(feed["steps"]))
        return run(plan, feed)

    monkeypatch.setattr(BoundPlan, "run", counting)
    model.push(streams, np.ones((50, 1, 3), np.float32))
    assert rows == [50]
