import numpy as np
from exported import session
from for_triton_batches import inputs_of, responses
from triton_python_backend_utils import TRITONSERVER_REQUEST_FLAG_SEQUENCE_START as START

NAMES = [declared.name for declared in session.get_inputs()]
SLOTS = 1024  # a stream's id is its slot


class TritonPythonModel:
    """Keeps each layer's history for each stream."""

    def initialize(self, _):
        shapes = [declared.shape[1:] for declared in session.get_inputs()[1:]]
        self.histories = [np.zeros((SLOTS, *shape), np.float32) for shape in shapes]

    def execute(self, requests):
        slots = np.array([request.correlation_id() for request in requests])
        if new := [request.correlation_id() for request in requests if request.flags() & START]:
            for history in self.histories:
                history[new] = 0
        inputs = [inputs_of(requests), *(history[slots] for history in self.histories)]
        answers, *updated = session.run(None, dict(zip(NAMES, inputs, strict=True)))
        for history, rows in zip(self.histories, updated, strict=True):
            history[slots] = rows
        return responses(answers)
