"""What a model holds while it is idle, and that it holds nothing once it is dropped."""

import asyncio
import gc
import weakref

import numpy as np
import pytest

import tcn_model
from benchmarks.servers import wait_until
from tcn_model.engine import provider as providers
from tcn_model.engine.provider import CPU
from tcn_model.quantizing.conversion import quantized
from tests.architectures import CUDA_ON_CPU
from tests.graphs import residual_model
from tests.service.in_process import InProcess

KINDS = {
    "pooled": {"reductions": ["mean", "max"], "width": 16},
    "last": {"reductions": ["last"], "width": 16},
    "per-step": {"reductions": ["none"], "width": 16},
    "wide": {"reductions": ["mean"], "width": 160, "kernel": 5, "levels": 2},
}


def model_file(kind, seed=0):
    return residual_model(np.random.default_rng(seed), **KINDS[kind])


@pytest.fixture
def sessions(monkeypatch):
    """Those that are alive, with the collector off: a server never collects what it loads first."""
    alive, open_ = weakref.WeakSet(), providers._open

    def spy(*arguments):
        alive.add(session := open_(*arguments))
        return session

    monkeypatch.setattr(providers, "_open", spy)
    gc.collect()
    gc.disable()
    yield alive
    gc.enable()


def left_to_the_collector():
    """The names of this package's classes that have an instance in an unreachable cycle."""
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    kinds = set(map(type, gc.garbage))
    gc.garbage.clear()
    return {kind.__name__ for kind in kinds if kind.__module__.startswith("tcn_model")}


def run_every_plan(model):
    steps = np.random.default_rng(0).standard_normal((140_000, 3), np.float32)
    longest = 14_000 if model.multiply_adds > 10**5 else len(steps)  # which is cut into pieces
    model.predict([steps[:length] for length in (5, 9, 300, 700, 1100, longest)])
    model.predict([steps[:4]], explain=True)
    streams = [model.stream() for _ in range(60)]
    for length in (1, 1, 7):
        model.push(streams, [steps[:length]] * len(streams))
    for step in steps[:70]:
        streams[0].push([step])


@pytest.mark.parametrize("form", ["float32", "int8", "cuda"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_dropped_model_is_freed_without_the_collector(sessions, kind, form):
    content = model_file(kind)
    if form == "int8":
        steps = np.random.default_rng(0).standard_normal((50, 3), np.float32)
        content = quantized(tcn_model.Model(content, CPU), [steps]).content
        gc.collect()
    model = tcn_model.Model(content, CUDA_ON_CPU if form == "cuda" else CPU, 2, 2**26)
    run_every_plan(model)
    assert sessions
    del model
    wait_until(lambda: not sessions, seconds=10)  # a GPU's are dropped by its own thread
    assert not left_to_the_collector()


def test_a_swapped_model_is_freed_without_the_collector(sessions, tmp_path, monkeypatch):
    monkeypatch.setattr("tcn_service.scheduler._IDLE_SECONDS", 0.05)
    monkeypatch.setattr("tcn_service.service._IDLE_VERSION_SECONDS", 0.05)
    monkeypatch.setattr("tcn_service.service._CHORE_INTERVAL", 0.05)
    path = tmp_path / "a.onnx"
    path.write_bytes(model_file("pooled"))

    async def swap():
        replica = InProcess(path)
        async with replica.running(), asyncio.timeout(30):
            await replica.open("old")
            await replica.append("old", np.ones((3, 3), np.float32))
            run_every_plan(replica.registry.get("a"))
            old = weakref.WeakSet(sessions)
            assert old
            path.write_bytes(model_file("pooled", seed=1))
            while old:
                await asyncio.sleep(0.02)

    asyncio.run(swap())


@pytest.mark.parametrize(("kind", "count"), [("pooled", 5), ("wide", 6)])
def test_an_idle_model_holds_only_the_plans_for_its_usual_work(sessions, kind, count):
    """Even and ragged batches, a step, a chunk and a clearing; and Winograd's for wide layers."""
    model = tcn_model.Model(model_file(kind), CPU)
    held = set(sessions)
    assert len(held) == count
    steps = np.ones((model.spec.window, 3), np.float32)
    model.predict([steps])
    model.predict([steps] * 40)
    model.predict([steps[:9], steps[:8]])
    model.push([model.stream(), model.stream()], [steps[:1], steps[:9]])
    assert set(sessions) == held


def test_a_session_keeps_no_copy_of_its_graph():
    content = model_file("pooled")
    assert not any(held is content for held in vars(CPU.open(content)).values())
