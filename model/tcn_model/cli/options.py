"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tcn_model.runtime.provider import ProviderChoice

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file from `tcn train`.")]
DataPaths = Annotated[list[Path], Argument(metavar="FILE...", help="Data files.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Provider = Annotated[
    ProviderChoice,
    Option(envvar="TCN_PROVIDER", help="Where to run. `auto` takes CUDA if it works."),
]
