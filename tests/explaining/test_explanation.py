"""Evidence lands on a planted pattern, adds up, and costs no more than was said beforehand."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model import InputError
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.provider import CPU
from tcn_model.explaining import explanation as limits
from tcn_model.explaining.explanation import Explainer, Focus, LogOdds
from tcn_model.graph.model_file import cut
from tcn_model.spec import ChannelStatistics, Description
from tests.linear_models import write_linear_model
from tests.training.tasks import dataset_of, fit

CLASSES = ("calm", "spike")


def ask(path, steps, **focus):
    model = tcn_model.load(path, "cpu", threads=1)
    explainer = Explainer(model.content, model.spec, CPU, threads=1)
    [question] = explainer.questions([steps], model.engine.classify([steps]), Focus(**focus))
    return explainer, question


def explain(path, steps, **focus):
    explainer, question = ask(path, steps, **focus)
    return explainer.explain([question])[0]


def stretches_over(found, start, end):
    return (found.edges[1:] > start) & (found.edges[:-1] < end)


def share_on(found, start, end, channel=slice(None)):
    """Of all the evidence, for or against, the part that speaks for the label from this place."""
    placed = found.evidence[stretches_over(found, start, end), channel]
    return placed.sum() / np.abs(found.evidence).sum()


def spike_detector(folder, reduction="max", channels=4, gain=1.0, **facts):
    """Channel 2 speaks for "spike", and no other says anything."""
    weights = np.zeros((channels, 2))
    weights[2, 1] = gain
    names = tuple(f"c{index}" for index in range(channels))
    description = Description(classes=CLASSES, channels=names, **facts)
    return write_linear_model(folder / "spikes.onnx", description, weights, reduction)


def noise(length, channels=4):
    return np.random.default_rng(0).normal(0, 0.05, (length, channels)).astype(np.float32)


@pytest.mark.parametrize(("length", "channels"), [(9, 4), (300, 4), (20_000, 3), (200, 300)])
def test_evidence_lands_on_a_spike(tmp_path, length, channels):
    steps, at = noise(length, channels), length // 3
    steps[at, 2] = 5
    found = explain(spike_detector(tmp_path, channels=channels), steps)
    assert (found.label, found.step) == ("spike", None)
    assert share_on(found, at, at + 1, 2) > 0.9
    assert max(found.by_channel, key=found.by_channel.get) == "c2"


@pytest.mark.parametrize("thresholds", [None, (0.6, 0.6)])
@pytest.mark.parametrize("places", [(50,), (50, 200), (20, 150, 280)])
def test_repeats_share_the_evidence_though_the_probability_is_1(tmp_path, places, thresholds):
    path = spike_detector(tmp_path, gain=1000, thresholds=thresholds)
    steps = noise(300)
    steps[places, 2] = 5
    assert tcn_model.load(path).predict([steps])[0].probabilities["spike"] == 1
    found = explain(path, steps)
    assert found.log_odds == pytest.approx(5000)
    shares = [share_on(found, at, at + 1, 2) for at in places]
    assert sum(shares) > 0.9
    assert min(shares) > 0.6 / len(places)


def test_an_additive_model_gets_each_value_s_own_part(tmp_path):
    statistics = ChannelStatistics(mean=(100, -3, 7), spread=(1, 1, 1))
    description = Description(classes=CLASSES, channels=tuple("xyz"), statistics=statistics)
    weights = np.array([[0, 0.5], [1, -1], [0, 0]])
    path = write_linear_model(tmp_path / "sum.onnx", description, weights, "mean")
    changes = 20 * noise(10, 3)
    found = explain(path, np.float32(changes + statistics.mean), label="calm")
    assert_allclose(found.evidence, changes * (weights[:, 0] - weights[:, 1]) / 10, atol=1e-4)


def test_evidence_lands_on_a_token(tmp_path):
    description = Description(classes=CLASSES, vocabulary=("?", "read", "panic"))
    weights = [[0, 0], [0.1, 0], [0, 6]]
    tokens = np.ones(40, np.int64)
    tokens[17] = 2
    found = explain(write_linear_model(tmp_path / "logs.onnx", description, weights, "max"), tokens)
    assert share_on(found, 17, 18) > 0.9
    assert set(found.to_wire()) == {"label", "log_odds", "blank_log_odds", "edges", "by_time"}


def test_a_trained_model_s_evidence_lands_on_the_burst_that_it_learnt(tmp_path):
    random = np.random.default_rng(0)
    burst = 4 * np.sin(np.arange(8) * np.pi / 2 + 0.7)
    sequences, labels = random.normal([10, -5, 0], 0.5, (96, 96, 3)), np.arange(96) % 2
    for steps in sequences[1::2]:
        at = random.integers(88)
        steps[at : at + 8, 1] += burst
    outcome = fit(dataset_of(sequences, labels), width=8, levels=2, epochs=20)
    assert outcome.validation.scores.accuracy == 1
    outcome.write(tmp_path / "m.onnx")

    for places in [(12,), (70,), (20, 60)]:
        steps = np.float32(random.normal([10, -5, 0], 0.5, (96, 3)))
        for at in places:
            steps[at : at + 8, 1] += burst
        found = explain(tmp_path / "m.onnx", steps)
        assert found.label == "1"
        shares = [share_on(found, at, at + 8, 1) for at in places]
        assert min(shares) > 0.4 / len(places)  # each on a 36th of the values
        assert max(found.by_channel, key=found.by_channel.get) == "channel_1"


@pytest.mark.parametrize("name", ["pooled", "last", "steps", "gaps", "tokens"])
def test_evidence_adds_up_to_the_network_s_own_log_odds(case_named, name):
    case = case_named(name)
    steps = case.signal(np.random.default_rng(0), 150)
    found = explain(case.path, steps)
    blank = np.full_like(steps, 0 if name == "tokens" else 0.25)
    for given, stated in [(steps, found.log_odds), (blank, found.blank_log_odds)]:
        answer = case.expected(given)
        answer = answer if found.step is None else answer[found.step]
        probability = answer[case.description.classes.index(found.label)]
        assert stated == pytest.approx(np.log(probability / (1 - probability)), abs=1e-3)
    assert found.evidence.sum() == pytest.approx(found.log_odds - found.blank_log_odds)
    assert found.edges[-1] == (150 if found.step is None else found.step + 1)


def test_a_per_step_model_explains_its_surest_unusual_step_unless_told_another(tmp_path):
    steps = noise(50) - 1
    steps[[10, 30], 2] = 2, 3
    path = spike_detector(tmp_path, "none")
    for focus, expected in [
        ({}, ("spike", 30, [30, 31])),
        ({"step": 10}, ("spike", 10, [10, 11])),
        ({"step": 10, "label": "calm"}, ("calm", 10, [10, 11])),
    ]:
        found = explain(path, steps, **focus)
        assert (found.label, found.step, found.edges.tolist()) == expected
    assert explain(path, steps[:10]).step == 9
    steps[5:, 2] = 2  # now the commonest label, but still not the background
    assert explain(spike_detector(tmp_path, "none", background="calm"), steps).step == 5


def test_a_head_with_no_softmax_to_remove_gives_the_same_log_odds(tmp_path):
    parts = cut(spike_detector(tmp_path).read_bytes())
    head = onnx.ModelProto.FromString(parts.head.SerializeToString())
    [output] = head.graph.output
    head.graph.node.append(onnx.helper.make_node("Abs", [output.name], ["hidden"]))
    output.name = "hidden"
    sequences = [np.full((3, 4), value, np.float32) for value in (-2, 7, 1e6)]
    *usual, huge = LogOdds(replace(parts, head=head), CPU, 1).of(1, sequences)
    assert_allclose(usual, [-2, 7], atol=1e-4)
    assert 50 < huge < np.inf


@pytest.mark.parametrize(("length", "channels"), [(1, 3), (40, 3), (700, 40), (2**15, 3)])
def test_the_cost_is_known_beforehand(tmp_path, monkeypatch, length, channels):
    explainer, question = ask(spike_detector(tmp_path, channels=channels), noise(length, channels))
    lengths, run = [], BatchRunner.run

    def counting(runner, sequences):
        lengths.extend(map(len, sequences))
        return run(runner, sequences)

    monkeypatch.setattr(BatchRunner, "run", counting)
    explainer.explain([question])
    assert set(lengths) == {length}
    assert 0.9 * question.runs <= len(lengths) <= question.runs <= limits.MOST_RUNS


@pytest.mark.parametrize(
    ("reduction", "length", "focus", "words"),
    [
        ("max", 2**15 + 1, {}, r"sequences\[0\]: expected at most 32,768 steps to explain"),
        ("max", 5, {"label": "dip"}, "expected one of calm, spike, got 'dip'"),
        ("max", 5, {"step": 1}, "labels whole sequences"),
        ("none", 5, {"step": 5}, "expected below 5"),
    ],
)
def test_what_cannot_be_explained_is_refused_in_words(tmp_path, reduction, length, focus, words):
    with pytest.raises(InputError, match=words):
        ask(spike_detector(tmp_path, reduction), noise(length), **focus)
