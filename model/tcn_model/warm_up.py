"""Readies every compiled loop: `python -m tcn_model.warm_up` fills their cache for an image."""

from functools import cache

import numpy as np

from tcn_model.data.time.grid import Grid
from tcn_model.engine.provider import CPU
from tcn_model.graph.model_file import join
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.model import Model
from tcn_model.spec import Description


@cache
def warm_up() -> None:
    """Run the smallest of models, so that no request waits for a loop to be compiled or loaded."""
    trunk, head = GraphWriter(), GraphWriter()
    trunk.output("y", trunk.node("Relu", trunk.input("x", FLOAT, ["n", "t", 2])))
    head.output("answer", head.node("Softmax", head.input("features", FLOAT, ["rows", 2])))
    description = Description(classes=("a", "b"), channels=("x", "y"))
    model = Model(join(trunk.finish(), ["last"], head.finish(), description, 1), CPU, cache_bytes=0)
    model.predict([np.ones((2, 2))], events=True)
    model.stream(events=True).push(np.ones((2, 2)))
    Grid(1, np.zeros(2)).take(np.arange(2), np.ones((2, 2), np.float32))


if __name__ == "__main__":
    warm_up()
