"""Divides a pooled model at one signal, so that overlapping windows can share the early stage."""

from dataclasses import replace

from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.program import Elementwise, Input, Program, Signal, in_order
from tcn_model.graph.writer import FLOAT, GraphWriter

_LONGEST_WINDOW = 8192  # steps; this bounds the time that checking the stages adds to a load
_LEAST_SHARE_SAVED = 0.1  # of a window's multiply-adds; moving the signal about takes back some


def divide(parts: ModelParts, run_overhead: int) -> tuple[ModelParts, ModelParts] | None:
    """A model that gives the signal at each step, and one from that to the answer; if it pays."""
    program, window = parts.program, parts.spec.window
    if parts.spec.readout != "pooled" or program.is_quantized or window > _LONGEST_WINDOW:
        return None

    def saved(early: Program) -> float:
        """With a hop of a quarter of the window. `runtime.overlaps` says what is run again."""
        shared = 0.75 * window - 2 * (early.receptive_field - 1)
        return (early.multiply_adds * shared - run_overhead) / (1 + program.multiply_adds * window)

    stages = [Program(in_order([waist]), ((waist, "none"),)) for waist in _waists(program)]
    stages = [stage for stage in stages if stage.receptive_field > 1]
    early = max(reversed(stages), key=saved, default=None)
    if early is None or saved(early) < _LEAST_SHARE_SAVED:
        return None
    waist = early.signals[-1]
    no_head = GraphWriter()
    no_head.output("signal", no_head.input("rows", FLOAT, ["rows", waist.width]))
    per_step = parts.spec.model_copy(update={"readout": "per_step"})
    return (
        ModelParts(per_step, early, no_head.finish()),
        replace(parts, program=_after(waist, program)),
    )


def _waists(program: Program) -> list[Signal]:
    """The signals through which alone the outputs depend on anything earlier."""
    waists, needed = [], {signal for signal, _ in program.outputs}
    for signal in reversed(program.signals):
        if needed == {signal} and all(signal is not output for output, _ in program.outputs):
            waists.append(signal)
        if signal in needed:
            needed = (needed - {signal}) | set(signal.sources)
    return waists[::-1]


def _after(waist: Signal, program: Program) -> Program:
    earlier = set(in_order([waist]))
    copies: dict[Signal, Signal] = {waist: Input(waist.width, (), tokens=False)}
    for signal in in_order(output for output, _ in program.outputs):
        if signal in earlier:
            continue
        copy = replace(signal, sources=tuple(copies[source] for source in signal.sources))
        if isinstance(copy, Elementwise):
            operands = (copies[one] if isinstance(one, Signal) else one for one in copy.operands)
            copy = replace(copy, operands=tuple(operands))
        copies[signal] = copy
    outputs = tuple((copies[signal], reduction) for signal, reduction in program.outputs)
    return Program(tuple(copies.values()), outputs)
