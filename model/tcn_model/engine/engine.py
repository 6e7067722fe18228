"""Sends each piece of work to the plan that does it best."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.caches import Caches
from tcn_model.engine.cuda import MOST_CACHE_BYTES, CudaBatchRunner, CudaCaches
from tcn_model.engine.device_thread import confine
from tcn_model.engine.provider import Cuda, Provider
from tcn_model.engine.slots import SCRATCH
from tcn_model.engine.stepper import STEP_OVERHEAD, Run, Stepper, count_slots
from tcn_model.graph.model_file import ModelParts

_LONGEST_WHOLE = 2**21  # values in a layer; a GPU runs a longer sequence in pieces, as a stream


class Engine:
    """Works on checked arrays, and may be called from several threads."""

    def __init__(
        self, parts: ModelParts, provider: Provider, threads: int, cache_bytes: int
    ) -> None:
        self.classes = len(parts.spec.classes)
        self._readout = parts.spec.readout
        self._field, self._delay = parts.spec.receptive_field, parts.spec.delay
        self._framing, stride = parts.spec.framing, parts.spec.stride
        self._on_gpu = isinstance(provider, Cuda)
        self._batches: BatchRunner | CudaBatchRunner
        if isinstance(provider, Cuda):
            self._batches = CudaBatchRunner(parts, provider)
            slots = count_slots(parts, min(cache_bytes, MOST_CACHE_BYTES))
            caches: Caches = confine(partial(CudaCaches, parts, provider, slots))
        else:
            self._batches = BatchRunner(parts, provider, threads)
            caches = Caches(parts, provider, count_slots(parts, cache_bytes))
        self._longest_whole = _LONGEST_WHOLE // parts.program.widest * stride
        self._batch_step_cost = 1 + (self._batches.step_cost + STEP_OVERHEAD) // stride
        self.stepper = Stepper(parts, provider, caches, self._batch_step_cost)

    def classify(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        answers = self._run(sequences)
        if self._readout != "per_step":
            return answers
        return list(map(self._about_each_step, answers, sequences, strict=True))

    def classify_windows(self, runs: Sequence[Run], windows: Sequence[int]) -> None:
        """Fill in streams' answers by the batch plan, from runs that begin a window early."""
        sequences: list[Steps] = []
        for run, window in zip(runs, windows, strict=True):
            ends = [position - run.position for position in run.wanted]
            if self._readout == "per_step":
                sequences.append(run.steps[: ends[-1]])
            else:
                sequences += [run.steps[self._framing.start(end, window) : end] for end in ends]
        answers = iter(self._run(sequences))
        for run in runs:
            if self._readout == "per_step":
                frames = self._framing.count(np.subtract(run.wanted, run.position))
                run.answers[:] = next(answers)[frames - 1]
            else:
                run.answers[:] = [next(answers) for _ in run.wanted]

    def shrink_caches(self) -> bool:
        """Give every cache's memory back, and leave room for half as many. Say if that helped."""
        if self._on_gpu or not self.stepper.pool["issued"][0]:  # it is the host that is short
            return False
        self.stepper = self.stepper.emptied(self.stepper.held // 2)
        return True

    def cuda_graphs(self) -> tuple[list[tuple[int, int]], list[int]]:
        """The shapes that were captured: batches as (sequences, steps), and steps as streams."""
        batches, caches = self._batches, self.stepper.caches
        return list(getattr(batches, "graphs", ())), list(getattr(caches, "graphs", ()))

    def run_each_plan(self, steps: Steps) -> list[Floats]:
        """Answer for a short sequence by each batch plan, even those that are kept closed."""
        return [self._about_each_step(one, steps) for one in self._batches.run_each_plan(steps)]

    def classify_cost(self, sequences: Sequence[Steps]) -> int:
        """About how many multiply-adds `classify` takes."""
        if self._readout == "last":
            return sum(min(len(steps), self._field) for steps in sequences) * self._batch_step_cost
        return sum(map(len, sequences)) * self._batch_step_cost

    def _run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [frames, classes] from a model that labels each step."""
        longest = self._longest_whole
        if (
            not self._on_gpu
            or self._readout == "last"
            or all(len(one) <= longest for one in sequences)
        ):
            return self._batches.run(sequences)
        whole = iter(self._batches.run([steps for steps in sequences if len(steps) <= longest]))
        return [
            next(whole) if len(steps) <= longest else self._run_in_pieces(steps)
            for steps in sequences
        ]

    def _run_in_pieces(self, steps: Steps) -> Floats:
        per_step = self._readout == "per_step"
        wanted = range(1 if per_step else len(steps), len(steps) + 1, self._framing.stride)
        answers = np.empty((len(wanted), self.classes), np.float32)
        self.stepper.run([Run(SCRATCH, 0, True, steps, wanted, answers)])
        return answers if per_step else answers.ravel()

    def _about_each_step(self, answers: Floats, steps: Steps) -> Floats:
        """Give each step the answer that stood once its delay had passed, or at the end."""
        stride = self._framing.stride
        if answers.ndim == 1 or not (stride > 1 or self._delay):
            return answers
        known_at = np.arange(self._delay, self._delay + len(steps))
        return answers.take(known_at // stride, axis=0, mode="clip")
