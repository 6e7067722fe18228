"""The other servers: how each is started, and how it is asked.

Each listens on loopback alone, with its logs, metrics and telemetry off. It takes sequences as
[channels, time], which its export wants, and which is the quickest JSON to read.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.load import Client, ask
from benchmarks.servers import LOOPBACK, Program, free_port
from benchmarks.wire import inference, request
from benchmarks.workloads import STREAMS, Workload, batches, window_of

PROGRAMS = Path(__file__).with_name("programs")
MODEL = "classifier"
_BATCH_SIZES = tuple({"batch": size} for size in (1, 8, 32))


class Peer(Program):
    settings: tuple[dict[str, Any], ...] = _BATCH_SIZES  # each row finds the best of these

    def __init__(self, folder: Path, environment: Path, export: Path) -> None:
        super().__init__(folder)
        self.python = environment / "bin/python"
        self.home = Path(tempfile.mkdtemp(prefix=type(self).__name__, dir=folder))
        self.environment |= {"PYTHONPATH": str(PROGRAMS), "EXPORT": str(export)}
        self.environment |= {"ORT_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}

    def batches(self, file: Path, groups: np.ndarray) -> Workload:
        """A client for each group of one sequence, whose answer must be that of our model file."""
        return batches(self, file, groups, lambda group: self.write(group[0].T), self.read)

    def write(self, sequence: np.ndarray) -> bytes:
        return request("POST", "/inference", {"sequence": sequence})

    def read(self, reply: bytes) -> Any:
        return json.loads(reply)["probabilities"]


class FastAPI(Peer):
    settings = ({"route": "def"}, {"route": "async def"})

    def __init__(self, folder: Path, environment: Path, export: Path, route: str) -> None:
        super().__init__(folder, environment, export)
        self._path = "/inference" if route == "def" else "/inference/async"
        self.command = [self.python, "-m", "uvicorn", "for_fastapi:app", "--no-access-log"]
        self.command += ["--host", LOOPBACK, "--port", self.port]

    def write(self, sequence: np.ndarray) -> bytes:
        return request("POST", self._path, {"sequence": sequence})


class Mosec(Peer):
    ready_path = "/"

    def __init__(self, folder: Path, environment: Path, export: Path, batch: int) -> None:
        super().__init__(folder, environment, export)
        self.environment["BATCH"] = str(batch)
        self.command = [self.python, PROGRAMS / "for_mosec.py", "--log-level", "error"]
        self.command += ["--address", LOOPBACK, "--port", self.port, "--timeout", 60_000]

    def kill(self) -> None:
        self.process.terminate()  # so that it first removes its semaphores
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        super().kill()


class _OpenInference(Peer):
    ready_path = f"/v2/models/{MODEL}/ready"

    def write(self, sequence: np.ndarray) -> bytes:
        return inference(MODEL, "x", sequence[None])

    def read(self, reply: bytes) -> Any:
        return json.loads(reply)["outputs"][0]["data"]


class MLServer(_OpenInference):
    def __init__(self, folder: Path, environment: Path, export: Path, batch: int) -> None:
        super().__init__(folder, environment, export)
        server = {
            "host": LOOPBACK,
            "http_port": self.port,
            "grpc_port": free_port(),
            "parallel_workers": 0,  # on one core, a second process only adds copies
            "debug": False,
            "gzip_enabled": False,
            "metrics_endpoint": None,
            "metrics_dir": str(self.home),
            "environments_dir": str(self.home),
        }
        model = {"name": MODEL, "implementation": "for_mlserver.Classifier"}
        model |= {"max_batch_size": batch, "max_batch_time": 0.001} if batch > 1 else {}
        (self.home / "settings.json").write_text(json.dumps(server))
        (self.home / "model-settings.json").write_text(json.dumps(model))
        self.command = [environment / "bin/mlserver", "start", self.home]


class Triton(_OpenInference):
    """Its Python backend, calling ONNX Runtime. PyPI has no build with the native backend."""

    program = "for_triton_batches.py"

    def __init__(self, folder: Path, environment: Path, export: Path, batch: int) -> None:
        super().__init__(folder, environment, export)
        packages = next(environment.glob("lib/python*/site-packages"))
        version = packages.parent.name.removeprefix("python")
        root, model = packages / "pytriton/tritonserver", self.home / "models" / MODEL
        backend = shutil.copytree(root / "backends/python", self.home / "backends/python")
        shutil.copytree(PROGRAMS, model / "1")
        shutil.copy(PROGRAMS / self.program, model / "1/model.py")
        shutil.copy(root / f"python_backend_stubs/{version}/triton_python_backend_stub", backend)
        (model / "config.pbtxt").write_text(f"""
            backend: "python"
            max_batch_size: {batch}
            input {{ name: "x" data_type: TYPE_FP32 dims: [-1, -1] }}
            output {{ name: "probabilities" data_type: TYPE_FP32 dims: [-1] }}
            instance_group {{ kind: KIND_CPU count: 1 }}
            {self._batching(batch)}
        """)
        libraries = [self.python.resolve().parents[1] / "lib", packages / "nvidia_pytriton.libs"]
        self.environment |= {
            "PATH": f"{environment / 'bin'}:{os.environ['PATH']}",  # its only way to find Python
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        }
        self._regions = f"tcn-benchmark-{self.port}-"
        self.command = [
            root / "bin/tritonserver",
            f"--model-repository={model.parent}",
            f"--backend-directory={backend.parent}",
            f"--backend-config=python,shm-region-prefix-name={self._regions}",
            f"--http-address={LOOPBACK}",
            f"--http-port={self.port}",
            "--http-thread-count=1",
            "--allow-grpc=false",
            "--allow-metrics=false",
            "--disable-auto-complete-config",
        ]

    def kill(self) -> None:
        super().kill()
        for region in Path("/dev/shm").glob(f"{self._regions}*"):
            region.unlink()

    def _batching(self, batch: int) -> str:
        return "dynamic_batching {}" if batch > 1 else ""


class TritonSequences(Triton):
    """Its sequence batcher, on the export that passes each layer's history in and out."""

    program = "for_triton_streams.py"
    settings = tuple(
        {"batch": n, "tensors": form} for n in (16, 32, 64) for form in ("JSON", "binary")
    )

    def streams(self, file: Path, signals: np.ndarray, window: int, binary: bool) -> Workload:
        """A client for each signal, [steps, 1, channels]. JSON and binary take different ids."""

        def write(stream: int, step: np.ndarray, **flags: bool) -> bytes:
            return inference(MODEL, "x", step.T[None], binary, sequence_id=stream, **flags)

        def subject(number: int) -> np.ndarray:
            return window_of(signals[number], clients[number].sent, window, opened_with=1)

        def read(reply: bytes) -> Any:
            if not binary:
                return self.read(reply)
            _, size = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
            return np.frombuffer(reply[size:], "<f4")

        named = list(enumerate(signals, 1 + binary * len(signals)))
        ask(self, *(write(stream, steps[-1], sequence_start=True) for stream, steps in named))
        clients = [Client([write(stream, step) for step in steps]) for stream, steps in named]
        return Workload(self, file, clients, subject, read)

    def _batching(self, batch: int) -> str:
        return f"""sequence_batching {{
            max_sequence_idle_microseconds: {3600 * 10**6}
            oldest {{ max_candidate_sequences: {2 * STREAMS} }}
        }}"""
