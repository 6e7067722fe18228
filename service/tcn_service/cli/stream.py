"""The `tcn stream` command and its options."""

import io
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, BadParameter, Option

from tcn_model.cli.options import make_guide, with_event_options
from tcn_model.cli.terminal import messages
from tcn_model.data.guide import split_names
from tcn_model.spec import DecimalMark, Description
from tcn_model.streams.events import EventOptions

_ROWS = "Reading rows"


@with_event_options
def stream(
    url: Annotated[str, Argument(help="The server, as in http://127.0.0.1:8000.")],
    model: Annotated[str, Argument(help="A model that it serves: `pump` for pump.onnx.")],
    event_options: EventOptions | None,
    name: Annotated[
        str | None, Option(help="The stream's id on the server. By default, a random one.")
    ] = None,
    key: Annotated[str | None, Option(envvar="TCN_API_KEY", help="An API key.")] = None,
    window: Annotated[int | None, Option(help="The steps that a pooled model looks at.")] = None,
    hop: Annotated[int, Option(min=1, help="Answer once in this many steps.")] = 1,
    events: Annotated[bool, Option("--events", help="Print events in place of answers.")] = False,
    min_confidence: Annotated[float | None, Option(help="Below this, give no label.")] = None,
    sample_rate: Annotated[
        float | None,
        Option(help="Steps a second, to warn if unlike training. Not read from times."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON Lines in place of CSV.")] = False,
    retry_for: Annotated[float, Option(min=0, help="Seconds to wait for a lost server.")] = 30,
    columns: Annotated[
        list[str] | None,
        Option(help="The columns' names, if no header comes: time,x,y.", rich_help_panel=_ROWS),
    ] = None,
    channels: Annotated[
        list[str] | None, Option(help="The channels, in the model's order.", rich_help_panel=_ROWS)
    ] = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", help="The columns that tell streams apart.", rich_help_panel=_ROWS),
    ] = None,
    time: Annotated[
        list[str] | None, Option(help="The time column, to repeat.", rich_help_panel=_ROWS)
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(help="Columns to leave out.", rich_help_panel=_ROWS)
    ] = None,
    decimal: Annotated[
        DecimalMark | None, Option(help="The decimal mark.", rich_help_panel=_ROWS)
    ] = None,
    encoding: Annotated[str, Option(help="The text encoding.", rich_help_panel=_ROWS)] = "utf-8",
) -> None:
    """Send rows from standard input to a server, and print answers as they come.

    Rows are CSV or JSON Lines, a step each: `tail -n +1 -f sensor.csv | tcn stream URL MODEL`.
    """
    # Imported late, so that the other commands don't wait for them.
    from tcn_model.data.live.rows import LiveReader
    from tcn_service.cli.relay import Relay
    from tcn_service.client import Client
    from tcn_service.client.record import StreamOptions

    if model.endswith(".onnx"):
        raise BadParameter(
            f"expected a served model's name, such as {Path(model).stem!r}, and not its file",
            param_hint="model",
        )
    if event_options and not events:
        raise BadParameter("event rules need it", param_hint="--events")
    guide = make_guide(
        ids=ids, time=time, channels=channels, ignore=ignore, decimal=decimal, encoding=encoding
    )
    options = StreamOptions(
        window=window,
        hop=hop,
        events=event_options or events or None,
        min_confidence=min_confidence,
        sample_rate=sample_rate,
    )
    with Client(url, key, retry_for=retry_for) as client, ExitStack() as streams:
        served = client.model(model)
        if events and not served.events and not (event_options and event_options.classes):
            messages.print(
                f"{model} has no event rules of its own, so it uses plain ones. Choose classes "
                "with --event-class, or fit rules with `tcn train --streaming`."
            )
        described = Description(**served.model_dump(include=set(Description.model_fields)))
        guide = replace(guide.for_model(described), with_labels=False)
        reader = LiveReader(guide, served.gaps, split_names(columns or ()), messages.print)
        relay = Relay(client, served, name, options, streams, as_json)
        if sys.stdin.isatty():
            messages.print("Type a step on each line, and Ctrl-D to end.")
        for arrival in reader.read(cast(io.BufferedIOBase, sys.stdin.buffer)):
            relay.send(arrival)
