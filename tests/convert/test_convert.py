"""What `complexify` returns, and what can be done with it."""

import copy
import pickle

import pytest
import torch
from real_models import Apply, Net, Outputs, image, varied
from torch import nn
from torch.nn import functional as F

import pairnn
from pairnn import nn as pnn
from pairnn.convert import ConversionError, complexify


def test_outputs_match_in_both_modes_and_at_other_sizes(device):
    real = varied(Net()).to(device)
    model = complexify(real, image(device=device))
    for shape in [(3, 3, 9, 14), (2, 3, 6, 6)]:
        x = image(*shape, device=device)
        output = model.train()(pairnn.from_real(x))
        assert isinstance(output, Outputs)
        torch.testing.assert_close(output, real.train()(x))
        torch.testing.assert_close(model.eval()(pairnn.from_real(x)), real.eval()(x))
    norm, original = model.blocks[1].norm, real.blocks[1].norm
    torch.testing.assert_close(norm.running_var, original.running_var)
    torch.testing.assert_close(norm.running_mean, pairnn.from_real(original.running_mean))


def test_gradients_of_the_real_parts_match():
    real, x = varied(Net()), image()
    model = complexify(real, x)
    sum(y.square().sum() for y in real(x)).backward()
    sum(y.square().sum() for y in model(pairnn.from_real(x))).backward()
    for name, parameter in real.named_parameters():
        grad = model.get_parameter(name).grad
        expected = (
            parameter.grad if grad.ndim == parameter.ndim else pairnn.from_real(parameter.grad)
        )
        torch.testing.assert_close(grad, expected)


@pytest.mark.parametrize("imag", ["zeros", "noise"])
def test_the_original_the_example_and_the_generator_are_untouched(imag):
    real, x = nn.Sequential(nn.ReLU(inplace=True), Net(0.5)), image().float()
    real[1].blocks[0].norm.eval()
    before, example, seed = copy.deepcopy(real), x.clone(), torch.get_rng_state()
    model = complexify(real, x, imag=imag)
    assert torch.equal(torch.get_rng_state(), seed)
    with torch.no_grad():
        for value in model.state_dict().values():
            value.zero_()
    torch.testing.assert_close(real.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(x, example)
    assert [m.training for m in real.modules()] == [m.training for m in before.modules()]


def test_names_modes_and_frozen_weights_are_kept():
    real = Net()
    real.blocks[0].norm.eval()
    real.stem.requires_grad_(False)
    real.blocks[1].gain.requires_grad_(False)
    model = complexify(real, image().float())
    assert list(model.state_dict()) == list(real.state_dict())
    assert [(k, p.requires_grad) for k, p in model.named_parameters()] == [
        (k, p.requires_grad) for k, p in real.named_parameters()
    ]
    model(pairnn.randn(2, 3, 8, 8))
    assert [int(block.norm.num_batches_tracked) for block in model.blocks] == [0, 1]
    assert not any(type(m) in (nn.Conv2d, nn.Linear, nn.BatchNorm2d) for m in model.modules())


def test_functional_dropout_follows_the_mode_and_drops_whole_values():
    model = complexify(Apply(lambda m, x: F.dropout(x, 0.5, m.training)), image(4), readout=None)
    z = torch.ones(1000, 2)
    assert torch.equal(model.eval()(z), z)
    assert {tuple(row) for row in model.train()(z).tolist()} == {(0, 0), (2, 2)}


def test_ties_and_shared_modules_stay():
    shared = nn.Linear(3, 3)
    real = varied(nn.Sequential(shared, nn.Tanh(), shared, nn.Linear(3, 3)))
    real[3].weight = shared.weight
    model = complexify(real, image(2, 3), imag="noise")
    assert model[0] is model[2]
    assert model[3].weight is model[0].weight


def test_readouts():
    real, x = varied(Net()).eval(), image()
    z = pairnn.randn(2, 3, 10, 10, dtype=torch.float64)
    pair = complexify(real, x, readout=None)(z)
    assert pairnn.imag(pair).abs().min() > 0
    assert torch.equal(complexify(real, x)(z), pairnn.real(pair))
    assert torch.equal(complexify(real, x, readout="abs")(z), pairnn.abs(pair))
    assert complexify(nn.Linear(3, 5), torch.randn(3))(pairnn.randn(4, 3)).shape == (4, 5)


@pytest.mark.parametrize(("imag", "learns"), [("zeros", False), ("noise", True)])
def test_noise_lets_imaginary_weights_learn_from_real_input(imag, learns):
    real, x = varied(Net()).eval(), image()
    model = complexify(real, x, imag=imag)
    output = model(pairnn.from_real(x))
    output.square().sum().backward()
    for layer in (model.stem[0], model.blocks[1].conv, model.head):
        assert bool(pairnn.imag(layer.weight.grad).any()) is learns
    assert (output - real(x)).norm() < 0.01 * real(x).norm()


def test_a_norm_does_not_amplify_a_small_imaginary_part():
    x = image(8, 3, 5, 5)
    model = complexify(nn.BatchNorm2d(3).double(), x, readout=None)
    assert pairnn.imag(model(pairnn.complex(x, 1e-4 * image(8, 3, 5, 5)))).std() < 2e-4


def test_it_trains_on_complex_data():
    model = complexify(Net(), image().float())
    z = pairnn.randn(16, 3, 8, 8) / 4
    labels = torch.arange(16) % 2
    z[..., 1] += labels.view(-1, 1, 1, 1)  # the real model is blind to this
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(model(z).logits, labels).backward()
        optimizer.step()
    assert torch.equal(model(z).logits.argmax(1), labels)


def test_copies_are_independent_and_submodules_can_be_called_and_swapped():
    model, z = complexify(Net().eval(), image().float()), pairnn.randn(2, 3, 8, 8)
    expected = model(z)
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(z), expected)
        other.head = pnn.Linear(4, 7)
        assert other(z).shape == (2, 7)
    assert torch.equal(model(z), expected)
    assert torch.equal(torch.fx.symbolic_trace(nn.Sequential(model))(z), expected)
    assert model.blocks[0](model.stem(z)).shape == (2, 4, 3, 3, 2)
    assert torch.equal(model(pairnn.real(z)), model(pairnn.from_real(pairnn.real(z))))
    assert torch.equal(model(pairnn.to_complex(z)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models_keep_their_dtype(dtype):
    model = complexify(Net().to(dtype).eval(), image().to(dtype))
    assert model(pairnn.randn(2, 3, 8, 8, dtype=dtype)).dtype == dtype


def test_grad_modes_around_the_call_do_not_matter():
    real = Net().eval()
    with torch.inference_mode():
        model = complexify(real, image().float())
    model(pairnn.randn(2, 3, 8, 8)).sum().backward()
    assert model.head.weight.grad.any()


def test_bad_arguments():
    layer, x = nn.Linear(3, 3), torch.randn(3)
    with pytest.raises(ValueError, match="'zeros', 'noise'"):
        complexify(layer, x, imag="random")
    with pytest.raises(ValueError, match="'real', 'abs', None"):
        complexify(layer, x, readout="none")
    with pytest.raises(TypeError, match="a real input"):
        complexify(layer, x.to(torch.complex64))
    with pytest.raises(TypeError, match="Module"):
        complexify(nn.Linear, x)


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_whole(training):
    model = complexify(Net(), image().float()).train(training)
    compiled, z = (
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        pairnn.randn(2, 3, 8, 8),
    )
    torch.testing.assert_close(compiled(z), model(z))


@pytest.mark.slow
def test_it_exports_with_free_sizes():
    model, free = complexify(Net().eval(), image().float()), torch.export.Dim.AUTO
    program = torch.export.export(
        model, (pairnn.randn(2, 3, 12, 12),), dynamic_shapes=({0: free, 2: free, 3: free},)
    )
    z = pairnn.randn(3, 3, 10, 14)
    torch.testing.assert_close(program.module()(z), model(z))


def test_weights_that_hold_nan_are_named():
    real = Net()
    real.head.weight.data[0, 0] = torch.nan
    with pytest.raises(ConversionError, match=r"hold NaN, in head\.weight"):
        complexify(real, image().float())
