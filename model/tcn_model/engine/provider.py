"""Chooses an execution provider that is known to work, and opens sessions on it."""

import contextlib
import ctypes
import io
import re
import sys
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import OrtAllocatorType, OrtArenaCfg, OrtMemoryInfo, OrtMemType, OrtValue

from tcn_model.engine.device_thread import confine
from tcn_model.errors import ModelFileError, ProviderError
from tcn_model.graph.program import Program
from tcn_model.graph.writer import FLOAT, INT64, GraphWriter

ProviderChoice = Literal["auto", "cpu", "cuda", "cuda-tf32", "cuda-fp16"]
Precision = Literal["fp32", "tf32", "fp16"]

TOLERANCE = 1e-4
_ROUGH_TOLERANCE = 0.05  # this tells a broken plan from a rounded one, and promises no more
_PRECISIONS: dict[str, Precision] = {"cuda-tf32": "tf32", "cuda-fp16": "fp16"}
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_EXACT_ARENA = {"arena_extend_strategy": "kSameAsRequested"}  # and not the next power of two
_MOST_STREAM_VALUES = 2**24  # on a GPU, in one run of a stream plan
_SOURCE_PLACE = re.compile(r"/onnxruntime_src/\S+:\d+ [^(]*\([^)]*\) (\[with [^]]*\] )?")
_FATAL_ONLY = 4  # failures reach us as exceptions, which we word ourselves


@dataclass(frozen=True)
class Provider:
    """Opens sessions on the CPU, and says why it was chosen and what sizes of work suit it."""

    name: Literal["cpu", "cuda"]
    reason: str = "as asked"

    tile_values: ClassVar[int] = 2**15  # that a layer should hold in one run: a CPU's cache
    run_overhead: ClassVar[int] = 2 * 10**6  # multiply-adds that take as long as one more run

    @property
    def was_asked_for(self) -> bool:
        """Say whether the user named this provider, and `auto` didn't choose it."""
        return self.reason == Provider.reason

    @property
    def tolerance(self) -> float:
        """How far a plan's probabilities may be from the graph's."""
        return TOLERANCE

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OrtValue:
        """Allocate memory that plans can work on in place. It may hold anything."""
        # The system backs these pages only as they come into use.
        return OrtValue.ortvalue_from_numpy(np.empty(shape, dtype))

    def stream_rows(self, program: Program) -> int:
        """Count the steps, of all streams together, that one run of a stream plan may take."""
        return max(1, self.tile_values // program.widest)

    def for_int8(self) -> Provider:
        """Choose the provider for an int8 file. Only the CPU's has integer convolutions."""
        if self.name == "cuda" and self.was_asked_for:
            raise ModelFileError(f"an int8 file runs on the CPU, and the provider is {self.name}")
        return Provider("cpu", "an int8 file runs on the CPU") if self.name == "cuda" else self

    def open(self, graph: onnx.ModelProto | bytes, few_shapes: bool = False) -> Any:
        return _open(graph, few_shapes, _CPU, {})


@dataclass(frozen=True)
class Cuda(Provider):
    """Opens sessions on a GPU. Named "cpu", it rehearses a GPU's plans on the CPU provider."""

    precision: Precision = "fp32"
    captured_batches: tuple[int, ...] = (1, 8, 64, 256)  # the sequences in each CUDA graph
    captured_steps: tuple[int, ...] = (32, 512, 4096)  # and the streams

    tile_values = 2**22
    run_overhead = 10**9

    @property
    def tolerance(self) -> float:
        return TOLERANCE if self.precision == "fp32" else _ROUGH_TOLERANCE

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OrtValue:
        """Allocate device memory as a session's output, so that dropping it frees it.

        An OrtValue that is made directly comes from an arena that lasts as long as the process.
        """
        if self.name == "cpu":
            return super().allocate(shape, dtype)
        writer, zero = GraphWriter(), numpy_helper.from_array(np.zeros(1, dtype))
        zeros = writer.node("ConstantOfShape", writer.input("shape", INT64, [None]), value=zero)
        writer.expose(zeros, zero.data_type)
        session = _open(writer.finish(), False, _CUDA, _EXACT_ARENA)
        binding = session.io_binding()
        binding.bind_cpu_input("shape", np.array(shape, np.int64))
        binding.bind_output(zeros, self.name)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    def stream_rows(self, program: Program) -> int:
        """Count the steps that keep a whole run within a bound, since an arena keeps its peak."""
        taps = sum(layer.weight[0].size for layer in program.convolutions)
        # A running total is read, added to and divided, in float64.
        totals = 8 * sum(signal.width for signal, kind in program.outputs if kind == "mean")
        return max(1, _MOST_STREAM_VALUES // (taps + totals + program.widest))

    def open(
        self, graph: onnx.ModelProto | bytes, few_shapes: bool = False, captured: bool = False
    ) -> Any:
        """Open a session. Call this, and the session, on the device's thread."""
        if self.name == "cpu":
            return super().open(graph, few_shapes or captured)
        switches = {
            "use_tf32": self.precision != "fp32",  # it is on unless it is turned off
            "enable_cuda_graph": captured,
            "prefer_nhwc": captured,  # only captured plans have convolutions
        }
        settings = {name: str(int(on)) for name, on in switches.items()}
        # A captured plan has one shape, so it needs no room to grow. A memory pattern would be
        # allocated beside what its first run took.
        return _open(graph, False, _CUDA, settings | (_EXACT_ARENA if captured else {}))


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
            f"the CUDA provider doesn't work here: {fault}. It needs NVIDIA's driver 580 or "
            "later, a card that docs/cuda.md lists, and the `cuda` extra (pip install '.[cuda]'); "
            "or choose --provider cpu"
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


def describe_failure(error: Exception) -> str:
    """Put an error of ONNX Runtime's on a line, without the C++ that stands before its cause."""
    return _SOURCE_PLACE.sub("", " ".join(str(error).split()))[:400]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _cuda_fault() -> str | None:
    """Say why CUDA can't be used, if it can't. Being listed as available proves nothing."""
    if _CUDA not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime doesn't include it"
    if not _has_driver():  # and then CUDA's libraries would take 200 MB for nothing
        return "NVIDIA's driver is not installed"
    # Abs needs ONNX Runtime's own code for this card, Conv needs cuDNN, and MatMul cuBLAS.
    writer = GraphWriter()
    ones = np.ones((2, 2, 2, 2), np.float32)
    sums = writer.node("Abs", writer.input("x", FLOAT, ones.shape))
    sums = writer.node("MatMul", writer.node("Conv", sums, ones), np.ones((1, 2), np.float32))
    writer.output("sums", sums)
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints each missing library
            onnxruntime.preload_dlls()
        [found] = confine(partial(Cuda("cuda").open, writer.finish())).run(None, {"x": -ones})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        return describe_failure(error)
    return None if (found == 8).all() else "a test convolution came out wrong"
