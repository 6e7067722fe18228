"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tcn_model.runtime.provider import ProviderChoice

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file from `tcn train`.")]
DataPaths = Annotated[
    list[Path],
    Argument(
        metavar="FILE...",
        help="CSV, TSV, Parquet, JSON Lines, .ts, ARFF, .npz, .npy or text files, which may be "
        "gzipped; or a folder with a folder for each class.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Provider = Annotated[
    ProviderChoice,
    Option(envvar="TCN_PROVIDER", help="Where to run. `auto` takes CUDA if it works."),
]
