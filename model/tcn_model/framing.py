"""How a model groups a sequence's steps into frames, on which its network runs.

A frame is `stride` steps side by side. Frames count from the sequence's first step, and the first
one ends on step `phase`, so it may begin before the sequence does. With a stride of 1, a frame is a
step.
"""

from typing import Any, NamedTuple

import numpy as np

from tcn_model.arrays import Steps

BEFORE_THE_START = np.float32(np.inf)  # which no step that has been checked can hold


def window_start(end: int, window: int, stride: int) -> int:
    """Find where a window begins. It moves in whole frames, so that no frame changes its steps."""
    return (max(0, end - window) + stride - 1) // stride * stride


def last_frame_end(steps: int, stride: int, phase: int) -> int:
    """Count those of so many steps that lie in finished frames."""
    return max(0, steps - (steps - phase - 1) % stride)


class Framing(NamedTuple):
    stride: int = 1
    phase: int = 0

    @property
    def lead(self) -> int:
        """The steps of the first frame that lie before the start."""
        return self.stride - 1 - self.phase

    def count(self, steps: Any) -> Any:
        """Count the frames that so many steps finish, for a number or an array of them."""
        return (steps + self.lead) // self.stride

    def window_for(self, field: int) -> int:
        """Size a window to hold this receptive field, wherever in a frame the window ends."""
        return field + self.stride + self.phase if self.stride > 1 else field

    def start(self, end: int, window: int) -> int:
        return window_start(end, window, self.stride)

    def frames(self, steps: Steps, position: int = 0) -> Steps:
        """Give the frames that these steps finish. They begin at 0, or else where a frame does."""
        if self.stride == 1:
            return steps
        if self.lead and not position:
            steps = np.concatenate([np.full((self.lead, steps.shape[1]), BEFORE_THE_START), steps])
        whole = steps[: len(steps) - len(steps) % self.stride]
        return whole.reshape(-1, self.stride * steps.shape[1])

    def of_sequence(self, steps: Steps) -> Steps:
        """Give a whole sequence's frames. One too short for any is continued with zeros."""
        if len(steps) <= self.phase:
            steps = np.pad(steps, [(0, self.phase + 1 - len(steps)), (0, 0)])
        return self.frames(steps)
