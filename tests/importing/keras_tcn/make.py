"""Writes the files beside it: keras-tcn models as Keras exports them, and Keras's own answers.

TensorFlow is too heavy for the test suite, so run this in an environment of its own. The files
here came from keras-tcn 3.5.7, keras 3.16.0, tensorflow-cpu 2.22.1 and tf2onnx 1.17.0.
"""

import json
from pathlib import Path

import keras
import numpy as np
from keras.layers import Dense, GlobalAveragePooling1D
from tcn import TCN

CHANNELS = 3
random = np.random.default_rng(0)


def write(name, length, options, *layers):
    trunk = TCN(nb_filters=5, kernel_size=3, dilations=(1, 2, 4), **options)
    model = keras.Sequential([keras.Input((length, CHANNELS)), trunk, *layers])
    for weights in model.weights:
        if weights.name == "moving_variance":
            weights.assign(random.uniform(0.6, 1.4, weights.shape))
        else:
            weights.assign(random.normal(0, 0.4, weights.shape))
    examples = []
    for count in [length] * 2 if length else (1, 6, 33):
        steps = random.standard_normal((count, CHANNELS)).round(2)
        answer = model(steps[None]).numpy()[0].astype(float).round(7)
        examples.append({"steps": steps.tolist(), "answer": answer.tolist()})
    path = Path(__file__).with_name(f"{name}.onnx")
    model.export(path, format="onnx", verbose=False)
    path.with_suffix(".json").write_text(json.dumps(examples) + "\n")


write("last", None, {}, Dense(4, "softmax"))
write("per-step", None, {"use_layer_norm": True, "return_sequences": True}, Dense(4, "sigmoid"))
write(
    "mean",
    20,
    {"use_batch_norm": True, "use_skip_connections": False, "return_sequences": True},
    GlobalAveragePooling1D(),
    Dense(6, "relu"),
    Dense(4, "softmax"),
)
