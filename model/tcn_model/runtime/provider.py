"""Chooses an execution provider that is known to work, and opens sessions on it."""

import contextlib
import io
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import onnx
import onnxruntime

from tcn_model.errors import ModelFileError, ProviderError
from tcn_model.graph.layouts import Planes, Rows
from tcn_model.graph.writer import FLOAT, GraphWriter

ProviderChoice = Literal["auto", "cpu", "cuda"]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # failures reach us as exceptions, which we word ourselves


@dataclass(frozen=True)
class Provider:
    name: Literal["cpu", "cuda"]
    reason: str = "as asked"

    @property
    def layout(self) -> type[Rows]:
        return Rows if self.name == "cuda" else Planes

    @property
    def tile_values(self) -> int:
        """How many values a layer should hold in one run: a CPU's cache, or enough for a GPU."""
        return 2**24 if self.name == "cuda" else 2**15

    @property
    def run_overhead(self) -> int:
        """About how many multiply-adds take as long as starting one more run."""
        return 10**9 if self.name == "cuda" else 2 * 10**6

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> onnxruntime.OrtValue:
        """Memory that plans can work on in place. It may hold anything."""
        if self.name == "cuda":
            return onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, dtype.type, "cuda")
        # The system backs these pages only as they come into use.
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.empty(shape, dtype))

    def for_int8(self) -> "Provider":
        """ONNX Runtime has integer convolutions only for the CPU."""
        if self.name == "cpu":
            return self
        if self.reason == Provider.reason:
            raise ModelFileError(f"an int8 file runs on the CPU, and the provider is {self.name}")
        return Provider("cpu", "an int8 file runs on the CPU")

    def open(self, graph: onnx.ModelProto | bytes, few_shapes: bool = False) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # tiles run side by side instead
        options.enable_mem_pattern = (
            few_shapes  # it keeps a pattern for every shape that it has seen
        )
        options.log_severity_level = _FATAL_ONLY
        # TF32 would move probabilities by more than the 1e-4 that streams promise.
        chosen = (_CUDA, {"use_tf32": "0"}) if self.name == "cuda" else (_CPU, {})
        content = graph if isinstance(graph, bytes) else graph.SerializeToString()
        session = onnxruntime.InferenceSession(content, options, [chosen], enable_fallback=0)
        if session.get_providers()[0] != chosen[0]:
            raise ProviderError("ONNX Runtime could not load its CUDA libraries")
        return session


CPU = Provider("cpu")


@cache
def choose_provider(choice: ProviderChoice) -> Provider:
    if choice == "cpu":
        return CPU
    if choice not in ("auto", "cuda"):
        raise ProviderError(f"expected provider auto, cpu or cuda, got {choice!r}")
    fault = _cuda_fault()
    if fault is None:
        return Provider("cuda", "as asked" if choice == "cuda" else "a GPU passed its check")
    if choice == "auto":
        return Provider("cpu", f"CUDA is not usable: {fault}")
    raise ProviderError(
        f"the CUDA provider doesn't work here: {fault}. It needs an NVIDIA driver and the `cuda` "
        "extra (pip install '.[cuda]'); or choose --provider cpu"
    )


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
        [product] = Provider("cuda").open(writer.finish()).run(None, {"x": ones})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        return " ".join(str(error).split())[:300]
    return None if (product == 2).all() else "a test product came out wrong"
