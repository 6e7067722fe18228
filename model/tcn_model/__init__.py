"""Temporal convolutional networks: read data, train, export, and run the exported file."""

import os
from typing import Any

# ONNX Runtime reads this once, when it is first imported, and otherwise reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from tcn_model.answers.predictions import (
    MultiLabelPrediction,
    MultiLabelStepPredictions,
    MultiLabelStreamAnswer,
    Prediction,
    StepPredictions,
    StreamAnswer,
)
from tcn_model.errors import DataError, InputError, ModelFileError, ProviderError, TCNError
from tcn_model.explaining.explanation import Explanation
from tcn_model.model import Model, Stream, load
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event

__all__ = [
    "DataError",
    "Event",
    "Explanation",
    "InputError",
    "InputWarning",
    "Model",
    "ModelFileError",
    "MultiLabelPrediction",
    "MultiLabelStepPredictions",
    "MultiLabelStreamAnswer",
    "Prediction",
    "ProviderError",
    "StepPredictions",
    "Stream",
    "StreamAnswer",
    "TCNError",
    "load",
]


def __getattr__(name: str) -> Any:
    """`TCNClassifier` needs the `train` extra, so it is imported only when it is asked for."""
    if name != "TCNClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tcn_model.training.estimator import TCNClassifier

    return TCNClassifier
