"""A stream gives the graph's answers whichever plans its steps take, and takes the cheap ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.caches import Caches
from tcn_model.engine.history import History
from tcn_model.engine.provider import CPU, Provider
from tcn_model.engine.selfcheck import run_plain
from tcn_model.engine.solo import STREAK
from tcn_model.engine.stepper import Advance
from tcn_model.engine.tape import Tape
from tcn_model.graph.model_file import join
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.spec import Description
from tests.architectures import CLASSES, CUDA_ON_CPU, pick
from tests.graphs import random_model, weights


class Player:
    """A stream of noise, which checks each answer against the file's own graph."""

    def __init__(self, model, plain, seed):
        self.model, self.plain = model, plain
        self.random = np.random.default_rng(seed)
        self.steps = model.reader.no_steps
        self.history = History(model.spec.window, self.steps)

    def propose(self, size, share_wanted=1.0):
        offset = len(self.steps)
        chunk = self.random.standard_normal((size, self.steps.shape[1]), np.float32)
        wanted = offset + 1 + np.flatnonzero(self.random.random(size) < share_wanted)
        return Advance(self, offset, self.history, chunk, wanted.tolist())

    def accept(self, advance, answers):
        self.steps = np.concatenate([self.steps, advance.steps])
        self.history.extend(advance.steps)
        assert len(answers) == len(advance.wanted)
        for at, answer in list(zip(advance.wanted, answers, strict=True))[::-7]:
            expected = run_plain(self.plain, self.steps[max(0, at - self.history.window) : at])
            assert_allclose(answer, np.atleast_2d(expected)[-1], atol=1e-4)

    def play(self, size, share_wanted=1.0):
        advance = self.propose(size, share_wanted)
        self.accept(advance, *self.model.engine.advance([advance]))


def players(content, count, provider=CPU, cache_bytes=0):
    model, plain = tcn_model.Model(content, provider, 1, cache_bytes), CPU.open(content)
    return [Player(model, plain, seed) for seed in range(count)]


@pytest.fixture
def calls(monkeypatch):
    """The name of each plan that runs."""
    names = []
    plans = {"tape": (Tape, "step"), "batch": (BatchRunner, "_open_plan")}
    plans |= {name: (Caches, name) for name in ("lone_step", "step", "chunk", "clear")}
    for name, (kind, method) in plans.items():
        run = getattr(kind, method)

        def spy(*arguments, name=name, run=run):
            names.append(name)
            return run(*arguments)

        monkeypatch.setattr(kind, method, spy)
    return names


@pytest.mark.parametrize("seed", range(40))
def test_no_mix_of_steps_chunks_silences_and_failures_changes_an_answer(seed):
    random = np.random.default_rng(seed)
    provider = CUDA_ON_CPU if seed % 4 == 0 else CPU
    cache_bytes = 2**22 if seed % 3 else 0  # with none, there are fewer slots than streams
    first, *others = players(random_model(random), 11, provider, cache_bytes)
    engine = first.model.engine
    for _ in range(14):
        match pick(random, "alone", "alone", "chunk", "silent", "together", "failed", "shrunk"):
            case "alone":
                for _ in range(random.integers(STREAK, 4 * STREAK)):
                    first.play(1)
            case "chunk":
                first.play(pick(random, 2, 9, 300), pick(random, 0.01, 0.3, 1))
            case "silent":
                for _ in range(random.integers(1, 4)):
                    first.play(pick(random, 1, 5, 70), 0)
            case "together":
                chosen = [one for one in (first, *others) if random.random() < 0.8]
                advances = [one.propose(pick(random, 1, 1, 4, 11), 0.7) for one in chosen]
                for one, *outcome in zip(chosen, advances, engine.advance(advances), strict=True):
                    one.accept(*outcome)
            case "failed":  # run, and then refused, so that other steps take their place
                engine.advance([first.propose(pick(random, 1, 1, 3))])
                first.play(pick(random, 1, 3), pick(random, 0, 1))
            case "shrunk":
                engine.shrink_caches()
        first.play(1)


@pytest.mark.parametrize("name", ["last", "steps"])
def test_a_stream_on_its_own_takes_the_tape_and_streams_in_turn_do_not(case_named, name, calls):
    one, other = players(case_named(name).path.read_bytes(), 2)
    for _ in range(STREAK):
        one.play(1)
    calls.clear()
    for _ in range(100):
        one.play(1)
    assert calls == ["tape"] * 100

    for turn in range(3 * STREAK):
        other.play(1)
        one.play(1)
        if turn == 0:
            calls.clear()
    assert set(calls) == {"lone_step"}


@pytest.mark.parametrize("share_wanted", [0, 1])
def test_a_refused_step_leaves_no_trace_on_the_tape(case_named, share_wanted):
    [player] = players(case_named("last").path.read_bytes(), 1)
    for position in range(20):
        for _ in range(STREAK + position):
            player.play(1)
        player.model.engine.advance([player.propose(1)])
        player.play(1, share_wanted)
        player.play(1)


def test_threads_that_take_the_tape_from_each_other_keep_their_own_answers(case_named, calls):
    def play(player):
        for _ in range(300):
            player.play(1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(play, players(case_named("last").path.read_bytes(), 12)))
    assert {"tape", "lone_step"} <= set(calls)


@pytest.mark.parametrize("name", ["last", "steps", "pooled"])
def test_steps_between_answers_run_together_at_the_next(case_named, name, calls):
    [player] = players(case_named(name).path.read_bytes(), 1)
    player.play(1)
    calls.clear()
    for _ in range(5):
        player.play(1, share_wanted=0)
    assert calls == []
    advance = player.propose(1)
    assert player.model.engine._stepper.steps_to_run(advance) == 6
    player.play(1)
    assert calls == ["chunk"]


@pytest.mark.parametrize("name", ["last", "steps"])
def test_a_chunk_far_longer_than_the_window_takes_the_batch_plan(case_named, name, calls):
    [player] = players(case_named(name).path.read_bytes(), 1)
    advance = player.propose(20 * player.history.window)
    advance.wanted = advance.wanted if name == "steps" else advance.wanted[-1:]
    calls.clear()
    player.accept(advance, *player.model.engine.advance([advance]))
    assert calls == ["batch"]
    player.play(1)


class FreeRuns(Provider):
    """Makes it worth sharing even a small model's windows."""

    run_overhead = 0


def deep_pooled_model(random):
    """A chain of residual blocks, most of which reach only a little way into the window."""
    trunk, head, width = GraphWriter(), GraphWriter(), pick(random, 5, 16)
    node = trunk.node

    def convolve(x, inputs, dilation):
        kernel = pick(random, 2, 3)
        filters, bias = weights(random, width, inputs, kernel), weights(random, width)
        pads = [(kernel - 1) * dilation, 0]
        return node("Conv", x, filters, bias, dilations=[dilation], pads=pads)

    x = convolve(node("Transpose", trunk.input("x", FLOAT, ["n", "t", 3]), perm=[0, 2, 1]), 3, 1)
    for dilation in (1, 2, 1, 30):
        x = node("Tanh", node("Add", x, convolve(x, width, dilation)))
    trunk.output("y", node("Transpose", x, perm=[0, 2, 1]))
    features = head.input("features", FLOAT, ["rows", width])
    logits = head.node("MatMul", features, 8 * weights(random, len(CLASSES), width).T)
    head.output("answer", head.node("Softmax", logits))
    description = Description(classes=CLASSES, channels=("x", "y", "z"))
    return join(trunk.finish(), [pick(random, "mean", "max")], head.finish(), description, 100)


@pytest.mark.parametrize("seed", range(12))
def test_full_windows_that_overlap_each_get_their_own_batch_answer(seed):
    random = np.random.default_rng(seed)
    everyone = players(deep_pooled_model(random), 5, FreeRuns("cpu"), pick(random, 2**15, 2**22))
    engine = everyone[0].model.engine
    assert engine.shares_windows
    for _ in range(40):
        chosen = [one for one in everyone if random.random() < 0.8]
        sizes = [pick(random, 1, 1, 7, 25, 25, 130) for _ in chosen]
        advances = [
            one.propose(size, pick(random, 0, 1.5 / size, 1))
            for one, size in zip(chosen, sizes, strict=True)
        ]
        for one, *outcome in zip(chosen, advances, engine.advance(advances), strict=True):
            if random.random() < 0.85:  # or else it is refused
                one.accept(*outcome)
        pick(random, engine.shrink_caches, *[engine.regrow_caches] * 12)()


def test_overlapping_windows_run_the_early_layers_on_few_of_their_steps(monkeypatch):
    content = deep_pooled_model(np.random.default_rng(0))
    model = tcn_model.Model(content, FreeRuns("cpu"))
    stream, steps = model.stream(), np.random.default_rng(0).standard_normal((300, 3), np.float32)
    for chunk in np.split(steps[:200], 20):
        stream.push(chunk)
    raw_steps, run = [], BatchRunner.run

    def spy(runner, sequences):
        raw_steps.extend(len(one) for one in sequences if one.shape[1] == 3)
        return run(runner, sequences)

    monkeypatch.setattr(BatchRunner, "run", spy)
    answer = stream.push(steps[200:210])
    assert 10 < sum(raw_steps) < 40
    assert_allclose(answer.values, run_plain(CPU.open(content), steps[110:210]), atol=1e-5)
    del stream
    assert not model.engine._overlaps._kept


@pytest.mark.parametrize("seed", range(12))
def test_a_step_of_many_streams_answers_each_from_its_own_past(seed):
    random = np.random.default_rng(seed)
    everyone = players(random_model(random), 60, cache_bytes=2**26)
    for turn in range(9):
        sizes = random.integers(1, 2 if turn else 40, len(everyone))
        advances = [one.propose(size) for one, size in zip(everyone, sizes, strict=True)]
        answers = everyone[0].model.engine.advance(advances)
        for one, *outcome in zip(everyone, advances, answers, strict=True):
            one.accept(*outcome)
