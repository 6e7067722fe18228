"""Checks every plan against the file's own graph before a model is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.engine import Engine
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import CPU
from tcn_model.engine.slots import SCRATCH
from tcn_model.engine.stepper import Run
from tcn_model.errors import ModelFileError
from tcn_model.spec import ModelSpec

_LONGEST_PROBE = 4096
_SHORT_PROBE = 200  # frames, which every batch plan can take
_LONE_FRAMES = 40  # enough for every plan that takes one step


def run_plain(session: Any, steps: Steps) -> Floats:
    """One sequence through a session on the file itself, with no plan of ours."""
    answer: Floats = session.run(
        ["probabilities"], {"sequences": steps[None], "lengths": np.array([len(steps)])}
    )[0][0]
    return answer


def check_plans(content: bytes, spec: ModelSpec, engine: Engine, tolerance: float) -> None:
    plain = CPU.open(content)
    frames = min(spec.receptive_field // spec.stride, _LONGEST_PROBE) + _LONE_FRAMES
    steps = plausible_steps(spec, spec.stride * frames)
    if spec.gaps:
        steps[::3, 0] = np.nan
    # The first runs alone, and the others together, through the plan for unequal lengths.
    probes = [steps, steps[:2], steps[:1]]
    expected = [run_plain(plain, probe) for probe in probes]
    if not all(np.isfinite(answer).all() for answer in expected):
        raise ModelFileError("its graph answers NaN to ordinary input; its weights are damaged")
    answers = engine.classify(probes[:1]) + engine.classify(probes[1:])
    _compare("batch", answers, expected, tolerance)
    lone = plausible_steps(spec, spec.stride * _SHORT_PROBE)
    answers = engine.run_each_plan(lone)
    _compare("batch", answers, [run_plain(plain, lone)] * len(answers), tolerance)

    streamed = _last_answer(engine, steps, spec)
    _compare("stream", [streamed], [np.atleast_2d(expected[0])[-1]], tolerance)


def _last_answer(engine: Engine, steps: Steps, spec: ModelSpec) -> Floats:
    """The answer of a stream that takes one chunk, and then the other frames singly."""
    stepper, stride = engine.stepper, spec.stride
    end, answer = len(steps) - spec.framing.lead, np.empty((1, engine.classes), np.float32)
    first = end - _LONE_FRAMES * stride
    stepper.run([Run(SCRATCH, 0, True, steps[:first], (), answer[:0])])
    for at in range(first, end, stride):
        if stride == 1:
            answer = stepper.step(np.array([[SCRATCH], [at]]), steps[at : at + 1])
        else:
            stepper.run([Run(SCRATCH, at, False, steps[at : at + stride], [at + stride], answer)])
    return answer


def _compare(
    plan: str, answers: Sequence[Floats], expected: Sequence[Floats], tolerance: float
) -> None:
    for answer, reference in zip(answers, expected, strict=True):
        error = np.abs(answer - reference).max()
        if not error <= tolerance:
            raise ModelFileError(f"its {plan} plan differs from its graph by {error:.2g}")
