"""A stream's last raw steps, which are all the state that it can't do without."""

import numpy as np

from tcn_model.arrays import Steps


class History:
    """Keeps the last `window` steps, at a constant cost for each new one.

    Rows are written once and never changed, so `steps` stays valid for whoever has read it.
    """

    __slots__ = ("_buffer", "_end", "_window", "steps")

    def __init__(self, window: int, steps: Steps) -> None:
        self._window = window
        self._buffer = self.steps = steps[-window:].copy()
        self._end = len(self._buffer)

    def extend(self, steps: Steps) -> None:
        start, end = self._end, self._end + len(steps)
        if end > len(self._buffer):
            steps = steps[-self._window :]
            start = min(len(self.steps), self._window - len(steps))
            end = start + len(steps)
            self._buffer = np.empty((end + end // 4 + 32, *steps.shape[1:]), steps.dtype)
            self._buffer[:start] = self.steps[len(self.steps) - start :]
        self._buffer[start:end] = steps
        self._end = end
        self.steps = self._buffer[max(0, end - self._window) : end]
