"""An int8 model is close to its source, and every way of running it gives the same answer."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import tcn_model
from tcn_model.engine.provider import CPU, Provider
from tcn_model.engine.selfcheck import run_plain
from tcn_model.errors import ModelFileError, QuantizationError
from tcn_model.quantizing import rounding
from tcn_model.quantizing.calibration import MOST_STEPS, sample
from tcn_model.quantizing.conversion import quantized
from tcn_model.spec import ChannelStatistics, Clamp, Compression, Description
from tcn_model.training.export import export
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, Trunk
from tests.architectures import CLASSES, VOCABULARY, pick
from tests.graphs import residual_model
from tests.processes import run, system_program

# Only the readout and the head round. One byte that differed would show as 1e-4 or more.
EXACT = {"rtol": 0, "atol": 2e-6}


def noise(random, lengths, channels=3):
    return [random.standard_normal((length, channels), np.float32) for length in lengths]


def unoptimised(content):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def check_every_path(source, model, sequences, random):
    plain = unoptimised(model.content)
    expected = [run_plain(plain, steps) for steps in sequences]
    together, floats = model.engine.classify(sequences), source.engine.classify(sequences)
    for steps, wanted, answer in zip(sequences, expected, together, strict=True):
        assert_allclose(answer, wanted, **EXACT)
        assert_allclose(model.engine.classify([steps])[0], wanted, **EXACT)
    errors = np.abs(np.vstack(expected) - np.vstack(floats))
    assert 0 < errors.mean() < 0.01

    stream, steps = model.stream(), max(sequences, key=len)
    while stream.offset < len(steps):
        chunk = steps[stream.offset :][: pick(random, 1, 1, 2, 5, 13)]
        answer = stream.push(model.reader.to_wire(chunk))
        wanted = run_plain(plain, steps[answer.start : answer.offset])
        assert_allclose(answer.values, np.atleast_2d(wanted)[-1], **EXACT)


@pytest.mark.parametrize("seed", range(18))
def test_file_batches_and_streams_agree_and_stay_near_the_source(seed):
    random = np.random.default_rng(seed)
    width = pick(random, 5, 16, 27, 64)
    channels = pick(random, 1, 3, 9, width)
    content = residual_model(
        random,
        [["none"], ["last"], ["mean", "max"]][seed % 3],
        width,
        kernel=pick(random, 2, 3, 5),
        channels=channels,
        activation=pick(random, "Relu", None),
    )
    source = tcn_model.Model(content, CPU)
    model = quantized(source, noise(random, [100] * 10, channels))
    check_every_path(source, model, noise(random, [300, 1, 2, 17, 19, 19], channels), random)


def exported(path, encoder, description):
    torch.manual_seed(0)
    network = Classifier(Trunk(encoder, [24, 24], 3, "batch"), [(0, "none")], nn.Linear(24, 3))
    export(network, description, path, pooled_window=40)
    return tcn_model.load(path, "cpu")


def test_gaps_clamps_and_logarithms_are_exact_too(tmp_path):
    statistics = ChannelStatistics(
        mean=(1, 0, 0),
        spread=(2, 30, 1),
        clamps=(Clamp(channel=2, low=-2, high=2),),
        compressions=(Compression(channel=1, knee=0.01, mean=0, spread=6),),
    )
    description = Description(
        classes=CLASSES, channels=tuple("xyz"), gaps=True, statistics=statistics
    )
    source = exported(tmp_path / "model.onnx", Scaling(statistics, gaps=True), description)
    random = np.random.default_rng(0)
    sequences = [np.float32([2, 30, 1]) * steps for steps in noise(random, [2000, 200, 3, 5])]
    model = quantized(source, sequences[:1])  # which has no gaps
    sequences[1][random.random((200, 3)) < 0.2] = np.nan
    check_every_path(source, model, sequences[1:], random)

    graph = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(model.content)).graph
    types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in graph.value_info}
    logarithms = {types[node.output[0]] for node in graph.node if node.op_type == "Log"}
    assert logarithms == {onnx.TensorProto.DOUBLE}


def test_a_token_model(tmp_path):
    description = Description(classes=CLASSES, vocabulary=VOCABULARY)
    source = exported(tmp_path / "model.onnx", nn.Embedding(len(VOCABULARY), 24), description)
    random = np.random.default_rng(0)
    sequences = [random.integers(len(VOCABULARY), size=length) for length in (1000, 100, 3, 5)]
    check_every_path(source, quantized(source, sequences[:1]), sequences[1:], random)


@pytest.fixture(scope="module")
def source():
    return tcn_model.Model(residual_model(np.random.default_rng(0), ["none"], 32), CPU)


@pytest.mark.parametrize("calibrated_on", [0, 1], ids=["silence", "noise"])
def test_values_far_beyond_the_calibration_saturate_alike_in_every_plan(source, calibrated_on):
    random = np.random.default_rng(0)
    model = quantized(source, [calibrated_on * steps for steps in noise(random, [500])])
    for scale in (1, 50, 1e15):
        steps = scale * noise(random, [40])[0]
        expected = run_plain(unoptimised(model.content), steps)
        assert_allclose(model.predict([steps])[0].values, expected, **EXACT)
        assert_allclose(model.stream().push(steps).values, expected[-1], **EXACT)


ON_ANOTHER_CPU = """
import sys, numpy, onnxruntime
steps = numpy.load(sys.argv[1])
feed = {"sequences": steps[None], "lengths": numpy.array([len(steps)])}
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    numpy.save(path, session.run(None, feed)[0][0])
"""


def test_a_cpu_without_vnni_gives_the_same_answers(source, tmp_path, monkeypatch):
    """Valgrind's CPU has AVX2 and no more. Weights of all 8 bits show that it does saturate."""
    valgrind = system_program("valgrind")
    [steps] = noise(np.random.default_rng(0), [200])
    np.save(tmp_path / "steps.npy", steps)
    ours = quantized(source, [steps / 2])
    monkeypatch.setattr(rounding, "LARGEST_WEIGHT", 127)
    monkeypatch.setattr("tcn_model.model.check_plans", lambda *_: None)
    models = {"ours": ours, "full": quantized(source, [steps / 2])}
    for name, model in models.items():
        (tmp_path / name).write_bytes(model.content)
    program = [valgrind, "--tool=none", sys.executable, "-c", ON_ANOTHER_CPU]
    run(*program, "steps.npy", *models, cwd=tmp_path)

    def error(name):
        stream = models[name].stream()  # which computes in float32, on any CPU
        expected = [stream.push(step[None]).values for step in steps]
        return np.abs(np.load(tmp_path / f"{name}.npy") - expected).max()

    assert error("ours") < EXACT["atol"]
    assert error("full") > 1e-3


def test_other_activations_are_refused():
    content = residual_model(np.random.default_rng(0), ["mean"], 16, activation="Tanh")
    with pytest.raises(QuantizationError, match="only ReLUs and sums"):
        quantized(tcn_model.Model(content, CPU), noise(np.random.default_rng(0), [50]))


def test_calibration_data_that_overflows_the_network_is_refused(source):
    with pytest.raises(tcn_model.InputError, match="overflow the network"):
        quantized(source, [np.full((50, 3), 3e38, np.float32)])


def test_it_stays_on_the_cpu_unless_a_gpu_was_demanded(source):
    content = quantized(source, noise(np.random.default_rng(0), [50])).content
    assert tcn_model.Model(content, Provider("cuda", "a GPU passed")).provider.name == "cpu"
    with pytest.raises(ModelFileError, match="runs on the CPU"):
        tcn_model.Model(content, Provider("cuda"))


def test_calibration_takes_a_bounded_sample_from_all_over_a_long_recording():
    recording = np.arange(20 * MOST_STEPS)
    taken = np.concatenate(sample([recording], field=100))
    assert MOST_STEPS <= len(taken) < 1.1 * MOST_STEPS
    assert np.histogram(taken, 4, (0, len(recording)))[0].min() > 0
