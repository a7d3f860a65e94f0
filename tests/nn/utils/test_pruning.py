"""Pruning by magnitude, against a ranking in NumPy."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import pairnn.nn as pnn
from pairnn.convert import complexify
from pairnn.nn.utils import prune_magnitude, remove_pruning, sparsity


def values(weight):
    return weight.detach().cpu().double().numpy() @ np.array([1, 1j])


def network():
    model = nn.Sequential(pnn.Conv1d(2, 4, 5), pnn.BatchNorm1d(4), pnn.Flatten(), pnn.Linear(8, 5))
    model[3].weight.data *= 0.5
    return model


def fit(model, run, steps=3):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        (run() - 1).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("per_layer", [False, True])
@pytest.mark.parametrize("unit", [1e-25, 1.0, 1e25])
def test_the_smallest_go_and_the_others_are_untouched(per_layer, unit, device):
    model = network().to(device)
    for layer in model[::3]:
        layer.weight.data *= unit
    before, state = [values(x.weight) for x in model[::3]], copy.deepcopy(model.state_dict())
    remove_pruning(prune_magnitude(model, 0.6, per_layer=per_layer))
    for layer, old in zip(model[::3], before, strict=True):
        rivals = old if per_layer else np.concatenate([x.ravel() for x in before])
        expected = np.where(abs(old) > np.quantile(abs(rivals), 0.6), old, 0)
        np.testing.assert_array_equal(values(layer.weight), expected)
    assert sparsity(model) == 0.6
    assert model.state_dict().keys() == state.keys()
    for key in state.keys() - {"0.weight", "3.weight"}:
        assert torch.equal(model.state_dict()[key], state[key])


def test_zeros_survive_training_and_torch_removes_the_masks():
    model, x = prune_magnitude(network(), 0.5), torch.randn(7, 2, 6, 2)
    zeros = values(model[0].weight) == 0
    fit(model, lambda: model(x))
    expected = model(x)
    assert prune.is_pruned(model)
    assert not pnn.utils.audit(model, x)
    for layer in model[::3]:
        prune.remove(layer, "weight")
    assert not prune.is_pruned(model)
    np.testing.assert_array_equal(values(model[0].weight) == 0, zeros)
    torch.testing.assert_close(model(x), expected)


def test_pruning_again_ranks_what_is_left_by_its_present_size():
    layer = pnn.Linear(4, 1)
    layer.weight.data = torch.tensor([[[1.0, 0], [0, 2], [3, 0], [0, -4]]])
    prune_magnitude(layer, 1)
    layer.weight_orig.data[0, 0], layer.weight_orig.data[0, 3] = 9, 0.1  # as an optimizer might
    prune_magnitude(layer, 1 / 3)
    np.testing.assert_array_equal(values(layer.weight), [[0, 2j, 3, 0]])


def test_equal_magnitudes_lose_the_exact_count():
    layer = pnn.Conv2d(2, 5, 2)
    pnn.init.constant_(layer.weight, 1j)
    assert sparsity(prune_magnitude(layer, 0.25)) == 0.25


@pytest.mark.parametrize(
    "build",
    [
        lambda: pnn.TransformerEncoderLayer(4, 2, 8, dropout=0.0),
        lambda: pnn.LSTM(4, 6, 2, bidirectional=True, proj_size=3),
        lambda: pnn.ConvTranspose1d(4, 6, 3, groups=2),
        lambda: pnn.SpectralConv1d(4, 4, 2),
    ],
)
def test_every_matrix_of_a_layer_is_pruned_and_goes_on_learning(build):
    layer, x = build(), torch.randn(3, 4, 4, 2)
    matrices = [name for name, p in layer.named_parameters() if p.ndim > 2]
    run = lambda: y[0] if isinstance(y := layer(x), tuple) else y  # noqa: E731
    prune_magnitude(layer, 0.5, per_layer=True)
    start = remove_pruning(copy.deepcopy(layer))
    fit(layer, run)
    expected = run()
    remove_pruning(layer)
    torch.testing.assert_close(run(), expected)
    for name in matrices:
        old, new = values(start.get_parameter(name)), values(layer.get_parameter(name))
        assert (new == 0).mean() == 0.5
        assert not np.allclose(old, new)
    assert not any(module._forward_pre_hooks for module in layer.modules())


def test_a_shared_weight_is_counted_once_and_masked_everywhere():
    model = nn.Sequential(pnn.Linear(4, 4), pnn.Linear(4, 4))
    model[1].weight = model[0].weight
    prune_magnitude(model, 5)
    assert (values(model[0].weight) == 0).sum() == 5
    assert torch.equal(model[0].weight, model[1].weight)


def test_layers_are_chosen_by_name_and_real_ones_are_left():
    model = nn.ModuleDict({"body": network(), "head": pnn.Linear(2, 2), "real": nn.Conv1d(2, 2, 2)})
    prune_magnitude(model, 1.0, layers=["*.3", "head"])
    assert [sparsity(x) for x in (model.body[0], model.body[3], model.head)] == [0, 1, 1]
    assert not prune.is_pruned(prune_magnitude(model, 0.5).real)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"amount": 1.5}, ValueError, "between 0 and 1"),
        ({"amount": float("nan")}, ValueError, "between 0 and 1"),
        ({"amount": -1}, ValueError, "at least 0"),
        ({"amount": "half"}, TypeError, "a float or an int"),
        ({"amount": 41, "per_layer": True}, ValueError, "41 of 40"),
        ({"amount": 0.5, "layers": ["0", "head"]}, ValueError, "'head'.*'0', '3'"),
        ({"amount": 0.5, "layers": [nn.Identity()]}, TypeError, "names or patterns"),
    ],
)
def test_a_bad_request_changes_nothing(options, error, words):
    model = network()
    with pytest.raises(error, match=words):
        prune_magnitude(model, **options)
    assert not prune.is_pruned(model)


def test_real_and_parametrized_models_are_refused():
    with pytest.raises(ValueError, match="no pairnn layer"):
        prune_magnitude(nn.Conv1d(2, 2, 2), 0.5)
    model = network()
    pnn.utils.spectral_norm(model[3])
    with pytest.raises(ValueError, match=r"3\.weight.*remove_parametrizations"):
        prune_magnitude(model, 0.5)
    assert not prune.is_pruned(model)


def test_both_weights_of_a_kan_layer_count():
    layer = pnn.utils.prune_magnitude(pnn.KANLinear(2, 2, grid_size=2), 0.5, per_layer=True)
    assert [int(x.eq(0).all(-1).sum()) for x in (layer.grid_weight, layer.weight)] == [8, 2]


class Reader(nn.Module):
    """Uses a layer's weight, and never calls the layer."""

    def __init__(self, library):
        super().__init__()
        self.layer, self.linear = library.Linear(4, 4), library.functional.linear

    def forward(self, x):
        return self.linear(x, self.layer.weight)


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_weight_that_is_read_directly_is_current_and_learns(converted, compiled):
    model = complexify(Reader(nn), torch.randn(2, 4), readout=None) if converted else Reader(pnn)
    x, layer = torch.randn(3, 4, 2), prune_magnitude(model, 0.5).layer
    before = values(layer.weight)
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    fit(model, lambda: run(x))
    after = np.where(before == 0, 0, values(layer.weight_orig))
    assert not np.allclose(before, after)
    np.testing.assert_allclose(values(run(x)), values(x) @ after.T, atol=1e-5)


@pytest.mark.parametrize("through", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_pruned_layer_is_copied_after_training_and_follows_a_cast(through):
    layer = prune_magnitude(pnn.Linear(4, 4), 0.5)
    layer(torch.randn(3, 4, 2))
    other = through(layer).double()
    other.weight_orig.data *= 2
    torch.testing.assert_close(other.weight, 2 * layer.weight.double())
    assert type(remove_pruning(other)) is pnn.Linear
    assert prune.is_pruned(layer)


def test_torch_prunes_further():
    layer = prune_magnitude(pnn.Linear(4, 4), 0.5)
    prune.ln_structured(layer, "weight", 1, n=2, dim=0)
    torch.testing.assert_close(layer.weight, layer.weight_orig * layer.weight_mask)
    assert layer(torch.ones(4, 2)).shape == (4, 2)
    assert type(remove_pruning(layer)) is pnn.Linear


def test_a_mask_of_single_parts_is_applied_as_it_is():
    layer = prune_magnitude(pnn.Linear(4, 4), 0.25)
    prune.l1_unstructured(layer, "weight", 0.5)
    assert torch.equal(layer.weight, layer.weight_orig * layer.weight_mask)


def test_a_pruned_value_is_zero_whatever_is_stored():
    layer = prune_magnitude(pnn.Linear(4, 4), 0.5)
    expected = layer.weight.detach()
    layer.weight_orig.data[layer.weight_mask == 0] = torch.nan
    assert torch.equal(layer.weight, expected)
    assert torch.equal(remove_pruning(layer).weight, expected)


@pytest.mark.parametrize("calls", [["1"], ["*", "1"], ["*"]])
def test_removing_the_masks_of_a_shared_weight_keeps_the_outputs(calls):
    model = nn.Sequential(pnn.Linear(4, 4), pnn.Linear(4, 4))
    model[1].weight = model[0].weight
    for layers in calls:
        prune_magnitude(model, 0.5, layers=layers)
    x = torch.randn(3, 4, 2)
    expected = model(x)
    torch.testing.assert_close(pnn.utils.remove_pruning(model)(x), expected)
    assert (model[0].weight is model[1].weight) == (calls == ["*"])
