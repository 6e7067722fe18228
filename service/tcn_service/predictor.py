"""Batch predictions, through the scheduler."""

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.runtime.inputs import overflow_error, overflowed
from tcn_service.scheduler import IsAbandoned, Scheduler


async def classify(
    scheduler: Scheduler,
    model: Model,
    sequences: list[Steps],
    place: str = "sequences[{}]",
    is_abandoned: IsAbandoned | None = None,
) -> list[Floats]:
    engine = model.engine
    cost = engine.classify_cost(sequences)
    answers = await scheduler.submit(engine.classify, sequences, cost, is_abandoned)
    for index in overflowed(answers):
        raise overflow_error(place.format(index))
    return answers
