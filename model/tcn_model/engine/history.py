"""A stream's last raw steps, which are all the state that it can't do without."""

import numpy as np

from tcn_model.arrays import Steps


class History:
    """Keeps a copy of the last `window` steps, at a constant cost for each new one."""

    __slots__ = ("_bytes", "_step_type", "most_bytes", "window")

    def __init__(self, window: int, steps: Steps) -> None:
        self.window = window
        self._step_type = np.dtype((steps.dtype, steps.shape[1:]))
        self.most_bytes = window * self._step_type.itemsize
        self._bytes = bytearray()
        self.extend(steps)

    def __len__(self) -> int:
        return len(self._bytes) // self._step_type.itemsize

    def extend(self, steps: Steps) -> None:
        self._bytes += steps.tobytes()
        del self._bytes[: -self.most_bytes]  # a bytearray drops its front without moving the rest

    def steps(self) -> Steps:
        return np.frombuffer(bytes(self._bytes), self._step_type)

    def last(self, count: int) -> Steps:
        return np.frombuffer(self._bytes[-count * self._step_type.itemsize :], self._step_type)
