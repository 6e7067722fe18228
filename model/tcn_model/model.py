"""A loaded model file, and its streams: the Python interface."""

import hashlib
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

from tcn_model.answers.options import Options, PredictKeywords, StreamKeywords, check_options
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
from tcn_model.arrays import Floats, Steps
from tcn_model.engine.cores import usable_cores
from tcn_model.engine.engine import Engine
from tcn_model.engine.history import History
from tcn_model.engine.provider import Provider, ProviderChoice, choose_provider
from tcn_model.engine.selfcheck import check_plans
from tcn_model.engine.stepper import Advance
from tcn_model.errors import InputError, ModelFileError, TCNError
from tcn_model.explaining.explanation import Explainer
from tcn_model.graph.model_file import ModelParts, cut
from tcn_model.inputs import InputReader, overflow_error, overflowed, require_finite
from tcn_model.streams.checks import Checks
from tcn_model.streams.detector import Detector, choose_detector
from tcn_model.streams.event_search import EventSearch
from tcn_model.streams.events import OpenEvents

CACHE_BYTES = 2**30


def load(
    path: str | os.PathLike[str],
    provider: ProviderChoice = "auto",
    threads: int | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> "Model":
    """Open a model file.

    `threads` defaults to the cores that this process may use. Streams' caches take at most
    `cache_bytes`; past that, the longest unused is dropped, and rebuilt when it is next needed.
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
        self.multiply_adds = parts.program.multiply_adds
        self.reader = InputReader(parts.spec)
        self.checks = Checks(parts.spec)
        self.explainer = Explainer(content, parts.spec, provider, threads)
        self._usual_detector = choose_detector(parts.spec, None)

    def predict(self, sequences: Any, **options: Unpack[PredictKeywords]) -> Sequence[Answer]:
        """Classify sequences, each [time, channels], as lists or arrays of any lengths."""
        asked = check_options(options)
        search = self.choose_event_search(asked)
        checked = self.reader.read_sequences(sequences)
        values = self.engine.classify(checked)
        require_finite(values, "sequences[{}]".format)
        answers = self._as_answers(values, asked.min_confidence)
        warnings = self.checks.of_sequences(checked, asked.sample_rate)
        for answer, found in zip(answers, warnings, strict=True):
            answer.warnings = found
        if search:
            for answer, steps in zip(answers, checked, strict=True):
                answer.events = search.find(steps, answer.values)
        if asked.explain:
            questions = self.explainer.questions(checked, values, asked.focus)
            for answer, why in zip(answers, self.explainer.explain(questions), strict=True):
                answer.explanation = why
        return answers

    def stream(self, window: int | None = None, **options: Unpack[StreamKeywords]) -> "Stream":
        """Start a stream. A pooled model answers for its last `window` steps."""
        asked = check_options(options)
        if asked.explain:
            raise InputError("explain: only `predict` takes it; give that the stream's window")
        return Stream(self, self.choose_window(window), self._choose_detector(asked), asked)

    def push(self, streams: Sequence["Stream"], chunks: Any) -> list[AnyStreamAnswer]:
        """Append a chunk to each of several streams in one run. On an error, none changes."""
        checked = self.reader.read_chunks(chunks)
        if len(streams) != len(checked):
            raise InputError(f"expected {len(streams)} chunks, one a stream, got {len(checked)}")
        if len({stream for stream in streams if stream.model is self}) < len(streams):
            raise InputError("expected different streams, all of this model")
        advances = list(map(Stream._advance, streams, checked))
        results = self.engine.advance(advances)
        if bad := overflowed(results):
            raise overflow_error(f"chunks[{bad[0]}]")
        watches = self.checks.advance(
            [stream._watch for stream in streams], checked, [one.span for one in advances]
        )
        return list(map(Stream._take, streams, checked, results, watches))

    def choose_window(self, window: int | None) -> int:
        if window is None or window == self.spec.window:
            return self.spec.window
        if self.spec.readout != "pooled":
            raise InputError(
                f"window: expected {self.spec.window}, the receptive field, got {window}; "
                "only a pooled model can take another"
            )
        if isinstance(window, bool) or not isinstance(window, Integral) or window < 1:
            raise InputError(f"window: expected a whole number of steps above 0, got {window!r}")
        return int(window)

    def choose_event_search(self, options: Options) -> EventSearch | None:
        """How to find a batch's events, unless they are off."""
        if detector := self._choose_detector(options):
            window = self.choose_window(options.window)
            return EventSearch(detector, self.engine, self.spec.readout, window)
        return None

    def _choose_detector(self, options: Options) -> Detector | None:
        detector = self._usual_detector
        if options.events is not None:
            detector = choose_detector(self.spec, options.events, options.hop or 1)
        if not detector and (options.hop or options.window):
            name = "hop" if options.hop else "window"
            raise InputError(f"{name}: expected none, since it is for events and they are off")
        return detector

    def _as_answers(self, values: list[Floats], least: float | None) -> Sequence[Answer]:
        classes, per_step = self.classes, self.spec.readout == "per_step"
        if self.thresholds:
            multi = MultiLabelStepPredictions if per_step else MultiLabelPrediction
            return [multi(classes, self.thresholds, one, min_confidence=least) for one in values]
        kind = StepPredictions if per_step else Prediction
        return [kind(classes, one, min_confidence=least) for one in values]


class Stream:
    """One live sequence. Use it from one thread at a time."""

    def __init__(
        self, model: Model, window: int, detector: Detector | None, options: Options
    ) -> None:
        self.model = model
        self.window = window
        self.offset = 0
        self.open_events: OpenEvents = ()
        self._detector = detector
        self._min_confidence = options.min_confidence
        self._sample_rate = options.sample_rate
        self._history = History(window, model.reader.no_steps)
        self._watch = b""
        self._key = object()
        weakref.finalize(self, model.engine.forget, self._key)

    def push(self, steps: Any) -> AnyStreamAnswer:
        """Append steps, [time, channels]. A chunk that is refused changes nothing."""
        model = self.model
        chunk = model.reader.read(steps)
        advance = self._advance(chunk)
        results = model.engine.advance([advance])
        if overflowed(results):
            raise overflow_error("steps")
        [watch] = model.checks.advance([self._watch], [chunk], [advance.span])
        return self._take(chunk, results[0], watch)

    def _advance(self, chunk: Steps) -> Advance:
        end = self.offset + len(chunk)
        wanted: Sequence[int] = (end,)
        if self._detector:
            points = self._detector.points(self.offset, end)
            wanted = points if end in points else [*points, end]
        return Advance(self._key, self.offset, self._history, chunk, wanted)

    def _take(self, chunk: Steps, values: Floats, watch: bytes) -> AnyStreamAnswer:
        """Move on by a chunk that has been run. `values` is [wanted, classes]."""
        model, offset = self.model, self.offset
        self.offset = end = offset + len(chunk)
        self._history.extend(chunk)
        self._watch = watch
        start = end - self.window if end > self.window else 0
        answer: AnyStreamAnswer
        if model.thresholds:
            answer = MultiLabelStreamAnswer(model.classes, model.thresholds, values[-1], start, end)
        else:
            answer = StreamAnswer(model.classes, values[-1], start, end)
        answer.min_confidence = self._min_confidence
        answer.warnings = model.checks.warnings(watch, end, self._sample_rate)
        if self._detector:
            points = self._detector.points(offset, end)
            self.open_events, events = self._detector.step(
                self.open_events, points, values[: len(points)]
            )
            answer.events = list(events)
        return answer
