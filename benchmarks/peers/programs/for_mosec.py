import os

import numpy as np
import orjson
from exported import classify
from mosec import Server, Worker


class Classifier(Worker):
    def deserialize(self, data):
        return np.array(orjson.loads(data)["sequence"], np.float32)

    def forward(self, data):
        if self.max_batch_size == 1:
            return classify(data[None])[0]
        return list(classify(np.stack(data)))

    def serialize(self, data):
        return orjson.dumps({"probabilities": data}, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = Server()
    server.append_worker(Classifier, max_batch_size=int(os.environ["BATCH"]), max_wait_time=1)
    server.run()
