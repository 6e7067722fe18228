"""The export that this server is to run, on the one core that it has."""

import os

import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["EXPORT"], options, ["CPUExecutionProvider"])


def classify(sequences):  # [batch, channels, time]
    return session.run(None, {"x": sequences})[0]
