"""Tools that look for torch's batch norms do to ours what they do to those, or raise an error."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import swa_utils
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn
from pairnn.convert import complexify

X = 3 + 2 * torch.linspace(-50, 50, 8 * 2 * 3 * 3 * 2).view(8, 2, 3, 3, 2).sin()
MEAN = X.mean((0, 2, 3))


def network(**options):
    return nn.Sequential(pnn.BatchNorm2d(2, **options))


def converted():
    return complexify(nn.Sequential(nn.BatchNorm2d(2)), torch.randn(8, 2, 3, 3))


MODELS = {
    "built": network,
    "copied": lambda: copy.deepcopy(network()),
    "pickled": lambda: pickle.loads(pickle.dumps(network())),
    "folded and copied": lambda: copy.deepcopy(pnn.utils.fold_parameters(network())),
    "synchronised": lambda: nn.SyncBatchNorm.convert_sync_batchnorm(network()),
    "converted": converted,
}


def found(model, kind=_BatchNorm):
    (norm,) = [m for m in model.modules() if isinstance(m, kind)]
    return norm


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_update_bn_averages_the_batches(build):
    model = build().train()
    model(7 * X)
    swa_utils.update_bn([X, 3 * X], model.eval())
    assert_close(model[0].running_mean, 2 * MEAN)
    assert (model[0].momentum, model[0].training) == (0.1, False)


def test_update_bn_keeps_the_variance_of_a_faint_signal():
    model = network(mode="split", eps=1e-20)
    swa_utils.update_bn([1e-6 * X], model)
    assert_close(1e12 * model[0].running_var, X.var((0, 2, 3)))


def test_update_bn_reaches_a_magnitude_norm():
    norm = pnn.MagnitudeBatchNorm2d(2)
    swa_utils.update_bn([X], norm)
    assert_close(norm.running_mean, X.norm(dim=-1).mean((0, 2, 3)))


@pytest.mark.parametrize("kind", ["built", "copied", "synchronised", "converted"])
def test_torch_synchronises_them(kind):
    model, group = MODELS[kind]().eval(), object()
    keys, parameters, expected = list(model.state_dict()), list(model.parameters()), model(X)
    assert nn.SyncBatchNorm.convert_sync_batchnorm(model, group) is model
    assert isinstance(model[0], pnn.SyncBatchNorm)
    assert model[0].process_group is group
    assert list(model.state_dict()) == keys
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_close(model(X), expected)


class Doubled(pnn.BatchNorm2d):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.mark.parametrize("kind", [pnn.MagnitudeBatchNorm2d, Doubled])
@pytest.mark.parametrize("library", [nn, pnn])
def test_a_norm_with_no_synchronised_form_is_refused(kind, library):
    with pytest.raises(TypeError, match=f"{kind.__name__} has no synchronised form"):
        library.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(kind(2)))


def test_torch_func_drops_the_statistics():
    model = torch.func.replace_all_batch_norm_modules_(network(mode="circular"))
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    outputs = torch.vmap(model)(torch.stack([X, 5 * X]))
    assert_close(pairnn.abs_square(outputs).mean((1, 3, 4)), torch.ones(2, 2))


@pytest.mark.parametrize("kind", [_BatchNorm, nn.BatchNorm2d])
def test_a_loop_that_freezes(kind):
    model = network()
    norm = found(model, kind).eval()
    norm.weight.requires_grad = False
    assert [p.requires_grad for p in model.parameters()] == [False, True]
    for parameter in norm.parameters():
        parameter.requires_grad = False
    assert not model(X).requires_grad
    assert not model[0].running_mean.any()
    model.train()(X)
    assert_close(model[0].running_mean, 0.1 * MEAN)


@pytest.mark.parametrize(
    "initialise", [nn.init.ones_, lambda w: nn.init.constant_(w, 1), lambda w: w.data.fill_(1)]
)
def test_a_loop_that_sets_gains_to_one_gives_the_identity(initialise):
    model = network()
    nn.init.normal_(model[0].weight)
    initialise(found(model).weight)
    assert torch.equal(model[0].weight, torch.eye(2).expand(2, 2, 2))


def test_a_weight_that_a_loop_collected_learns():
    model = network()
    weight = found(model).weight
    optimizer = torch.optim.SGD([weight], 0.25)
    weight.square().sum().backward()
    optimizer.step()
    assert torch.equal(model[0].weight, torch.eye(2).expand(2, 2, 2) / 2)


def test_a_hook_sees_the_input_and_the_output():
    model, seen = network(), []
    found(model).register_forward_hook(lambda _, args, output: seen.extend([args[0], output]))
    output = model(X)
    assert_close(seen, [X, output])
    assert model[0].num_batches_tracked == 1


def test_a_real_layer_in_its_place_is_refused():
    model = network()
    ((name, _),) = model[0].named_children()
    with pytest.raises(TypeError, match="GroupNorm, which cannot stand in"):
        setattr(model[0], name, nn.GroupNorm(1, 2))
    model[0]._modules[name] = nn.Identity()
    with pytest.raises(TypeError, match="has no effect"):
        model(X)


def test_a_plain_dict_loads_and_nothing_is_listed_twice():
    model = network()
    model.load_state_dict(dict(network().state_dict()))
    assert sum(len(list(m.parameters(recurse=False))) for m in model.modules()) == 2
    assert repr(model[0]) == "BatchNorm2d(num_features=2)"


@pytest.mark.slow
def test_timm_freezes_and_unfreezes():
    utils, model = pytest.importorskip("timm.utils"), network()
    state = copy.deepcopy(model.state_dict())
    utils.freeze(model)
    model.train()(X)
    assert_close(model.state_dict(), state)
    model.load_state_dict(state)
    utils.unfreeze(model)
    assert model(X).requires_grad
    assert_close(model[0].running_mean, 0.1 * MEAN)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightnings_callbacks():
    callbacks = pytest.importorskip("lightning.pytorch.callbacks")
    model = nn.Sequential(pnn.BatchNorm2d(2), pnn.Conv2d(2, 2, 1))
    callbacks.BaseFinetuning.freeze(model, train_bn=True)
    assert [p.requires_grad for p in model.parameters()] == [True, True, False, False]
    assert len(list(callbacks.BaseFinetuning.filter_params(model))) == 2
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], 0.1)
    callbacks.BaseFinetuning.unfreeze_and_add_param_group(model, optimizer, train_bn=False)
    assert set(optimizer.param_groups[1]["params"]) == set(model[1].parameters())

    averaging, model.device = callbacks.StochasticWeightAveraging(0.1), X.device
    model(7 * X)
    averaging.reset_batch_norm_and_save_state(model)
    model(X)
    averaging.reset_momenta()
    assert_close(model[0].running_mean, MEAN)
    assert model[0].momentum == 0.1


def with_relay():
    model = nn.Sequential(pnn.BatchNorm2d(2))
    (relay,) = (m for m in model.modules() if isinstance(m, nn.BatchNorm2d))
    return model, relay


@pytest.mark.parametrize(
    "code",
    [
        "m.weight.data[:] = 3",
        "m.weight.detach().fill_(3)",
        "m.weight.data = torch.full_like(m.weight, 3)",
        "m.weight.data.copy_(3 * torch.ones_like(m.weight))",
        "m.weight.data.zero_().add_(3)",
        "m.weight = nn.Parameter(3 * torch.ones_like(m.weight))",
    ],
)
def test_every_way_to_fill_a_weight_gives_a_gain(code):
    model, relay = with_relay()
    exec(code, {"m": relay, "torch": torch, "nn": nn})
    assert_close(model(X), 3 * pnn.BatchNorm2d(2)(X))


def test_a_loop_copies_casts_and_holds_the_norm():
    (source, first), (target, second) = with_relay(), with_relay()
    source(X)
    second.load_state_dict(first.state_dict())
    assert_close(target[0].running_mean, 0.1 * MEAN)
    assert_close(copy.deepcopy(first.running_var), source[0].running_var)
    assert second.double() is second
    assert target[0].weight.dtype == torch.float64
    first.eval().train = lambda mode=True: None
    source.train()(X)
    assert_close(source[0].running_mean, 0.1 * MEAN)


def test_a_weight_that_a_loop_collects_is_the_models_own():
    model, relay = with_relay()
    assert not set(model.parameters()) - {relay.weight, relay.bias}
    with pytest.raises(ValueError, match="more than one parameter group"):
        torch.optim.SGD([{"params": [relay.weight]}, {"params": model.parameters()}], 0.1)
