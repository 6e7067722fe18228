"""Batch predictions, through the scheduler."""

from collections.abc import Callable, Sequence
from functools import partial

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.explaining.explanation import Explanation, Question
from tcn_model.inputs import require_finite
from tcn_model.streams.event_search import EventSearch
from tcn_model.streams.events import Event
from tcn_service.limits import MOST_BATCH_EVENTS, MOST_STEPS, require_at_most
from tcn_service.problems import TooLarge
from tcn_service.scheduler import INLINE_COST, IsAbandoned, Scheduler

# In multiply-adds that take as long: the detector, at its worst, for a probability and a sequence.
_PROBABILITY_COST, _SEQUENCE_COST = 20_000, 10**6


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


def require_searchable(search: EventSearch, sequences: list[Steps]) -> None:
    if (steps := search.replayed_steps(sequences)) > MOST_STEPS:
        raise TooLarge(
            f"events: expected to run at most {MOST_STEPS:,} steps, and these need {steps:,}; "
            "send less at once, or raise `hop`"
        )


async def find_events(
    scheduler: Scheduler,
    search: EventSearch,
    sequences: list[Steps],
    answers: list[Floats],
    is_abandoned: IsAbandoned,
) -> list[list[Event]]:
    cost = search.replayed_steps(sequences) * search.engine.classify_cost([sequences[0][:1]])
    cost += search.points(sequences) * len(search.detector.rules) * _PROBABILITY_COST
    cost += len(sequences) * _SEQUENCE_COST
    job = partial(_search, search, sequences, answers)
    [found] = await scheduler.submit(detect, [job], cost, is_abandoned)
    return found


def detect(jobs: Sequence[Callable[[], list[list[Event]]]]) -> list[list[list[Event]]]:
    """The scheduler's work for searches, which share nothing."""
    return [job() for job in jobs]


def _search(
    search: EventSearch, sequences: list[Steps], answers: list[Floats]
) -> list[list[Event]]:
    found, count = [], 0
    for steps, values in zip(sequences, answers, strict=True):
        found.append(search.find(steps, values, MOST_BATCH_EVENTS))
        count += len(found[-1])
        require_at_most(MOST_BATCH_EVENTS, count, "events in the reply")
    return found


async def explain(
    scheduler: Scheduler, model: Model, questions: list[Question], is_abandoned: IsAbandoned
) -> list[Explanation]:
    steps = sum(one.runs * len(one.steps) for one in questions)
    require_at_most(MOST_STEPS, steps, "steps in all the runs that explain the answers")
    cost = sum(one.runs * model.engine.classify_cost([one.steps]) for one in questions)
    # Never on the event loop, since a model's first explanation also loads a plan.
    return await scheduler.submit(
        model.explainer.explain, questions, cost + INLINE_COST, is_abandoned
    )
