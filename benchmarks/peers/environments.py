"""Installs each peer from PyPI into an environment of its own."""

import subprocess
import sys
from pathlib import Path

from tcn_model.engine.provider import onnxruntime

_RUNTIME = f"onnxruntime=={onnxruntime.__version__}"  # the one that we run
REQUIREMENTS = {
    "Triton": ["nvidia-pytriton==0.7.0", _RUNTIME],
    "mosec": ["mosec==0.9.8", "orjson", _RUNTIME],
    "MLServer": ["mlserver==1.7.1", "httptools", _RUNTIME],
    "FastAPI": ["fastapi==0.171.0", "uvicorn[standard]", _RUNTIME],
    "tract": ["tract==0.23.9", "numpy"],
}
ON_OLDER_PYTHON = ("Triton", "MLServer")  # which have no build for ours


def environment_in(folder: Path, peer: str) -> Path:
    return folder.resolve() / peer.lower()


def install(folder: Path, peer: str, older_python: str) -> None:
    """Only once. If pip fails it says why, and the peer then fails in each row that it is in."""
    environment, wanted = environment_in(folder, peer), " ".join(REQUIREMENTS[peer])
    stamp = environment / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {wanted}", file=sys.stderr)
        python = older_python if peer in ON_OLDER_PYTHON else sys.executable
        subprocess.run([python, "-m", "venv", "--clear", environment], check=True)
        pip = [environment / "bin/python", "-I", "-m", "pip", "install", "--quiet"]
        if subprocess.call([*pip, *REQUIREMENTS[peer]], stdout=sys.stderr) == 0:
            stamp.write_text(wanted)
