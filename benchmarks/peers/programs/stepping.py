"""The loop that times one stream in process, for tract and for us alike."""

import time
from itertools import cycle


def step_for(seconds, push, steps):
    """Goes round these steps. Gives their count, seconds and CPU seconds, and the last answer."""
    cpu_before, start = time.process_time(), time.perf_counter()
    for count, step in enumerate(cycle(steps), 1):
        answer = push(step)
        if (elapsed := time.perf_counter() - start) >= seconds:
            return count, elapsed, time.process_time() - cpu_before, answer.ravel().tolist()
    raise ValueError("expected some steps")
