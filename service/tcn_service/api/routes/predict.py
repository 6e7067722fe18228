"""The batch route: whole sequences' answers, events, explanations and warnings."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from fastapi import Request, Response

from tcn_model import InputWarning, Model
from tcn_model.answers.labels import choose, name_choices
from tcn_model.answers.options import kept_steps
from tcn_model.arrays import Array, Floats, Steps
from tcn_model.explaining.explanation import Explanation, Question
from tcn_model.inputs import require_finite
from tcn_model.streams.events import Event
from tcn_model.streams.playback import EventSearch
from tcn_service.api.routes.reading import read_batch
from tcn_service.api.routing import (
    DataFile,
    DataFileRoute,
    ModelName,
    json_response,
    make_room,
    make_router,
    service_of,
)
from tcn_service.api.wire.schemas import PredictOptions, PredictReply, PredictRequest
from tcn_service.api.wire.uploads import Batch
from tcn_service.limits import MOST_BATCH_EVENTS, MOST_EXPLAINED, MOST_STEPS, require_at_most
from tcn_service.problems import TooLarge
from tcn_service.replies import Reply, answer_by_step
from tcn_service.replies import answers as word_answers
from tcn_service.scheduler import INLINE_COST, IsAbandoned, Scheduler, by_size
from tcn_service.telemetry.metrics import count_events, count_labels, count_warnings

router = make_router("Batches", DataFileRoute)

_Extras = defaultdict[int, Reply]  # for some of the answers, their fields beside the verdict
# In multiply-adds that take as long: the detector, at its worst, for a probability and a sequence.
_PROBABILITY_COST, _SEQUENCE_COST = 20_000, 10**6
_MOST_THINNING = 16  # the answers that `every` drops take this much less memory than as text


@router.post("/v1/models/{name}/predict", response_model=PredictReply)
async def predict(request: Request, name: ModelName, body: PredictRequest) -> Response:
    """Classify whole sequences.

    The body may also be any data file that `tcn predict` reads, under that file's content type.
    The options then go in the query, each as JSON: `?top_k=1&explain=true`.
    """
    service = service_of(request)
    model = service.registry.get(name)
    options = body.options if isinstance(body, DataFile) else body
    search, kept = model.choose_event_search(options), kept_steps(model.spec, options.every)
    batch = await read_batch(request, model, body, is_for_events=search is not None)

    scheduler, sequences, is_abandoned = service.scheduler, batch.sequences, request.is_disconnected
    count, steps = len(sequences), sum(map(len, sequences))
    rows = steps // min(kept.step, _MOST_THINNING) if model.spec.readout == "per_step" else count
    if search:
        _require_searchable(search, sequences)
        rows = max(rows, search.points(sequences))
    if options.explain:
        require_at_most(MOST_EXPLAINED, count, "sequences to explain")
    size = make_room(request, steps, rows * len(model.classes))

    answers = await classify(scheduler, model, sequences, batch.locate, is_abandoned)
    extras: _Extras = defaultdict(dict)
    if options.explain:
        questions = model.explainer.questions(sequences, answers, options.focus, batch.locate)
        for index, why in enumerate(await _explain(scheduler, model, questions, is_abandoned)):
            extras[index]["explanation"] = why.to_wire()
    if search:
        found = await _find_events(scheduler, search, sequences, answers, is_abandoned)
        for index, events in enumerate(found):
            extras[index]["events"] = events
            count_events(name, events)
    sample_rate = options.sample_rate or batch.sample_rate
    for index, warnings in (await check_input(name, model, sequences, sample_rate)).items():
        extras[index]["warnings"] = warnings
    answers = [one[kept] for one in answers] if options.every else answers
    chosen = choose_and_count(name, model, answers, options.min_confidence)
    return await by_size(size, _respond, name, model, batch, answers, chosen, extras, options)


def _respond(
    name: str,
    model: Model,
    batch: Batch,
    answers: list[Floats],
    chosen: Array,
    extras: _Extras,
    options: PredictOptions,
) -> Response:
    spec, top_k, kept = model.spec, options.top_k, kept_steps(model.spec, options.every)
    if spec.readout == "per_step":
        predictions = [answer_by_step(spec, one, options.min_confidence, top_k) for one in answers]
        for prediction, steps in zip(
            predictions, batch.sequences if options.every else (), strict=False
        ):
            prediction["steps"] = np.arange(*kept.indices(len(steps)))
    else:
        values = np.array(answers)
        predictions = word_answers(spec, values, name_choices(spec.classes, values, chosen), top_k)
    for index, fields in extras.items():
        predictions[index] |= fields
    for prediction, placing in zip(predictions, batch.placings or (), strict=False):
        prediction |= placing.steps() | placing.span()
        if spec.readout == "per_step" and placing.clock:
            prediction["times"] = placing.times(kept)
        if "events" in prediction:
            prediction["events"] = [placing.event(vars(one)) for one in prediction["events"]]
    if batch.ids:
        predictions = [{"id": id_, **one} for id_, one in zip(batch.ids, predictions, strict=True)]
    reply: Reply = {"model": name, "version": model.version, "predictions": predictions}
    if batch.warnings:
        reply["warnings"] = batch.warnings
    return json_response(reply)


def choose_and_count(
    name: str, model: Model, answers: list[Floats], min_confidence: float | None = None
) -> Array:
    """Choose the labels of all the answers' rows, and count them in the metrics."""
    values = np.concatenate(answers).reshape(-1, len(model.classes))
    chosen = choose(values, model.thresholds, min_confidence)
    count_labels(name, model.classes, chosen)
    return chosen


async def check_input(
    name: str, model: Model, sequences: list[Steps], sample_rate: float | None = None
) -> dict[int, list[InputWarning]]:
    """Give the warnings of each sequence that has any, and count them in the metrics."""
    values = sum(map(len, sequences)) * len(model.spec.channels or ())
    found = await by_size(values, model.checks.of_sequences, sequences, sample_rate)
    if not any(found):
        return {}
    warned = {index: warnings for index, warnings in enumerate(found) if warnings}
    for warnings in warned.values():
        count_warnings(name, warnings)
    return warned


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


def _require_searchable(search: EventSearch, sequences: list[Steps]) -> None:
    if (steps := search.replayed_steps(sequences)) > MOST_STEPS:
        raise TooLarge(
            f"events: expected to run at most {MOST_STEPS:,} steps, and these need {steps:,}; "
            "send less at once, or raise `hop`"
        )


async def _find_events(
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
    """Run searches for events, one after another, since they share nothing."""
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


async def _explain(
    scheduler: Scheduler, model: Model, questions: list[Question], is_abandoned: IsAbandoned
) -> list[Explanation]:
    steps = sum(one.runs * len(one.steps) for one in questions)
    require_at_most(MOST_STEPS, steps, "steps in all the runs that explain the answers")
    cost = sum(one.runs * model.engine.classify_cost([one.steps]) for one in questions)
    # Never on the event loop, since a model's first explanation also loads a plan.
    return await scheduler.submit(
        model.explainer.explain, questions, cost + INLINE_COST, is_abandoned
    )
