"""Takes an export, a file of steps, and the seconds to stream them for."""

import json
import sys

import numpy as np
import tract
from stepping import step_for

export, saved, seconds = sys.argv[1:]
steps = list(np.load(saved)[..., None])  # each [1, channels, 1]
model = tract.onnx().load(export).into_model()
model.transform(tract.Pulse(1, symbol="S"))
runnable = model.into_runnable()


def stream_for(seconds):
    run = runnable.spawn_state().run
    return step_for(seconds, lambda step: run([step])[0].to_numpy(), steps)


stream_for(0.02)  # to warm up
print(json.dumps(stream_for(float(seconds))))
