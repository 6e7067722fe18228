"""The calls about models and whole sequences."""

from typing import Any

import orjson

from tcn_model.answers.options import PredictKeywords
from tcn_service.api.wire.schemas import (
    ModelInfo,
    ModelList,
    MultiLabelPrediction,
    Prediction,
    PredictReply,
    StepPredictions,
)
from tcn_service.client.bodies import as_data_file, as_json, frames_as_data_file
from tcn_service.client.calls import Call, Server, log
from tcn_service.client.frames import are_frames

AnyPrediction = Prediction | MultiLabelPrediction | StepPredictions


class PredictOptions(PredictKeywords, total=False):
    """The batch route's options, under the same names."""

    top_k: int | None


def list_models(server: Server) -> Call[list[ModelInfo]]:
    return ModelList.model_validate_json((yield from server.ask("GET"))).models


def describe_model(server: Server, model: str) -> Call[ModelInfo]:
    return ModelInfo.model_validate_json((yield from server.ask("GET", model)))


def predict(
    server: Server, model: str, sequences: Any, options: PredictOptions
) -> Call[list[AnyPrediction]]:
    if are_frames(sequences):
        body = frames_as_data_file(sequences, (yield from describe_model(server, model)).channels)
    else:
        body = as_data_file(sequences)
    if body:
        given = orjson.loads(as_json(options).content)
        query = {name: orjson.dumps(value).decode() for name, value in given.items()}
    else:
        body, query = as_json({"sequences": sequences, **options}), None
    content = yield from server.ask("POST", model, "predict", body=body, query=query)
    reply = PredictReply.model_validate_json(content)
    for warning in reply.warnings:
        log.warning("%s", warning)
    return reply.predictions
