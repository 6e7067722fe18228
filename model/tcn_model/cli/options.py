"""Arguments and options that several commands share."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tcn_model.engine.provider import ProviderChoice
from tcn_model.errors import ModelFileError

Command = Callable[..., None]

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file from `tcn train`.")]
DataPaths = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help="CSV, TSV, Parquet, JSON Lines, .ts, ARFF, .npz, .npy or text files, which may be "
        "gzipped; or a folder with a folder for each class.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Provider = Annotated[
    ProviderChoice,
    Option(
        envvar="TCN_PROVIDER",
        help="Where to run. `auto` takes CUDA if it works. TF32 and fp16 are less exact.",
    ),
]


def with_options(name: str, make: Callable[..., object]) -> Callable[[Command], Command]:
    """Show `make`'s options in place of a command's parameter `name`, and pass it the result."""
    shared = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        own = [one for one in inspect.signature(command).parameters.values() if one.name != name]

        @wraps(command)
        def run(**options: Any) -> None:
            made = make(**{option: options.pop(option) for option in shared if option in options})
            command(**options, **{name: made})

        run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        run.__annotations__ = command.__annotations__ | make.__annotations__
        return run

    return decorate


def require_writable_model(output: Path) -> None:
    """Find out now, and not after an hour's training."""
    if output.suffix != ".onnx" or output.is_dir():
        raise ModelFileError(f"expected a model file's name, ending in .onnx, got {output}")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise ModelFileError(f"can't write in {output.parent}")
