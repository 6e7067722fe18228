"""A loaded model file, and its streams: the Python interface."""

import hashlib
import os
import weakref
from collections.abc import Sequence
from itertools import repeat
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tcn_model.arrays import Steps
from tcn_model.errors import InputError, ModelFileError, TCNError
from tcn_model.graph.model_file import cut
from tcn_model.runtime.answers import (
    Answer,
    AnyStreamAnswer,
    MultiLabelPrediction,
    MultiLabelStepPredictions,
    MultiLabelStreamAnswer,
    Prediction,
    StepPredictions,
    StreamAnswer,
)
from tcn_model.runtime.checks import Checks
from tcn_model.runtime.cores import usable_cores
from tcn_model.runtime.engine import Engine
from tcn_model.runtime.explanation import Explainer
from tcn_model.runtime.history import History
from tcn_model.runtime.inputs import InputReader, overflow_error, overflowed, require_finite
from tcn_model.runtime.provider import Provider, ProviderChoice, choose_provider
from tcn_model.runtime.selfcheck import check_plans
from tcn_model.runtime.stepper import Advance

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


class Model:
    def __init__(
        self, content: bytes, provider: Provider, threads: int = 1, cache_bytes: int = CACHE_BYTES
    ) -> None:
        try:
            parts = cut(content)
            self.engine = Engine(parts, provider, threads, cache_bytes)
            check_plans(content, parts.spec, self.engine)
        except TCNError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelFileError(f"its graph doesn't run: {error}") from error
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

    def predict(self, sequences: Any) -> Sequence[Answer]:
        """Classify sequences, each [time, channels], as lists or arrays of any lengths."""
        answers = self.engine.classify(self.reader.read_sequences(sequences))
        require_finite(answers, "sequences[{}]".format)
        per_step = self.spec.readout == "per_step"
        if self.thresholds:
            kind = MultiLabelStepPredictions if per_step else MultiLabelPrediction
            return [kind(self.classes, self.thresholds, values) for values in answers]
        if per_step:
            return [StepPredictions(self.classes, values) for values in answers]
        return [Prediction(self.classes, values) for values in answers]

    def stream(self, window: int | None = None) -> "Stream":
        """Start a stream. A pooled model answers for its last `window` steps."""
        return Stream(self, self.choose_window(window))

    def push(self, streams: Sequence["Stream"], chunks: Any) -> list[AnyStreamAnswer]:
        """Append a chunk to each of several streams in one run. On an error, none changes."""
        checked = self.reader.read_sequences(chunks, "chunks")
        if len(streams) != len(checked):
            raise InputError(f"expected {len(streams)} chunks, one a stream, got {len(checked)}")
        if len({stream for stream in streams if stream.model is self}) < len(streams):
            raise InputError("expected different streams, all of this model")
        return self._append(streams, checked)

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

    def _append(self, streams: Sequence["Stream"], chunks: list[Steps]) -> list[AnyStreamAnswer]:
        ends = [stream.offset + len(steps) for stream, steps in zip(streams, chunks, strict=True)]
        advances = [
            Advance(stream._key, stream.offset, stream._history, steps, wanted)
            for stream, steps, wanted in zip(streams, chunks, zip(ends), strict=True)
        ]
        results = self.engine.advance(advances)
        values = np.concatenate(results)  # [streams, classes]
        if overflowed([values]):
            raise overflow_error(f"chunks[{overflowed(results)[0]}]" if len(ends) > 1 else "steps")
        starts = []
        for stream, steps, end in zip(streams, chunks, ends, strict=True):
            stream._history.extend(steps)
            stream.offset = end
            starts.append(end - stream.window if end > stream.window else 0)
        classes = repeat(self.classes)
        if self.thresholds:
            thresholds = repeat(self.thresholds)
            return list(map(MultiLabelStreamAnswer, classes, thresholds, values, starts, ends))
        return list(map(StreamAnswer, classes, values, starts, ends))


class Stream:
    """One live sequence. Use it from one thread at a time."""

    def __init__(self, model: Model, window: int) -> None:
        self.model = model
        self.window = window
        self.offset = 0
        self._history = History(window, model.reader.no_steps)
        self._key = object()
        weakref.finalize(self, model.engine.forget, self._key)

    def push(self, steps: Any) -> AnyStreamAnswer:
        """Append steps, [time, channels]. A chunk that is refused changes nothing."""
        return self.model._append([self], [self.model.reader.read(steps)])[0]
