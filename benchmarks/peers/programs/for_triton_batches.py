import numpy as np
import triton_python_backend_utils as triton
from exported import classify


def inputs_of(requests):
    return np.concatenate([request.inputs()[0].as_numpy() for request in requests])


def responses(answers):
    return [triton.InferenceResponse([triton.Tensor("probabilities", p[None])]) for p in answers]


class TritonPythonModel:
    def execute(self, requests):
        return responses(classify(inputs_of(requests)))
