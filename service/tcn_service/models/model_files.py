"""Which files under a path are models to serve, and how to tell that one has changed."""

from pathlib import Path

Stamp = tuple[int, ...]  # empty for a file that can't be looked at


def stamp_files(path: Path) -> dict[Path, Stamp]:
    files = sorted(filter(_is_for_serving, path.iterdir())) if path.is_dir() else [path]
    return {file: _stamp(file) for file in files}


def _is_for_serving(file: Path) -> bool:
    """Not a hidden, partly written file, nor what an interrupted `tcn train` leaves."""
    is_left_over = file.name.startswith(".") or file.name.endswith(".stopped.onnx")
    return file.suffix == ".onnx" and not is_left_over


def _stamp(file: Path) -> Stamp:
    """Of what a link leads to: Kubernetes changes a mounted folder by moving a link."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
