import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from tcn_model.graph.interpreter import interpret
from tcn_model.spec import ChannelStatistics
from tcn_model.training.export import to_onnx
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, Trunk
from tcn_model.training.recipes import receptive_field


def make_trunk(widths, kernel_size, norm, channels=2, dropout=0.0):
    torch.manual_seed(0)
    statistics = ChannelStatistics(mean=(0,) * channels, spread=(1,) * channels)
    return Trunk(Scaling(statistics, gaps=False), widths, kernel_size, norm, dropout)


def test_the_papers_block_is_pad_trim_relu_twice_then_a_shortcut():
    trunk = make_trunk([4, 4], 4, "weight", channels=3).eval()
    x = sequences = torch.randn(2, 3, 11)
    for level, block in enumerate(trunk.blocks):
        y, reach = x, 3 * 2**level
        for conv in (block.first.convolution, block.second.convolution):
            y = functional.conv1d(y, conv.weight, conv.bias, padding=reach, dilation=2**level)
            y = y[:, :, :-reach].relu()
        x = (y + (block.shortcut(x) if level == 0 else x)).relu()
    torch.testing.assert_close(trunk(sequences.mT)[0], x.mT)


@pytest.mark.parametrize("norm", ["weight", "batch"])
@pytest.mark.parametrize(("kernel_size", "batch", "time"), [(1, 3, 5), (3, 1, 1), (4, 1, 9)])
def test_small_shapes_keep_their_steps_and_train(norm, kernel_size, batch, time):
    trunk = make_trunk([6, 7], kernel_size, norm)
    [output] = trunk(torch.randn(batch, time, 2))
    assert output.shape == (batch, time, 7)
    output.sum().backward()
    assert all(weights.grad.isfinite().all() for weights in trunk.parameters())


def test_weight_norm_keeps_the_papers_initialisation_through_a_copy():
    trunk = make_trunk([64, 64], 7, "weight")
    trunk.draw_weights(0.01)
    trunk = copy.deepcopy(trunk)
    assert trunk.blocks[1].first.convolution.weight.std().item() == pytest.approx(0.01, rel=0.05)


def test_dropout_acts_in_training_alone():
    trunk, sequences = make_trunk([8], 3, "weight", dropout=0.5), torch.randn(2, 9, 2)
    assert not torch.equal(trunk(sequences)[0], trunk(sequences)[0])
    trunk.eval()
    assert torch.equal(trunk(sequences)[0], trunk(sequences)[0])


@pytest.mark.parametrize(("levels", "kernel_size"), [(2, 1), (3, 2), (3, 5)])
def test_the_gradient_spans_exactly_the_stated_field_and_none_of_the_future(levels, kernel_size):
    trunk = make_trunk([16] * levels, kernel_size, "batch").eval()
    graph = to_onnx(trunk, torch.zeros(2, 9, 2), {0: "batch", 1: "time"})
    field = interpret(graph, ["last"]).receptive_field
    assert field == receptive_field(levels, kernel_size)

    sequences = torch.randn(8, 100, 2, dtype=torch.float64, requires_grad=True)
    trunk.double()(sequences)[0][:, 80].sum().backward()
    touched = sequences.grad.abs().sum(dim=(0, 2)).nonzero()[:, 0]
    assert touched.tolist() == list(range(81 - field, 81))


def test_padding_reaches_neither_pooling_nor_statistics():
    reductions = [(0, "mean"), (0, "max"), (0, "last")]
    tight = Classifier(make_trunk([8, 8], 3, "batch"), reductions, nn.Linear(24, 3))
    loose = copy.deepcopy(tight)
    sequences, lengths = torch.randn(3, 17, 2), torch.tensor([17, 17, 17])
    padded = functional.pad(sequences, (0, 0, 0, 483), value=torch.nan)

    answers = tight(sequences, lengths), loose(padded, lengths)
    torch.testing.assert_close(*answers)
    torch.testing.assert_close(tight.state_dict(), loose.state_dict())
    for answer in answers:
        answer.square().sum().backward()
    gradients = [[weights.grad for weights in one.parameters()] for one in (tight, loose)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("norm", ["weight", "batch"])
@pytest.mark.parametrize("kernel_size", [1, 2, 3, 4])
@pytest.mark.parametrize("lengths", [[1], [8, 8], [13, 13], [50, 49, 22, 3, 1]])
def test_the_last_step_alone_has_the_whole_networks_value_and_gradient(norm, kernel_size, lengths):
    trunk = make_trunk([5, 6, 6], kernel_size, norm).double().eval()
    for weights in trunk.parameters():
        weights.data.normal_(0, 0.5)
    sequences = torch.randn(len(lengths), max(lengths), 2, dtype=torch.float64)
    whole = torch.stack(
        [trunk(steps[None, :n])[0][0, -1] for steps, n in zip(sequences, lengths, strict=True)]
    )
    pruned = trunk.last_step(sequences, torch.tensor(lengths))
    torch.testing.assert_close(pruned, whole)
    gradients = [
        torch.autograd.grad(one.square().sum(), list(trunk.parameters())) for one in (pruned, whole)
    ]
    torch.testing.assert_close(*gradients)
