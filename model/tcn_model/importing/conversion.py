"""Converts a source file to a model file, and checks that this gives the source's answers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tcn_model.data.names import numbered_channels
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import CPU, TOLERANCE
from tcn_model.engine.selfcheck import run_plain
from tcn_model.errors import InputError, ModelFileError, describe_fields
from tcn_model.graph.folding import fold
from tcn_model.graph.model_file import join
from tcn_model.graph.rewriting import simplified
from tcn_model.importing.onnx_source import read_onnx
from tcn_model.importing.outputs import OutputKind, find_output_kind
from tcn_model.importing.rewriting import divide, with_scaling, write_head
from tcn_model.importing.source import Options, Source
from tcn_model.importing.state_dict import read_state_dict
from tcn_model.model import Model
from tcn_model.plans.trunk_graph import write_trunk
from tcn_model.spec import ChannelStatistics, Description, ModelSpec

_READERS = {".onnx": read_onnx} | dict.fromkeys(
    [".pt", ".pth", ".ckpt", ".bin", ".safetensors"], read_state_dict
)

_EVEN_ODDS = 0.5


@dataclass(frozen=True)
class Conversion:
    content: bytes
    spec: ModelSpec
    source: Source
    output_kind: OutputKind
    checked_lengths: list[int]
    difference: float  # the largest, in any probability


def convert(path: Path, options: Options) -> Conversion:
    try:
        if path.suffix.lower() not in _READERS:
            raise ModelFileError(f"expected a name that ends in one of {', '.join(_READERS)}")
        return _convert(_READERS[path.suffix.lower()](path, options), options)
    except OSError as error:
        raise ModelFileError(f"can't read {path}: {error.strerror or error}") from None
    except (ModelFileError, InputError) as error:
        raise type(error)(f"can't import {path}: {error}") from None


def _convert(source: Source, options: Options) -> Conversion:
    readout = " and ".join(source.readouts)
    if options.readout not in (None, readout):
        raise InputError(f"--readout: its graph's own is {readout}, got {options.readout}")
    framing = source.framing
    if framing.phase and readout == "per-step":
        raise ModelFileError(
            f"it has no answer until step {framing.phase}, and a model that labels each step needs "
            "one from the first; pad each strided convolution by its whole reach on the left"
        )
    field = fold(divide(source.output)[0])[0].receptive_field * framing.stride
    lengths = source.probe_lengths(field)
    kind = _output_kind_of(source, lengths, options)
    description = _describe(source, kind, options)

    output = source.output
    if description.statistics:
        output = with_scaling(output, description.statistics)
    trunk, head = divide(output)
    reductions = [reduction for _, reduction in trunk.outputs]
    window = options.window or source.fixed_length or field
    trunk_graph, head_graph = write_trunk(fold(simplified(trunk))[0]), write_head(kind.signal(head))
    content = join(trunk_graph, reductions, head_graph, description, window, framing)
    spec = Model(content, CPU).spec  # loading checks the plans against the file
    if options.window not in (None, spec.window):
        raise InputError(
            f"--window: expected {spec.window}, the receptive field, got {options.window}; "
            "only a pooled model can take another"
        )
    error = _check(content, source, kind, description, lengths)
    return Conversion(content, spec, source, kind, lengths, error)


def _output_kind_of(source: Source, lengths: list[int], options: Options) -> OutputKind:
    random, width = np.random.default_rng(0), source.signals[0].width
    samples = np.concatenate(
        [source.answer(random.standard_normal((length, width), np.float32)) for length in lengths]
    )
    if not np.isfinite(samples).all():
        raise ModelFileError("its answers to random input are not finite")
    return find_output_kind(source.output, samples, options.multi_label or bool(options.thresholds))


def _check(
    content: bytes, source: Source, kind: OutputKind, description: Description, lengths: list[int]
) -> float:
    session, errors = CPU.open(content), []
    for length in lengths:
        steps = scaled = plausible_steps(description, length, seed=length)
        if statistics := description.statistics:
            mean, spread = np.array([statistics.mean, statistics.spread], np.float32)
            scaled = (steps - mean) / spread
        errors.append(np.abs(run_plain(session, steps) - kind.apply(source.answer(scaled))).max())
        if not errors[-1] <= TOLERANCE:
            raise ModelFileError(
                f"as a causal network it differs from the source by {errors[-1]:.2g} on a "
                f"sequence of {length} steps, so no model was written"
            )
    return float(max(errors))


def _describe(source: Source, kind: OutputKind, options: Options) -> Description:
    """Fit the user's options to a source, as a model's description."""
    channels, classes = source.signals[0].width, 2 if kind.binary else source.output.width
    statistics = thresholds = None
    if options.mean or options.std:
        statistics = ChannelStatistics(
            mean=_for_each(channels, "--mean", options.mean or (0,)),
            spread=_for_each(channels, "--std", options.std or (1,)),
        )
    if kind.multi_label:
        thresholds = _for_each(classes, "--thresholds", options.thresholds or (_EVEN_ODDS,))
    class_names = options.classes or tuple(map(str, range(classes)))
    try:
        return Description(
            classes=_exactly(classes, "--classes", class_names),
            channels=_exactly(
                channels, "--channels", options.channels or numbered_channels(channels)
            ),
            thresholds=thresholds,
            statistics=statistics,
            training={"imported_from": source.form},
        )
    except ValidationError as error:
        raise InputError(describe_fields(error)) from None


def _for_each(count: int, option: str, values: tuple[float, ...]) -> tuple[float, ...]:
    return _exactly(count, option, values * count if len(values) == 1 else values)


def _exactly[Value](count: int, option: str, values: tuple[Value, ...]) -> tuple[Value, ...]:
    if len(values) != count:
        raise InputError(f"{option}: expected {count} for this network, got {len(values)}")
    return values
