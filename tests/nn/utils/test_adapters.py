"""Low-rank adapters, against torch's complex layers."""

import copy

import pytest
import torch
from torch import nn

import pairnn
import pairnn.nn as pnn
from pairnn.nn.utils import adapter_state_dict, add_adapters, merge_adapters


def stirred(model):
    for p in adapter_state_dict(model).values():
        p.normal_(std=0.2)
    return model


def native(x):
    return torch.view_as_complex(x.detach().cpu().double().contiguous())


@pytest.mark.parametrize(
    ("name", "args", "options", "shape"),
    [
        ("Linear", (6, 5), {}, (3, 6)),
        ("Conv1d", (6, 6, 5), {"groups": 6, "padding": "same"}, (3, 6, 9)),
        ("Conv2d", (4, 6, 3), {"groups": 2, "stride": 2}, (3, 4, 7, 7)),
        ("Conv3d", (2, 4, 2), {}, (2, 3, 3, 3)),
        ("ConvTranspose2d", (4, 6, 3), {"groups": 2, "stride": 2}, (3, 4, 4, 4)),
    ],
)
def test_the_update_is_a_complex_product_of_low_rank(name, args, options, shape, device):
    layer = getattr(pnn, name)(*args, **options, device=device)
    x = torch.randn(*shape, 2, device=device)
    base, before = native(layer.weight), layer(x)
    torch.testing.assert_close(add_adapters(layer, 2, alpha=3)(x), before)

    up, down = map(native, adapter_state_dict(stirred(layer)).values())
    twin = getattr(nn, name)(*args, **options, dtype=torch.complex128)
    twin.load_state_dict(
        {"weight": base + 1.5 * (up @ down).view_as(base), "bias": native(layer.bias)}
    )
    for _ in range(2):
        torch.testing.assert_close(native(layer(x)), twin(native(x)), atol=1e-5, rtol=1e-5)
        merge_adapters(layer)
    assert type(layer) is getattr(pnn, name)
    assert torch.linalg.matrix_rank((native(layer.weight) - base).flatten(1), rtol=1e-4) == 2


def test_training_finds_a_change_of_rank_one_and_moves_nothing_else():
    layer, x = pnn.Linear(8, 6), torch.randn(64, 8, 2)
    base = copy.deepcopy(layer.state_dict())
    change = torch.randn(8, 1, dtype=torch.cfloat) @ torch.randn(1, 6, dtype=torch.cfloat) / 8
    target = layer(x).detach() + torch.view_as_real(torch.view_as_complex(x) @ change)
    optimizer = torch.optim.Adam(add_adapters(layer, 1).parameters(), 0.03)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := (layer(x) - target).square().mean()).backward()
        optimizer.step()
    assert loss < 1e-5
    assert torch.equal(layer.parametrizations.weight.original, base["weight"])
    assert torch.equal(layer.bias, base["bias"])


def test_adapters_are_stored_alone_and_reach_attention():
    base, x = pnn.TransformerEncoderLayer(4, 2, 8, dropout=0.0), torch.randn(5, 3, 4, 2)
    tuned = stirred(add_adapters(copy.deepcopy(base), 2, layers="self_attn*"))
    state = adapter_state_dict(tuned)
    assert len(state) == 4
    assert not torch.allclose(tuned(x), base(x))
    add_adapters(base, 2, layers="self_attn*").load_state_dict(state, strict=False)
    torch.testing.assert_close(base(x), tuned(x))


def test_merging_a_copy_or_a_shared_weight_disturbs_no_other():
    model, x = nn.Sequential(pnn.Linear(4, 4), pnn.Linear(4, 4)), torch.randn(3, 4, 2)
    model[1].weight = model[0].weight
    expected = stirred(add_adapters(model, 2))(x)
    torch.testing.assert_close(merge_adapters(copy.deepcopy(model))(x), expected)
    torch.testing.assert_close(model(x), expected)


def test_a_second_call_keeps_the_first_adapters_learning():
    model = nn.Sequential(pnn.Linear(4, 4), pnn.Linear(4, 1))
    add_adapters(add_adapters(model, 2, layers="0"), 8, layers="1")
    learning = [tuple(p.shape) for p in model.parameters() if p.requires_grad]
    assert learning == [(4, 2, 2), (2, 4, 2), (1, 1, 2), (1, 4, 2)]
    assert all(p.requires_grad for p in add_adapters(pnn.GRU(2, 2), 1, freeze=False).parameters())


def test_autocast_keeps_the_weight_in_float32():
    layer = stirred(add_adapters(pnn.Linear(4, 4), 2))
    expected = layer.weight
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer.weight, expected)
        assert layer(torch.randn(4, 2)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("prepare", "options", "words"),
    [
        (lambda layer: layer, {"rank": 0}, "rank"),
        (lambda layer: layer, {"rank": 1, "alpha": 0}, "alpha"),
        (lambda layer: add_adapters(layer, 1), {"rank": 1}, "merge_adapters"),
        (lambda layer: pnn.utils.prune_magnitude(layer, 1), {"rank": 1}, "remove_pruning"),
    ],
)
def test_a_bad_request_changes_nothing(prepare, options, words):
    model = nn.Sequential(pnn.Linear(2, 2), prepare(pnn.Linear(2, 2)))
    with pytest.raises(ValueError, match=words):
        add_adapters(model, **options)
    assert type(model[0]) is pnn.Linear
    assert model[0].weight.requires_grad


@pytest.mark.slow
def test_a_converted_model_is_adapted_merged_pruned_and_stored(tmp_path):
    torchvision = pytest.importorskip("torchvision")
    x = torch.randn(2, 3, 32, 32)
    model = pairnn.convert.complexify(torchvision.models.resnet18(num_classes=4).eval(), x)
    x, keys = pairnn.from_real(x), set(model.state_dict())
    before = model(x)
    add_adapters(pnn.utils.freeze_bn(model), 2).train()
    torch.testing.assert_close(model(x), before)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model(x).square().mean().backward()
    optimizer.step()
    tuned = model(x)
    assert not torch.allclose(tuned, before)
    torch.testing.assert_close(merge_adapters(model)(x), tuned)

    pnn.utils.unfreeze_bn(model.eval())
    pnn.utils.remove_pruning(pnn.utils.prune_magnitude(model, 0.5, layers="*layer1*"))
    assert set(model.state_dict()) == keys
    pairnn.convert.save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(pairnn.convert.load(tmp_path / "model.safetensors")(x), model(x))


def test_adapters_keep_a_model_in_eval_mode():
    model = pnn.utils.add_adapters(pnn.Linear(8, 4).eval(), rank=2)
    assert not any(module.training for module in model.modules())


def compiled(model):
    return torch.compile(model, backend="eager")


WRAPPERS = {
    "compiled": compiled,
    "parallel": nn.DataParallel,
    "averaged": torch.optim.swa_utils.AveragedModel,
    "two wrappers": lambda model: compiled(nn.DataParallel(model)),
    "a compiled part": lambda model: nn.ModuleDict({"module": compiled(model["module"])}),
}


def base_model():
    return nn.ModuleDict({"module": pnn.Linear(3, 3)})  # the name that DDP uses, but no wrapper


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_adapters_of_a_wrapped_model_load_into_the_plain_one(wrap):
    fresh = add_adapters(base_model(), 1)
    tuned = stirred(copy.deepcopy(fresh))
    fresh.load_state_dict(adapter_state_dict(wrap(tuned)), strict=False)
    torch.testing.assert_close(fresh["module"].weight.cpu(), tuned["module"].weight.cpu())


@pytest.mark.parametrize(
    "target",
    [
        base_model,
        lambda: add_adapters(nn.Sequential(pnn.Linear(3, 3)), 1),
        lambda: compiled(add_adapters(base_model(), 1)),
    ],
    ids=["no adapters", "other names", "wrapped"],
)
def test_adapters_that_find_no_place_are_refused(target):
    state = adapter_state_dict(add_adapters(base_model(), 1))
    with pytest.raises(RuntimeError, match=r"no adapter for 'module\.param.*add_adapters"):
        target().load_state_dict(state, strict=False)
