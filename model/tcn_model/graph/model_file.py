"""Joins a trunk and a head into a model file, and cuts a model file apart again.

The spec and a digest are kept in the file's metadata. A reader refuses a field that it doesn't
know, but passes over an entry, so whatever an earlier release can do without has its own entry.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data
from onnx.utils import Extractor
from pydantic import ValidationError

from tcn_model.errors import ModelFileError, describe_fields
from tcn_model.framing import Framing
from tcn_model.graph.interpreter import interpret
from tcn_model.graph.program import Program
from tcn_model.graph.readout import ReadoutWriter
from tcn_model.graph.writer import FLOAT, INT64, GraphWriter
from tcn_model.spec import (
    FORMATS,
    METADATA_KEY,
    Cuts,
    Description,
    ModelSpec,
    ReducedTensor,
    Reduction,
    readout_of,
)

DIGEST_KEY = "tcn.sha256"
EXTRAS_KEY = "tcn.extras"
_EXTRAS = ("background", "events", "sample_rate")  # and `ranges`, from among the statistics
_BLANK_DIGEST = "0" * 64  # which stands in the digest's place while the file is hashed


@dataclass(frozen=True)
class ModelParts:
    spec: ModelSpec
    program: Program  # whose steps are the model's frames
    head: onnx.ModelProto  # [rows, features] to [rows, classes]


def join(
    trunk: onnx.ModelProto,
    reductions: list[Reduction],
    head: onnx.ModelProto,
    description: Description,
    pooled_window: int,
    framing: Framing = Framing(),  # noqa: B008 (it is a tuple)
) -> bytes:
    """Make a model file of a trunk that takes frames, with a reduction for each of its outputs."""
    program = interpret(trunk, reductions)
    readout = readout_of(reductions)
    writer = GraphWriter()
    element, shape = input_type(program)
    stride, width = framing.stride, program.input.width
    step_shape = shape if program.input.tokens else [*shape[:2], width // stride]
    sequences = writer.input("sequences", element, step_shape)
    reader = by_step = ReadoutWriter(writer, sequences, writer.input("lengths", INT64, ["batch"]))

    # Padding may hold anything, even a token that the embedding doesn't have.
    if program.input.tokens:
        trunk_input = writer.node("Where", reader.real, sequences, np.int64(0))
    else:
        trunk_input = reader.masked(sequences, 0)
    time = "frames" if stride > 1 else "time"
    if stride > 1:
        trunk_input, reader = by_step.in_frames(trunk_input, framing, width)
    reduced = list(zip(writer.include(trunk, trunk_input, "trunk"), reductions, strict=True))
    head_input = reader.features(reduced)
    [head_output] = writer.include(head, head_input, "head")
    classes = len(description.classes)
    if readout == "per_step":
        answers = reader.by_step(head_output)
        if stride > 1 or description.delay:
            answers = by_step.about_each_step(answers, stride, description.delay)
        writer.output("probabilities", answers, ["batch", "time", classes])
    else:
        writer.output("probabilities", head_output, ["batch", classes])

    widths = [signal.width for signal, _ in program.outputs]
    writer.declare(trunk_input, element, ["batch", time, *shape[2:]])
    for (name, _), channels in zip(reduced, widths, strict=True):
        writer.declare(name, FLOAT, ["batch", time, channels])
    writer.declare(head_input, FLOAT, ["rows", sum(widths)])
    writer.declare(head_output, FLOAT, ["rows", classes])

    field = program.receptive_field * stride
    spec = ModelSpec(
        **dict(description),
        format=2 if stride > 1 or description.delay else 1,
        stride=stride,
        phase=framing.phase,
        readout=readout,
        receptive_field=field,
        window=max(pooled_window, stride) if readout == "pooled" else framing.window_for(field),
        cuts=Cuts(
            trunk_input=trunk_input,
            reduced=tuple(ReducedTensor(name=name, reduction=kind) for name, kind in reduced),
            head_input=head_input,
            head_output=head_output,
        ),
    )
    return serialize(writer.finish(), spec)


def serialize(model: onnx.ModelProto, spec: ModelSpec) -> bytes:
    """Make a file of a joined graph, with this spec and a digest in place of any metadata."""
    absent = {"stride", "phase", "delay"} if spec.format == 1 else set()
    fields = spec.model_dump(mode="json", exclude_none=True, exclude=absent)
    extras = {name: fields.pop(name) for name in _EXTRAS if name in fields}
    if "ranges" in fields.get("statistics", ()):
        extras["ranges"] = fields["statistics"].pop("ranges")
    # The digest lies before the spec, so a file that is cut short can't pass for one without it.
    entries = {DIGEST_KEY: _BLANK_DIGEST, METADATA_KEY: json.dumps(fields)}
    if extras:
        entries[EXTRAS_KEY] = json.dumps(extras)
    onnx.helper.set_model_props(model, entries)
    model.metadata_props[0].value = hashlib.sha256(model.SerializeToString()).hexdigest()
    return bytes(model.SerializeToString())


def cut(content: bytes) -> ModelParts:
    """Read a model file's metadata, its trunk as a program, and its head."""
    model = _parse(content)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if DIGEST_KEY in metadata:
        _check_digest(content, str(metadata[DIGEST_KEY]))  # damaged text is parsed as bytes
    spec = _read_spec(metadata)
    _require_self_contained(model)
    cuts = spec.cuts
    reductions: list[Reduction] = [tensor.reduction for tensor in cuts.reduced]
    try:
        extractor = Extractor(model)
        trunk = extractor.extract_model([cuts.trunk_input], [part.name for part in cuts.reduced])
        head = extractor.extract_model([cuts.head_input], [cuts.head_output])
        program = interpret(trunk, reductions)
    except (ValueError, LookupError, TypeError) as error:
        raise ModelFileError(f"its graph doesn't divide as its metadata says: {error}") from None

    field = program.receptive_field * spec.stride
    facts: list[tuple[str, object, object]] = [
        ("readout", spec.readout, readout_of(reductions)),
        ("stride within the trunk", 1, max([1, *(one.stride for one in program.convolutions)])),
        ("receptive field", spec.receptive_field, field),
        ("channel count", len(spec.channels or [None]) * spec.stride, program.input.width),
        ("class count", len(spec.classes), _last_size(head.graph.output[0])),
    ]
    if spec.readout != "pooled":
        facts.append(("window", spec.window, spec.framing.window_for(field)))
    for fact, stated, found in facts:
        if stated != found:
            raise ModelFileError(f"its metadata gives the {fact} as {stated}, its graph as {found}")
    return ModelParts(spec, program, head)


def input_type(program: Program) -> tuple[int, list[int | str]]:
    if program.input.tokens:
        return INT64, ["batch", "time"]
    return FLOAT, ["batch", "time", program.input.width]


def _last_size(declared: onnx.ValueInfoProto) -> int:
    return int(declared.type.tensor_type.shape.dim[-1].dim_value)


def _parse(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise ModelFileError("it is not an ONNX file, or it is cut short or damaged") from None
    if not model.graph.node:
        raise ModelFileError("it holds no ONNX graph")
    return model


def _check_digest(content: bytes, digest: str) -> None:
    blanked = content.replace(digest.encode(), _BLANK_DIGEST.encode(), 1)
    if hashlib.sha256(blanked).hexdigest() != digest:
        raise ModelFileError(
            "it is damaged: its bytes don't match the digest that was written with them. Copy it "
            f"again; or if you edited it on purpose, remove its {DIGEST_KEY!r} metadata"
        )


def _read_spec(metadata: dict[str, str]) -> ModelSpec:
    if METADATA_KEY not in metadata:
        raise ModelFileError(
            f"it has no {METADATA_KEY!r} metadata; `tcn import` makes a model file from an export"
        )
    fields = _parse_entry(metadata[METADATA_KEY])
    if fields.get("format", 1) not in FORMATS:
        raise ModelFileError(
            f"it has format {fields['format']!r}, and this release reads up to {FORMATS[-1]}; "
            "upgrade tcn-service"
        )
    extras = _parse_entry(metadata.get(EXTRAS_KEY, "{}"))
    fields |= {name: extras[name] for name in _EXTRAS if name in extras}
    if "ranges" in extras and isinstance(fields.get("statistics"), dict):
        fields["statistics"]["ranges"] = extras["ranges"]
    try:
        return ModelSpec.model_validate(fields)
    except ValidationError as error:
        raise ModelFileError(f"its metadata is invalid: {describe_fields(error)}") from None


def _parse_entry(entry: str) -> dict[str, Any]:
    try:
        fields = json.loads(entry)
    except ValueError as error:
        raise ModelFileError(f"its metadata is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ModelFileError("its metadata is invalid: expected a JSON object")
    return fields


def _require_self_contained(model: onnx.ModelProto) -> None:
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    # A tensor's external path can name any file, and subgraphs could hide such a tensor.
    if any(map(uses_external_data, [*model.graph.initializer, *(held.t for held in attributes)])):
        raise ModelFileError("it keeps weights in another file; a model must be one file")
    if model.functions or model.graph.sparse_initializer or any(map(_is_nested, attributes)):
        raise ModelFileError("it holds subgraphs or sparse tensors, which a TCN doesn't need")


def _is_nested(attribute: onnx.AttributeProto) -> bool:
    return attribute.HasField("g") or attribute.HasField("sparse_tensor")
