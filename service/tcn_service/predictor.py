"""Batch predictions, through the scheduler."""

from collections.abc import Callable

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.runtime.inputs import require_finite
from tcn_service.scheduler import IsAbandoned, Scheduler


async def classify(
    scheduler: Scheduler,
    model: Model,
    sequences: list[Steps],
    locate: Callable[[int], str],
    is_abandoned: IsAbandoned | None = None,
) -> list[Floats]:
    engine = model.engine
    cost = engine.classify_cost(sequences)
    answers = await scheduler.submit(engine.classify, sequences, cost, is_abandoned)
    require_finite(answers, locate)
    return answers
