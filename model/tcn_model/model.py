"""A loaded model file, and its streams: the Python interface."""

import hashlib
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from tcn_model.answers.options import Options, PredictKeywords, check_options
from tcn_model.answers.predictions import (
    Answer,
    AnyStreamAnswer,
    MultiLabelPrediction,
    MultiLabelStepPredictions,
    MultiLabelStreamAnswer,
    Prediction,
    StepPredictions,
    StreamAnswer,
)
from tcn_model.arrays import Indices, Steps
from tcn_model.engine.cores import usable_cores
from tcn_model.engine.engine import Engine
from tcn_model.engine.provider import Provider, ProviderChoice, choose_provider
from tcn_model.engine.selfcheck import check_plans
from tcn_model.errors import InputError, ModelFileError, TCNError
from tcn_model.explaining.explanation import Explainer
from tcn_model.graph.model_file import ModelParts, cut
from tcn_model.inputs import InputReader, overflow_error, require_finite
from tcn_model.streams.append import Append, ChunkHeader
from tcn_model.streams.events import OpenEvents
from tcn_model.streams.options import StreamKeywords, StreamOptions
from tcn_model.streams.playback import EventSearch
from tcn_model.streams.table import StreamTable

CACHE_BYTES = 2**30
_LENGTH = ChunkHeader._fields.index("length")
_FIRST_ROOM = 2**17  # steps; a stream with a longer window gets more room as it needs it


def load(
    path: str | os.PathLike[str],
    provider: ProviderChoice = "auto",
    threads: int | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> Model:
    """Open a model file.

    `threads` defaults to the cores that this process may use. Streams' caches take at most
    `cache_bytes`; past that, one that has gone unused is dropped, and rebuilt when it is needed.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads: expected 1 or more, got {threads}")
    chosen = choose_provider(provider)
    try:
        return Model(Path(path).read_bytes(), chosen, threads or usable_cores(), cache_bytes)
    except OSError as error:
        raise ModelFileError(f"can't read model {path}: {error.strerror}") from None
    except ModelFileError as error:
        raise ModelFileError(f"can't load model {path}: {error}") from None


def _checked_engine(
    content: bytes, parts: ModelParts, provider: Provider, threads: int, cache_bytes: int
) -> Engine:
    with _as_file_fault():
        engine = Engine(parts, provider, threads, cache_bytes)
        check_plans(content, parts.spec, engine, provider.tolerance)
    return engine


@contextmanager
def _as_file_fault() -> Iterator[None]:
    try:
        yield
    except TCNError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelFileError(f"its graph doesn't run: {error}") from error


class Model:
    def __init__(
        self, content: bytes, provider: Provider, threads: int = 1, cache_bytes: int = CACHE_BYTES
    ) -> None:
        with _as_file_fault():
            parts = cut(content)
        provider = provider.for_int8() if parts.program.is_quantized else provider
        try:
            self.engine = _checked_engine(content, parts, provider, threads, cache_bytes)
        except TCNError as error:
            if provider.name == "cpu" or provider.was_asked_for:
                raise
            provider = Provider("cpu", f"it doesn't run on CUDA: {error}")
            self.engine = _checked_engine(content, parts, provider, threads, cache_bytes)
        self.spec = parts.spec
        self.classes = parts.spec.classes
        self.thresholds = parts.spec.thresholds
        self.content = content
        self.version = hashlib.sha256(content).hexdigest()[:8]
        self.provider = provider
        self.multiply_adds = -(-parts.program.multiply_adds // parts.spec.stride)  # for each step
        self.reader = InputReader(parts.spec)
        self.explainer = Explainer(content, parts.spec, provider, threads)
        self.table = StreamTable(parts.spec)
        self.checks = self.table.checks
        self._dropped_rows: list[int] = []  # finalizers add to it, and so need no lock

    def predict(self, sequences: Any, **options: Unpack[PredictKeywords]) -> Sequence[Answer]:
        """Classify sequences, each [time, channels], as lists or arrays of any lengths."""
        asked = check_options(options)
        search = self.choose_event_search(asked)
        checked = self.reader.read_sequences(sequences)
        values = self.engine.classify(checked)
        require_finite(values, "sequences[{}]".format)
        kind: type[Answer] = MultiLabelPrediction if self.thresholds else Prediction
        if self.spec.readout == "per_step":
            kind = MultiLabelStepPredictions if self.thresholds else StepPredictions
        warnings = self.checks.of_sequences(checked, asked.sample_rate)
        answers = [
            kind(self.spec, one, asked.min_confidence, found.copy, [])
            for one, found in zip(values, warnings, strict=True)
        ]
        if search:
            for answer, steps in zip(answers, checked, strict=True):
                answer.events = search.find(steps, answer.values)
        if asked.explain:
            questions = self.explainer.questions(checked, values, asked.focus)
            for answer, why in zip(answers, self.explainer.explain(questions), strict=True):
                answer.explanation = why
        return answers

    def stream(self, window: int | None = None, **options: Unpack[StreamKeywords]) -> Stream:
        """Start a stream. A pooled model answers for its last `window` steps."""
        asked = check_options(options)
        if asked.explain:
            raise InputError("explain: only `predict` takes it; give that the stream's window")
        with self.table.lock:
            dropped = [self._dropped_rows.pop() for _ in range(len(self._dropped_rows))]
        for row in dropped:
            self.table.remove(row, self.engine)
        return Stream(self, self.table.choose_window(window), asked)

    def push(self, streams: Sequence[Stream], chunks: Any) -> list[AnyStreamAnswer]:
        """Append a chunk to each of several streams in one run. On an error, none changes."""
        checked = self.reader.read_chunks(chunks)
        if len(streams) != len(checked):
            raise InputError(f"expected {len(streams)} chunks, one a stream, got {len(checked)}")
        if len({stream for stream in streams if stream.model is self}) < len(streams):
            raise InputError("expected different streams, all of this model")
        asked = np.concatenate(list(map(Stream._ask, streams, map(len, checked), strict=True)))
        return self._append(streams, asked, np.concatenate(checked), "chunks[{}]".format)

    def choose_event_search(self, options: Options) -> EventSearch | None:
        """How to find a batch's events, unless they are off."""
        if detector := self.table.detector(options.events, options.hop or 1):
            window = self.table.choose_window(options.window)
            return EventSearch(detector, self.table, self.engine, window)
        if options.hop or options.window:
            name = "hop" if options.hop else "window"
            raise InputError(f"{name}: expected none, since it is for events and they are off")
        return None

    def _append(
        self,
        streams: Sequence[Stream],
        chunks: Indices,
        steps: Steps,
        locate: Callable[[int], str],
    ) -> list[AnyStreamAnswer]:
        append = Append(self.table, self.engine, chunks, steps)
        try:
            append.run()
            if append.refused:
                raise overflow_error(locate(int(append.work["status"].argmax())))
        except BaseException:
            append.abandon()
            raise
        append.apply()
        kind = MultiLabelStreamAnswer if self.thresholds else StreamAnswer
        starts, ends, events = append.work["start"], append.work["end"], append.events
        answers: list[AnyStreamAnswer] = []
        for at, stream in enumerate(streams):
            least, warnings = stream._min_confidence, append.warnings(at)
            answer = kind(self.spec, append.answers[at], least, warnings, events.get(at) or [])
            answer.start = starts.item(at)
            answer.offset = stream.offset = ends.item(at)
            answers.append(answer)
        return answers


class Stream:
    """One live sequence. Use it from one thread at a time."""

    def __init__(self, model: Model, window: int, options: StreamOptions) -> None:
        self.model = model
        self.window = window
        self.offset = 0
        self._min_confidence = options.min_confidence
        self._room = window if window == model.spec.window else min(window, _FIRST_ROOM)
        self._options = options.model_copy(update={"window": self._room})
        self._take_row(model.table.add(model.table.begin(self._options)))

    @property
    def open_events(self) -> OpenEvents:
        return self.model.table.read(self._row, self._options, with_steps=False).open_events

    def push(self, steps: Any) -> AnyStreamAnswer:
        """Append steps, [time, channels]. A chunk that is refused changes nothing."""
        chunk = self.model.reader.read(steps)
        return self.model._append((self,), self._ask(len(chunk)), chunk, "steps".format)[0]

    def _ask(self, length: int) -> Indices:
        if self.offset + length > self._room < self.window:
            self._room = min(2 * (self.offset + length), self.window)
            table = self.model.table
            grown = table.add(replace(table.read(self._row, self._options), window=self._room))
            self._drop_row()
            self._take_row(grown)
        self._chunk[0, _LENGTH] = length
        return self._chunk

    def _take_row(self, row: int) -> None:
        self._row, self._chunk = row, np.array([ChunkHeader(row, 0, is_insistent=True)])
        self._drop_row = weakref.finalize(self, self.model._dropped_rows.append, row)
