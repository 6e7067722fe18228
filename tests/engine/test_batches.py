"""A sequence that is cut into pieces gets the answer of the whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.engine.batches import PieceRunner
from tcn_model.engine.provider import CPU, Provider
from tcn_model.engine.selfcheck import run_plain
from tcn_model.quantizing.conversion import quantized
from tests.graphs import residual_model


class SmallPieces(Provider):
    tile_values = 80  # which makes pieces of 512 steps, for this receptive field


@pytest.mark.parametrize("int8", [False, True], ids=["float32", "int8"])
@pytest.mark.parametrize("reductions", [["none"], ["mean", "max", "last", "mean"]], ids="-".join)
def test_wherever_the_sequence_ends_in_its_last_piece(reductions, int8):
    random = np.random.default_rng(0)
    content = residual_model(random, reductions, width=16, levels=5)
    # The level drifts, so a step that is dropped or counted twice moves the answer.
    steps = np.float32(random.standard_normal((1500, 3)) + np.linspace(3, -3, 1500)[:, None])
    if int8:
        content = quantized(tcn_model.Model(content, CPU), [steps]).content
    model, plain = tcn_model.Model(content, SmallPieces("cpu")), CPU.open(content)
    sequences = [steps[:length] for length in (512, 513, 895, 896, 897, 1500, 1500, 7)]
    for answer, sequence in zip(model.predict(sequences), sequences, strict=True):
        assert_allclose(answer.values, run_plain(plain, sequence), rtol=0, atol=1e-5)


def test_loading_checks_the_plan_for_pieces(monkeypatch):
    content = residual_model(np.random.default_rng(0), ["mean"], width=16)
    monkeypatch.setattr(PieceRunner, "run", lambda runner, sequences: np.float32([[1, 0, 0]]))
    with pytest.raises(tcn_model.ModelFileError, match="batch plan differs"):
        tcn_model.Model(content, CPU)
