"""Passes arriving rows to a server's streams, and prints what comes back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import quote

import orjson

from tcn_model.cli import csv_output
from tcn_model.cli.terminal import messages, print_line
from tcn_model.data.live.rows import Arrival
from tcn_model.errors import TCNError
from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client.blocking import Client, Stream
from tcn_service.client.record import StreamOptions
from tcn_service.limits import MOST_PROBABILITIES, MOST_RECOMPUTED_STEPS

_MOST_STEPS = 1000  # in one push, so that a backlog doesn't hold up other people's streams

Point = tuple[int, Sequence[str] | None, Sequence[float]]  # offset, label and probabilities


class Relay:
    """Gives each id a stream of its own, which `closing` closes."""

    def __init__(
        self,
        client: Client,
        model: ModelInfo,
        name: str | None,
        options: StreamOptions,
        closing: ExitStack,
        as_json: bool,
    ) -> None:
        self._client = client
        self._model = model
        self._name = name
        self._options = options
        self._closing = closing
        self._as_json = as_json
        self._prints_events = bool(options["events"])
        self._streams: dict[str | None, Stream] = {}
        self._times: dict[str | None, list[str]] = {}
        self._warned: dict[str | None, set[tuple[str, str | None]]] = {}
        points = MOST_PROBABILITIES // len(model.classes) - 1
        if model.readout == "pooled":
            points = min(points, MOST_RECOMPUTED_STEPS // (options["window"] or model.window) - 1)
        self._most_steps = min(_MOST_STEPS, max(1, points) * (options["hop"] or 1))

    def send(self, arrival: Arrival) -> None:
        stream = self._streams.get(arrival.id) or self._open(arrival)
        every = None if self._prints_events else self._options["hop"]
        first = stream.offset
        # A delayed answer goes with the time of the row that it is about.
        delay = 0 if self._prints_events else self._model.delay
        if delay and arrival.times:
            earlier = self._times.get(arrival.id) or [arrival.times[0]] * delay
            times = [*earlier, *arrival.times]
            arrival, self._times[arrival.id] = replace(arrival, times=times), times[-delay:]
        for start in range(0, len(arrival.steps), self._most_steps):
            answer = stream.push(arrival.steps[start : start + self._most_steps], every=every)
            self._warn(arrival.id, answer)
            if self._as_json:
                for offset, fields in self._objects(answer):
                    print_line(orjson.dumps(_place(arrival, offset - first - 1) | fields).decode())
            else:
                csv_output.write_rows(
                    [*map(csv_output.as_text, _place(arrival, offset - first - 1).values()), *cells]
                    for offset, cells in self._rows(answer)
                )

    def _open(self, arrival: Arrival) -> Stream:
        name = self._name
        if name and arrival.id is not None:
            name += f"-{quote(arrival.id, safe='')}"
        if name:  # a run that failed may have left it open, with steps that will now come again
            with self._client.stream(self._model.name, name):
                pass
        channels = arrival.channels or self._model.channels
        stream = self._client.stream(self._model.name, name, channels=channels, **self._options)
        if self._closing.enter_context(stream).offset:
            raise TCNError(f"stream {name!r} is still open from an earlier run; try again")
        if not self._streams and not self._as_json:
            answers = csv_output.answer_columns(self._model.classes, bool(self._model.thresholds))
            places = self._places(0)
            columns = csv_output.EVENT_COLUMNS if self._prints_events else [*places, *answers]
            csv_output.write_rows([[*_place(arrival, 0), *columns]])
        self._streams[arrival.id] = stream
        return stream

    def _rows(self, answer: StreamAnswer) -> Iterator[tuple[int, list[Any]]]:
        if self._prints_events:
            yield from (
                (event.offset, csv_output.event_cells(vars(event))) for event in answer.events
            )
        for offset, label, values in self._points(answer):
            cells = csv_output.answer_cells(label, values, self._model.reading)
            yield offset, [*self._places(offset).values(), *cells]

    def _objects(self, answer: StreamAnswer) -> Iterator[tuple[int, dict[str, Any]]]:
        if self._prints_events:
            yield from ((event.offset, asdict(event)) for event in answer.events)
        for offset, label, values in self._points(answer):
            verdict: dict[str, Any] = {"labels": label}
            if not self._model.thresholds:
                verdict = {"label": label, "confidence": max(values)}
            probabilities = dict(zip(self._model.classes, values, strict=True))
            yield offset, {**self._places(offset), **verdict, "probabilities": probabilities}

    def _places(self, offset: int) -> dict[str, int]:
        delay = self._model.delay
        return {"offset": offset} | ({"step": max(0, offset - 1 - delay)} if delay else {})

    def _points(self, answer: StreamAnswer) -> Iterable[Point]:
        """List the answers in a trace. There are none if events were asked for in their place."""
        if not (trace := answer.trace):
            return ()
        if tuple(trace.probabilities) != self._model.classes:
            raise TCNError(f"{self._model.name} now has other classes than the output's columns")
        values = zip(*trace.probabilities.values(), strict=True)
        return zip(trace.offsets, trace.labels, values, strict=True)

    def _warn(self, id_: str | None, answer: StreamAnswer) -> None:
        """Print each warning once, for as long as its cause lasts."""
        causes = {(warning.cause, warning.channel): warning for warning in answer.warnings}
        whose = "" if id_ is None else f" of {id_!r}"
        for cause, warning in causes.items():
            if cause not in self._warned.get(id_, ()):
                messages.print(f"Warning, by offset {answer.offset}{whose}: {warning.detail}")
        self._warned[id_] = set(causes)


def _place(arrival: Arrival, step: int) -> dict[str, str]:
    place = {"id": arrival.id, "time": arrival.times[step] if arrival.times else None}
    return {name: text for name, text in place.items() if text is not None}
