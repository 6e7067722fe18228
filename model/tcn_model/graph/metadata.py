"""Keeps a model's spec in its file.

A reader refuses a field that it doesn't know. So the fields that change no probability have an
entry of their own, and a release from before them still opens the file.
"""

import json
from typing import Any

import onnx
from pydantic import ValidationError

from tcn_model.errors import ModelFileError, describe_fields
from tcn_model.spec import FORMAT, METADATA_KEY, ModelSpec

EXTRAS_KEY = "tcn.extras"
_EXTRAS = ("background", "events", "sample_rate")  # and `ranges`, from among the statistics


def write_spec(model: onnx.ModelProto, spec: ModelSpec) -> None:
    """In place of any metadata that the model has."""
    fields = spec.model_dump(mode="json", exclude_none=True)
    extras = {name: fields.pop(name) for name in _EXTRAS if name in fields}
    if "ranges" in fields.get("statistics", ()):
        extras["ranges"] = fields["statistics"].pop("ranges")
    entries = {METADATA_KEY: fields, EXTRAS_KEY: extras}
    onnx.helper.set_model_props(
        model, {key: json.dumps(entry) for key, entry in entries.items() if entry}
    )


def read_spec(model: onnx.ModelProto) -> ModelSpec:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if METADATA_KEY not in metadata:
        raise ModelFileError(
            f"it has no {METADATA_KEY!r} metadata; `tcn import` makes a model file from an export"
        )
    fields = _parse(metadata[METADATA_KEY])
    if fields.get("format", FORMAT) != FORMAT:
        raise ModelFileError(
            f"it has format {fields['format']!r}, and this release reads format {FORMAT}; "
            "upgrade tcn-service"
        )
    extras = _parse(metadata.get(EXTRAS_KEY, "{}"))
    fields |= {name: extras[name] for name in _EXTRAS if name in extras}
    if "ranges" in extras and isinstance(fields.get("statistics"), dict):
        fields["statistics"]["ranges"] = extras["ranges"]
    try:
        return ModelSpec.model_validate(fields)
    except ValidationError as error:
        raise ModelFileError(f"its metadata is invalid: {describe_fields(error)}") from None


def _parse(entry: str) -> dict[str, Any]:
    try:
        fields = json.loads(entry)
    except ValueError as error:
        raise ModelFileError(f"its metadata is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ModelFileError("its metadata is invalid: expected a JSON object")
    return fields
