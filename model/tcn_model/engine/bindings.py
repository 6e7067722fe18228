"""Runs plans on states that stay where they are, in the host's memory or a GPU's.

Each state is bound both as an input and as the output that updates it, so a run moves none of it.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.graph.writer import updated

States = Mapping[str, OrtValue]


def bind_states(session: Any, states: States) -> Any:
    binding = session.io_binding()
    for name, value in states.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(updated(name), value)
    return binding


class BoundPlan:
    """Takes inputs of any shape. Threads may run it at once, on different slots."""

    def __init__(self, session: Any, states: States) -> None:
        self._session, self._states = session, states
        self._idle: deque[tuple[Any, dict[str, Array]]] = deque()  # each with what it has bound

    def run(self, feed: Mapping[str, Array]) -> Floats:
        """An array that was fed last time is not sent to the device again, so never change one."""
        try:
            binding, bound = self._idle.pop()
        except IndexError:
            binding, bound = bind_states(self._session, self._states), {}
        for name, array in feed.items():
            if bound.get(name) is not array:
                binding.bind_cpu_input(name, array)
                bound[name] = array
        binding.bind_output("result")  # anew, or this run's result would need the last one's shape
        self._session.run_with_iobinding(binding)
        result: Floats = binding.get_outputs_as_ortvaluevector()[len(self._states)].numpy().copy()
        self._idle.append((binding, bound))
        return result


class LoneStep:
    """The step plan for one stream on the CPU, where binding would cost as much as the step."""

    def __init__(self, session: Any, states: States, no_steps: Steps, classes: int) -> None:
        self._run = session.run_with_iobinding
        self._binding = bind_states(session, states)
        self._step = np.zeros((1, *no_steps.shape[1:]), no_steps.dtype)
        cursor = np.zeros((2, 1, 1, 1), np.int64)
        self._cursor = cursor.ravel().data
        self._result = np.zeros((1, classes), np.float32)
        for name, array in {"steps": self._step, "slots": cursor[0], "offsets": cursor[1]}.items():
            self._binding.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(array))
        self._binding.bind_ortvalue_output("result", OrtValue.ortvalue_from_numpy(self._result))

    def run(self, slot: int, offset: int, step: Steps) -> Floats:
        self._step[...] = step
        self._cursor[0], self._cursor[1] = slot, offset
        self._run(self._binding)
        return self._result.copy()
