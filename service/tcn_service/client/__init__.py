"""The HTTP API from Python, with retries, and streams that resume by themselves."""

from tcn_service.api.wire.schemas import (
    ModelInfo,
    MultiLabelPrediction,
    Prediction,
    StepPredictions,
)
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client.asynchronous import AsyncClient, AsyncStream
from tcn_service.client.blocking import Client, Stream
from tcn_service.client.connection import Refused, Unreachable
from tcn_service.client.fleet import PartlyRefused

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Client",
    "ModelInfo",
    "MultiLabelPrediction",
    "PartlyRefused",
    "Prediction",
    "Refused",
    "StepPredictions",
    "Stream",
    "StreamAnswer",
    "Unreachable",
]
