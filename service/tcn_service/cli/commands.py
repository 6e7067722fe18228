"""The `tcn` command."""

import json
import shlex
import sys
from collections import defaultdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from tcn_model import TCNError
from tcn_model.cli.evaluate import evaluate
from tcn_model.cli.import_ import import_
from tcn_model.cli.inspect import inspect
from tcn_model.cli.options import with_options
from tcn_model.cli.predict import predict
from tcn_model.cli.quantize import quantize
from tcn_model.cli.terminal import messages
from tcn_model.cli.train import train
from tcn_model.data.files import read_files
from tcn_model.engine.provider import choose_provider
from tcn_service import demo as demo_data
from tcn_service.cli.stream import stream
from tcn_service.models.registry import Registry
from tcn_service.server.listening import check_address, listen, url_of
from tcn_service.settings import PREFIX, Settings

if TYPE_CHECKING:
    from tcn_service.service import Service

_FROM_ENVIRONMENT = {"auto_envvar_prefix": PREFIX}  # so that help and errors name the variables


class _Command(TyperCommand):
    """Shows no `<bool>` beside a flag in its help, which would suggest that it takes a value."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.metavar = ""
        return parameters


app = typer.Typer(
    help="Train a temporal convolutional network, and serve it for batches and live streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (train, evaluate, predict, inspect, quantize, stream):
    app.command(cls=_Command)(command)
app.command("import", cls=_Command)(import_)


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(metadata.version("tcn-service"))
        raise typer.Exit


@app.command(cls=_Command, context_settings=_FROM_ENVIRONMENT)
@with_options("settings", Settings)
def serve(
    path: Annotated[Path, Argument(help="A model file, or a folder of them.")], settings: Settings
) -> None:
    """Serve model files over HTTP and WebSockets."""
    check_address(settings)
    _serve(path, settings)


@app.command(cls=_Command, context_settings=_FROM_ENVIRONMENT)
@with_options("settings", Settings)
def demo(
    settings: Settings,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path(
        "models/vowels.onnx"
    ),
    serve: Annotated[bool, Option(help="Serve the model once it is trained.")] = True,
) -> None:
    """Train on bundled data, print the test accuracy and a curl line, and serve."""
    if serve:  # find out now, and not after training
        choose_provider(settings.provider)
        check_address(settings)
    messages.print(f"Which of nine people is speaking? Data: {demo_data.CREDIT}.")
    train(files=[demo_data.TRAINING_FILE], output=output, test=[demo_data.TEST_FILE])
    if serve:
        utterance = min(read_files([demo_data.TEST_FILE]).sequences, key=len)
        _serve(output, settings, {"sequences": [utterance.astype(float).round(2).tolist()]})


def _serve(path: Path, settings: Settings, example: object = None) -> None:
    # Imported late, so that the other commands don't wait for the web framework.
    from tcn_service.server import process, workers

    if settings.workers > 1:
        listener = listen(settings)
        announce = partial(_announce, url_of(listener), path, settings, example)
        workers.run(partial(_load, path), settings, listener, announce)
    else:
        service, summary = _load(path, settings)
        listener = listen(settings)
        _announce(url_of(listener), path, settings, example, summary)
        process.run(service, listener)


def _load(path: Path, settings: Settings, may_be_empty: bool = False) -> tuple[Service, str]:
    from tcn_service.service import Service

    registry = Registry.load(path, settings, may_be_empty)
    loaded = defaultdict(list)
    for name, model in registry:
        loaded[model.provider].append(f"{name} {model.version}")
    lines = [f"Not serving {name}: {reason}" for name, reason in registry.failures.items()]
    for provider, models in loaded.items():
        lines.append(f"Loaded {', '.join(models)} on {provider.name} ({provider.reason}).")
    return Service(registry, settings), "\n".join(lines)


def _announce(url: str, path: Path, settings: Settings, example: object, summary: str) -> None:
    messages.print(summary)
    messages.print(f"Serving on {url}, with a playground there and the API's manual at {url}/docs")
    if example:
        route = f"{url}/v1/models/{quote(path.stem)}/predict"
        body = json.dumps(example, separators=(",", ":"))
        curl = ["curl", "-s", route, "-H", "Content-Type: application/json", "-d", body]
        key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys else ""
        messages.print(f"Try it from another terminal{', with your key in KEY' if key else ''}:")
        print(shlex.join(curl) + key, flush=True)


def main() -> None:
    try:
        app()
    except (TCNError, OSError) as error:
        messages.print(f"Error: {error}")
        sys.exit(1)
