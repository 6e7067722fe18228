"""Chooses an execution provider that is known to work, and opens sessions on it."""

import contextlib
import io
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtAllocatorType, OrtArenaCfg, OrtMemoryInfo, OrtMemType, OrtValue

from tcn_model.engine.cuda.device_thread import confine
from tcn_model.errors import ModelFileError, ProviderError
from tcn_model.graph.writer import FLOAT, GraphWriter

ProviderChoice = Literal["auto", "cpu", "cuda", "cuda-tf32", "cuda-fp16"]
Precision = Literal["fp32", "tf32", "fp16"]

TOLERANCE = 1e-4
_ROUGH_TOLERANCE = 0.05  # this tells a broken plan from a rounded one, and promises no more
_PRECISIONS: dict[str, Precision] = {"cuda-tf32": "tf32", "cuda-fp16": "fp16"}
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # failures reach us as exceptions, which we word ourselves


@dataclass(frozen=True)
class Provider:
    name: Literal["cpu", "cuda"]
    reason: str = "as asked"

    tile_values: ClassVar[int] = 2**15  # that a layer should hold in one run: a CPU's cache
    run_overhead: ClassVar[int] = 2 * 10**6  # multiply-adds that take as long as one more run

    @property
    def was_asked_for(self) -> bool:
        """By name, and not chosen by `auto`."""
        return self.reason == Provider.reason

    @property
    def tolerance(self) -> float:
        """How far a plan's probabilities may be from the graph's."""
        return TOLERANCE

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OrtValue:
        """Memory that plans can work on in place. It may hold anything."""
        # The system backs these pages only as they come into use.
        return OrtValue.ortvalue_from_numpy(np.empty(shape, dtype))

    def for_int8(self) -> "Provider":
        """ONNX Runtime has integer convolutions only for the CPU."""
        if self.name == "cuda" and self.was_asked_for:
            raise ModelFileError(f"an int8 file runs on the CPU, and the provider is {self.name}")
        return Provider("cpu", "an int8 file runs on the CPU") if self.name == "cuda" else self

    def for_occasional_use(self) -> "Provider":
        """One that spends no time or memory on preparing for speed."""
        return self

    def open(self, graph: onnx.ModelProto | bytes, few_shapes: bool = False) -> Any:
        return _open(graph, few_shapes, _CPU, {})


@dataclass(frozen=True)
class Cuda(Provider):
    """Named "cpu", it runs all of a GPU's plans and logic on the CPU provider."""

    precision: Precision = "fp32"
    captured_batches: tuple[int, ...] = (1, 8, 64, 256)  # the sequences in each CUDA graph
    captured_steps: tuple[int, ...] = (32, 512, 4096)  # and the streams

    tile_values = 2**24
    run_overhead = 10**9

    @property
    def tolerance(self) -> float:
        return TOLERANCE if self.precision == "fp32" else _ROUGH_TOLERANCE

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, dtype.type, self.name)

    def for_occasional_use(self) -> "Provider":
        return replace(self, captured_batches=(), captured_steps=())

    def open(
        self, graph: onnx.ModelProto | bytes, few_shapes: bool = False, captured: bool = False
    ) -> Any:
        """Call this, and the session, on the device's thread."""
        if self.name == "cpu":
            return super().open(graph, few_shapes or captured)
        switches = {
            "use_tf32": self.precision != "fp32",  # it is on unless it is turned off
            "enable_cuda_graph": captured,
            "prefer_nhwc": captured,  # only captured plans have convolutions
        }
        settings = {name: str(int(on)) for name, on in switches.items()}
        return _open(graph, few_shapes or captured, _CUDA, settings)


CPU = Provider("cpu")


@cache
def choose_provider(choice: ProviderChoice) -> Provider:
    if choice == "cpu":
        return CPU
    if choice not in get_args(ProviderChoice):
        choices = ", ".join(get_args(ProviderChoice))
        raise ProviderError(f"expected a provider among {choices}, got {choice!r}")
    fault = _cuda_fault()
    if choice == "auto":
        if fault:
            return Provider("cpu", f"CUDA is not usable: {fault}")
        return Cuda("cuda", "a GPU passed its check")
    if fault:
        raise ProviderError(
            f"the CUDA provider doesn't work here: {fault}. It needs an NVIDIA driver and the "
            "`cuda` extra (pip install '.[cuda]'); or choose --provider cpu"
        )
    return Cuda("cuda", precision=_PRECISIONS.get(choice, "fp32"))


def _open(
    graph: onnx.ModelProto | bytes, few_shapes: bool, provider: str, settings: dict[str, str]
) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # tiles run side by side instead
    options.enable_mem_pattern = few_shapes  # it keeps a pattern for every shape that it has seen
    options.log_severity_level = _FATAL_ONLY
    _share_host_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Weights stay out of arenas, which round sizes up and give nothing back.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    content = graph if isinstance(graph, bytes) else graph.SerializeToString()
    chosen = [(provider, settings)]
    session = onnxruntime.InferenceSession(content, options, chosen, enable_fallback=0)
    if session.get_providers()[0] != provider:
        raise ProviderError("ONNX Runtime could not load its CUDA libraries")
    session._model_bytes = None  # a second copy of the weights, kept only to change providers
    return session


@cache
def _share_host_arena() -> None:
    """Give all sessions one arena for scratch memory. With one each, each would keep its peak."""
    host = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(host, OrtArenaCfg({}))


def _cuda_fault() -> str | None:
    """Compute something on CUDA: being listed as available proves nothing."""
    if _CUDA not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime doesn't include it"
    writer = GraphWriter()
    ones = np.ones((2, 2), np.float32)
    writer.output("product", writer.node("MatMul", writer.input("x", FLOAT, [2, 2]), ones))
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints each missing library
            onnxruntime.preload_dlls()
        [product] = confine(partial(Cuda("cuda").open, writer.finish())).run(None, {"x": ones})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        return " ".join(str(error).split())[:300]
    return None if (product == 2).all() else "a test product came out wrong"
