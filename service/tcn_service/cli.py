"""The `tcn` command."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer
from typer import Argument, Option

from tcn_model import TCNError
from tcn_model.cli.evaluate import evaluate
from tcn_model.cli.import_ import import_
from tcn_model.cli.inspect import inspect
from tcn_model.cli.options import Provider
from tcn_model.cli.predict import predict
from tcn_model.cli.terminal import messages
from tcn_model.cli.train import train
from tcn_model.data.files import read_files
from tcn_model.runtime.provider import choose_provider
from tcn_service import demo as demo_data
from tcn_service.registry import Registry
from tcn_service.settings import Settings

app = typer.Typer(
    help="Train a temporal convolutional network, and serve it for batches and live streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (train, evaluate, predict, inspect):
    app.command()(command)
app.command("import")(import_)

Host = Annotated[str, Option(envvar="TCN_HOST", help="The address to listen on.")]
Port = Annotated[int, Option(envvar="TCN_PORT", min=0, max=65535, help="0 takes a free one.")]


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(metadata.version("tcn-service"))
        raise typer.Exit


@app.command()
def serve(
    path: Annotated[Path, Argument(help="A model file, or a folder of them.")],
    host: Host = Settings.host,
    port: Port = Settings.port,
    provider: Provider = Settings.provider,
    workers: Annotated[
        int, Option(envvar="TCN_WORKERS", min=1, help="Processes. Several need --state-url.")
    ] = Settings.workers,
    state_url: Annotated[
        str | None,
        Option(envvar="TCN_STATE_URL", help="Keep streams in Valkey or Redis: redis://host:6379."),
    ] = Settings.state_url,
    threads: Annotated[
        int | None,
        Option(envvar="TCN_THREADS", min=1, help="For a large batch. Default: the usable cores."),
    ] = Settings.threads,
    stream_ttl: Annotated[
        float,
        Option(envvar="TCN_STREAM_TTL", min=0.1, max=1e9, help="Idle seconds before expiry."),
    ] = Settings.stream_ttl,
    max_streams: Annotated[
        int, Option(envvar="TCN_MAX_STREAMS", min=1, help="The most open streams.")
    ] = Settings.max_streams,
    max_stream_bytes: Annotated[
        int, Option(envvar="TCN_MAX_STREAM_BYTES", min=1, help="For all open streams' steps.")
    ] = Settings.max_stream_bytes,
    max_window: Annotated[
        int, Option(envvar="TCN_MAX_WINDOW", min=1, help="The longest window, in steps.")
    ] = Settings.max_window,
    max_body_bytes: Annotated[
        int, Option(envvar="TCN_MAX_BODY_BYTES", min=1, help="The largest body or frame.")
    ] = Settings.max_body_bytes,
    cache_bytes: Annotated[
        int, Option(envvar="TCN_CACHE_BYTES", min=0, help="For each model's stream caches.")
    ] = Settings.cache_bytes,
) -> None:
    """Serve model files over HTTP and WebSockets."""
    settings = Settings(
        host=host,
        port=port,
        provider=provider,
        workers=workers,
        state_url=state_url,
        threads=threads,
        stream_ttl=stream_ttl,
        max_streams=max_streams,
        max_stream_bytes=max_stream_bytes,
        max_window=max_window,
        max_body_bytes=max_body_bytes,
        cache_bytes=cache_bytes,
    )
    _serve(path, settings)


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path(
        "models/vowels.onnx"
    ),
    host: Host = Settings.host,
    port: Port = Settings.port,
    provider: Provider = Settings.provider,
    serve: Annotated[bool, Option(help="Serve the model once it is trained.")] = True,
) -> None:
    """Train on bundled data, print the test accuracy and a curl line, and serve."""
    if serve:  # find out now, and not after training
        from tcn_service import server

        choose_provider(provider)
        server.listen(Settings(host, port)).close()
    messages.print(f"Which of nine people is speaking? Data: {demo_data.CREDIT}.")
    train(files=[demo_data.TRAINING_FILE], output=output, test=[demo_data.TEST_FILE])
    if serve:
        utterance = min(read_files([demo_data.TEST_FILE]).sequences, key=len)
        example = {"sequences": [utterance.astype(float).round(2).tolist()]}
        _serve(output, Settings(host, port, provider), example)


def _serve(path: Path, settings: Settings, example: object = None) -> None:
    # Imported late, so that the other commands don't wait for the web framework.
    from tcn_service import server
    from tcn_service.service import Service

    registry = Registry.load(path, settings)
    for name, model in registry:
        provider = model.provider
        messages.print(f"Loaded {name} {model.version} on {provider.name} ({provider.reason}).")
    listener = server.listen(settings)
    url = server.url_of(listener)
    messages.print(f"Serving on {url}, with the API's documentation at {url}/docs")
    if example:
        route = f"{url}/v1/models/{quote(path.stem)}/predict"
        body = json.dumps(example, separators=(",", ":"))
        curl = ["curl", "-s", route, "-H", "Content-Type: application/json", "-d", body]
        messages.print("Try it from another terminal:")
        print(shlex.join(curl), flush=True)
    server.run(Service(registry, settings), listener)


def main() -> None:
    try:
        app()
    except (TCNError, OSError) as error:
        messages.print(f"Error: {error}")
        sys.exit(1)
