"""A GPU's plans and logic, on the CPU provider; and with a device, on that."""

import gc
import logging
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model import ProviderError
from tcn_model.engine import provider as providers
from tcn_model.engine.cuda import CudaGraph
from tcn_model.engine.device_thread import confine
from tcn_model.engine.provider import CPU, Cuda, choose_provider
from tcn_model.engine.selfcheck import run_plain
from tcn_model.graph.model_file import cut, serialize
from tests.architectures import CUDA_ON_CPU, random_case
from tests.graphs import residual_model

FORMS = ["pooled", "gaps", "last-tokens", "steps"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def provider(request):
    if request.param == "cuda" and choose_provider("auto").name != "cuda":
        pytest.skip("there is no CUDA device")
    return replace(CUDA_ON_CPU, name=request.param)


@pytest.fixture
def opened(monkeypatch):
    """Each plan that is opened, with its provider and settings. All run on the CPU."""
    calls, open_ = [], providers._open

    def spy(graph, few_shapes, provider, settings):
        calls.append((graph, provider, settings))
        return open_(graph, few_shapes, "CPUExecutionProvider", {})

    monkeypatch.setattr(providers, "_open", spy)
    monkeypatch.setattr(Cuda, "allocate", providers.Provider.allocate)
    return calls


def largest_error(case, model, counts=(1, 2, 4, 5, 9)):
    """Over batches and streams on both sides of every captured shape."""
    random, window = np.random.default_rng(0), model.spec.window
    plain, errors = CPU.open(model.content), []
    for count in counts:
        for longest in (2, -(-window // 2), window // 2 + 2, window, window + 1):
            lengths = [longest, *random.integers(1, longest + 1, count - 1)]
            sequences = [case.signal(random, length) for length in lengths]
            for answer, steps in zip(model.engine.classify(sequences), sequences, strict=True):
                errors.append(np.abs(answer - run_plain(plain, steps)).max())
        streams = {model.stream(): case.signal(random, 8) for _ in range(count)}
        for start, end in [(0, 1), (1, 2), (2, 6), (6, 7), (7, 8)]:
            chunks = [case.as_sent(steps[start:end]) for steps in streams.values()]
            answers = model.push(list(streams), chunks)
        for answer, steps in zip(answers, streams.values(), strict=True):
            errors.append(np.abs(answer.values - np.atleast_2d(run_plain(plain, steps))[-1]).max())
    return np.max(errors)


@pytest.mark.parametrize("name", FORMS)
def test_captured_shapes_and_all_others_give_the_files_answers(case_named, name, provider):
    case = case_named(name)
    model = tcn_model.Model(case.path.read_bytes(), provider, cache_bytes=2**22)
    batches, steps = model.engine.cuda_graphs()
    assert (len(batches), steps) == (4, [2, 6])
    assert largest_error(case, model) < 1e-4


@pytest.mark.parametrize("name", FORMS)
def test_float16_rounds_the_answers_a_little(case_named, name, provider):
    case = case_named(name)
    model = tcn_model.Model(case.path.read_bytes(), replace(provider, precision="fp16"), 1, 2**22)
    assert 2e-6 < largest_error(case, model, [3]) < 0.02


def test_float16_takes_readings_beyond_its_own_range(tmp_path, provider):
    case = random_case(tmp_path / "model.onnx", 0, [(3, "mean")], spread=1e6)
    model = tcn_model.Model(case.path.read_bytes(), replace(provider, precision="fp16"), 1, 2**22)
    steps = 1e6 * case.signal(np.random.default_rng(0), 30)
    assert_allclose(model.predict([steps])[0].values, case.expected(steps), atol=0.02)


def test_small_runs_replay_a_graph_and_long_ones_do_not(case_named, monkeypatch):
    model = tcn_model.Model(case_named("pooled").path.read_bytes(), CUDA_ON_CPU)
    shapes, run = [], CudaGraph.run

    def spy(graph, feed):
        shapes.append(next(iter(feed.values())).shape[:-1])
        return run(graph, feed)

    monkeypatch.setattr(CudaGraph, "run", spy)
    for count, length in [(1, 7), (3, 21), (5, 40), (1, 41)]:
        model.predict(np.ones((count, length, 3), np.float32))
    for count in (1, 3, 7):
        model.push([model.stream() for _ in range(count)], np.ones((count, 1, 3), np.float32))
    assert shapes == [(1, 20), (4, 40), (4, 40), (1, 40), (2,), (6,), (6,), (6,)]


@pytest.mark.parametrize("name", FORMS)
def test_no_length_makes_cudnn_plan_again(case_named, name, opened, tmp_path):
    case = case_named(name)
    content = case.path.read_bytes()
    opened.clear()
    model = tcn_model.Model(content, replace(CUDA_ON_CPU, name="cuda"))
    plans = [(plan, settings) for plan, _, settings in opened if settings]
    largest_error(case, model, [1, 5])
    assert sum(bool(settings) for _, _, settings in opened) == len(plans)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    for plan, settings in plans:
        onnxruntime.InferenceSession(plan.SerializeToString(), options, ["CPUExecutionProvider"])
        operators = {node.op_type for node in onnx.load(tmp_path / "folded.onnx").graph.node}
        # Shapes are worked out on the host, where a CUDA graph can't follow.
        barred = {"Shape", "Range"} if settings["enable_cuda_graph"] == "1" else {"Conv"}
        assert not operators & barred


@pytest.mark.parametrize(
    ("choice", "tf32"), [("auto", "0"), ("cuda", "0"), ("cuda-tf32", "1"), ("cuda-fp16", "1")]
)
def test_tf32_is_off_unless_it_is_asked_for(case_named, opened, monkeypatch, choice, tf32):
    content = case_named("last").path.read_bytes()
    monkeypatch.setattr(providers, "_cuda_fault", lambda: None)
    provider = choose_provider.__wrapped__(choice)
    tcn_model.Model(content, replace(provider, captured_batches=(1,), captured_steps=(2,)))
    assert {settings["use_tf32"] for _, _, settings in opened if settings} == {tf32}


@pytest.mark.parametrize("fault", ["refused", "stale"])
def test_a_graph_that_fails_is_reported_and_left_out(case_named, monkeypatch, caplog, fault):
    case, run = case_named("pooled"), CudaGraph.run

    def faulty(graph, feed):
        if fault == "refused":
            raise RuntimeError("not every node is on the device")
        return graph.__dict__.setdefault("first", run(graph, feed))

    monkeypatch.setattr(CudaGraph, "run", faulty)
    with caplog.at_level(logging.WARNING):
        model = tcn_model.Model(case.path.read_bytes(), CUDA_ON_CPU)
    assert caplog.text.count("Running without a CUDA graph") == 6
    assert model.engine.cuda_graphs() == ([], [])
    assert largest_error(case, model, [1, 3]) < 1e-4


def test_one_thread_runs_the_device_for_all_callers(case_named, provider, monkeypatch):
    case = case_named("last")
    model = tcn_model.Model(case.path.read_bytes(), provider, cache_bytes=0)
    threads = set()
    for name in ("run", "run_with_iobinding"):
        method = getattr(onnxruntime.InferenceSession, name)

        def spy(*arguments, method=method):
            threads.add(threading.current_thread().name)
            return method(*arguments)

        monkeypatch.setattr(onnxruntime.InferenceSession, name, spy)

    def play(seed):
        steps, stream = case.signal(np.random.default_rng(seed), 20), model.stream()
        streamed = [stream.push(step[None]) for step in steps][-1]
        return steps, streamed.values, model.predict([steps] * (seed + 1))[0].values

    with ThreadPoolExecutor(6) as pool:
        for steps, *answers in pool.map(play, range(12)):
            assert_allclose(answers, [case.expected(steps)] * 2, atol=1e-4)
    assert threads == {"device"}


def test_device_memory_is_freed_on_the_devices_thread():
    class Memory:
        def wait(self, event):
            assert event.wait(30)

    freed_on, dropped, done = [], threading.Event(), threading.Event()
    memory, other = confine(Memory), confine(Memory)
    weakref.finalize(memory._target, lambda: freed_on.append(threading.current_thread().name))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(other.wait, dropped)  # as during a capture
        del memory
        gc.collect()
        dropped.set()
        busy.result()
    done.set()
    other.wait(done)
    assert freed_on == ["device"]


def test_no_graph_is_captured_for_more_streams_than_have_slots(case_named, provider):
    provider = replace(provider, captured_batches=(), captured_steps=(2, 512, 4096))
    model = tcn_model.Model(case_named("last").path.read_bytes(), provider, cache_bytes=2**17)
    [small, large] = model.engine.cuda_graphs()[1]
    assert small == 2 < large < 512


def test_no_run_holds_more_than_the_bound_on_scratch_memory(monkeypatch):
    """An arena keeps its peak. Short sequences are the worst, since padding dwarfs them."""
    monkeypatch.setattr(providers, "_MOST_STREAM_VALUES", 2**16)
    monkeypatch.setattr(Cuda, "tile_values", 2**16)
    content = residual_model(np.random.default_rng(0), ["mean"], width=16, levels=6)
    model = tcn_model.Model(content, Cuda("cpu"), cache_bytes=2**26)
    batches, steps = model.engine.cuda_graphs()
    taps, reach = 3 * 16, 2 * 32
    assert 2**15 < max(count * length * 16 for count, length in batches) <= 2**16
    assert 2**15 < max(steps) * 11 * taps <= 2**16

    shapes, run = [], onnxruntime.InferenceSession.run

    def spy(session, names, feed):
        shapes.append(feed["sequences"].shape)
        return run(session, names, feed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", spy)
    assert len(model.predict(np.ones((200, 61, 3), np.float32))) == 200
    assert max(count * (length + reach) * taps for count, length, _ in shapes) <= 2**16


def test_celu_is_computed_by_operators_that_cuda_has(opened):
    random = np.random.default_rng(0)
    file = onnx.load_model_from_string(residual_model(random, ["mean"], 8, activation="Celu"))
    spec = cut(file.SerializeToString()).spec
    for node in file.graph.node:
        if node.op_type == "Celu":
            node.attribute.append(onnx.helper.make_attribute("alpha", 0.3))
    content = serialize(file, spec)
    model = tcn_model.Model(content, replace(CUDA_ON_CPU, name="cuda"), cache_bytes=2**22)
    on_cuda = [plan for plan, _, settings in opened if settings]
    assert "Celu" not in {node.op_type for plan in on_cuda for node in plan.graph.node}
    steps = random.standard_normal((50, 3), np.float32)
    assert_allclose(
        model.predict([steps])[0].values, run_plain(CPU.open(content), steps), atol=1e-5
    )


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (None, None),
        ("Conv", "cuDNN is unavailable"),
        ("MatMul", "CUBLAS failure"),
        ("Abs", "no kernel image is available"),
    ],
)
def test_the_probe_blames_a_missing_library_before_any_model_loads(monkeypatch, operator, cause):
    open_ = providers._open

    def open_without(graph, few_shapes, *_):
        if operator in {node.op_type for node in graph.graph.node}:
            raise RuntimeError(f"/onnxruntime_src/kernel.h:317 void {'cuda::' * 99}Run() {cause}")
        return open_(graph, few_shapes, "CPUExecutionProvider", {})

    monkeypatch.setattr(providers, "_open", open_without)
    monkeypatch.setattr(providers, "_has_driver", lambda: True)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    chosen = choose_provider.__wrapped__("auto")
    assert chosen.name == ("cpu" if cause else "cuda")
    if cause:
        assert cause in chosen.reason
        with pytest.raises(ProviderError, match=f"{cause}.*driver 580"):
            choose_provider.__wrapped__("cuda")


def test_with_no_driver_none_of_cudas_libraries_is_loaded(monkeypatch):
    monkeypatch.setattr(providers, "_has_driver", lambda: False)
    monkeypatch.setattr(onnxruntime, "preload_dlls", pytest.fail)
    assert choose_provider.__wrapped__("auto").name == "cpu"


def test_auto_serves_on_the_cpu_a_model_that_the_gpu_cannot_run(case_named, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(Cuda, "open", fail)
    monkeypatch.setattr(Cuda, "allocate", fail)
    content = case_named("last").path.read_bytes()
    provider = tcn_model.Model(content, Cuda("cuda", "a GPU passed its check")).provider
    assert (provider.name, "out of memory" in provider.reason) == ("cpu", True)
    with pytest.raises(tcn_model.ModelFileError, match="out of memory"):
        tcn_model.Model(content, Cuda("cuda"))
