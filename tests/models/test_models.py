"""The reference networks learn, take the sizes that they promise, and work with the toolchain."""

from contextlib import ExitStack
from functools import partial

import native_models as native
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pairnn.nn as pnn
from pairnn import models
from pairnn.testing import BATCH, Record, applicable_checks, built, check, pair, real

CLASSIFIERS = {
    "ResNet": partial(models.ResNet, 2, 4, widths=(4, 8), depth=1),
    "ViT": partial(models.ViT, 2, 4, image_size=8, patch_size=4, width=16, depth=1, heads=2),
}
MAPS = {
    "UNet": partial(models.UNet, 2, 1, widths=(8, 16)),
    "FNO": partial(models.FNO, 2, 1, modes=(4, 4), width=8, depth=2),
}


def fit(model, x, target, criterion):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    losses = []
    for _ in range(120):
        loss = criterion(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[-1] / losses[0]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_overfit_a_batch(name, device):
    x, labels = torch.randn(8, 2, 8, 8, 2, device=device), torch.arange(8, device=device) % 4
    assert fit(CLASSIFIERS[name]().to(device), x, labels, nn.CrossEntropyLoss()) < 0.02


@pytest.mark.parametrize("name", MAPS)
def test_maps_overfit_a_batch(name, device):
    x, y = torch.randn(2, 2, 8, 8, 2, device=device), torch.randn(2, 1, 8, 8, 2, device=device)
    assert fit(MAPS[name]().to(device), x, y, pnn.MSELoss()) < 0.02


@pytest.mark.parametrize("size", [(1,), (37,), (13, 2), (1, 9), (5, 6, 7)])
def test_any_size(size):
    x, dims = torch.randn(1, 2, *size, 2), len(size)
    assert models.UNet(2, 3, (2, 3, 4), dims)(x).shape == (1, 3, *size, 2)
    assert models.FNO(2, 3, (3,) * dims, 2, 1)(x).shape == (1, 3, *size, 2)
    assert models.ResNet(2, 3, (2, 3), 1, dims).eval()(x).shape == (1, 3)


@pytest.mark.parametrize("name", [*CLASSIFIERS, *MAPS])
def test_audit_finds_nothing(name):
    assert pnn.utils.audit((CLASSIFIERS | MAPS)[name](), torch.randn(2, 2, 8, 8, 2)) == []


X = pair(BATCH, 2, 8, 6)
RESNETS = [built(2, 3, (3, 4), 1)(X), built(2, 3, (2, 2), 2, 1)(pair(BATCH, 2, 7)).eval()]
UNETS = [built(2, 1, (3, 4))(X), built(1, 2, (2, 3, 2), 1)(pair(BATCH, 1, 11))]
FNOS = [built(2, 1, (3, 2), 3, 1)(X), built(1, 2, (3,), 2, 2)(pair(BATCH, 1, 7))]
VITS = [built(2, 3, (8, 6), (4, 3), 8, 1, 2)(X), built(2, 3, (8, 6), 2, 4, 2, 2)(X)]
SCALED = [built(2, 1, (2,), scaling=scaling)(X) for scaling in ("equivariant", "invariant")]
REAL_FNOS = [built(2, 1, (3,), 3, 2, pair_input=False)(real(BATCH, 2, 7))]
# Built in float32, the window would keep that precision in a float64 check.
FRAMES = {"n_fft": 16, "hop_length": 4, "win_length": 12, "dtype": torch.float64}
WAVE = real(BATCH, 42)
DCCRNS = [built((2, 3), 3, **FRAMES)(WAVE), built((2,), 2, 1, **FRAMES)(WAVE).eval()]
DCUNETS = [built([(2, (5, 3), 2), (3, 3, (2, 1))], **FRAMES)(WAVE)]
CONDITIONED = [
    built(2, 1, (3, 4), equivariant=True, condition_features=3)(X, real(BATCH, 3)),
    built(2, 1, (2, 3), scaling="equivariant", condition_features=1)(X, real(BATCH, 1)),
]
RECORDS = [
    Record("DCCRN", models.DCCRN, native.enhancer, DCCRNS, mixes_batch=True),
    Record("DCUNet", models.DCUNet, native.enhancer, DCUNETS, mixes_batch=True),
    Record("conditioned UNet", models.UNet, native.unet, CONDITIONED),
    Record("scaled UNet", models.UNet, native.unet, SCALED),
    Record("real FNO", models.FNO, native.real_fno, REAL_FNOS),
    Record("ResNet", models.ResNet, native.resnet, RESNETS, mixes_batch=True),
    Record("UNet", models.UNet, native.unet, UNETS),
    Record("FNO", models.FNO, native.fno, FNOS),
    Record("ViT", models.ViT, partial(native.vit, heads=2), VITS),
]
CHECKS = [
    *("values", "gradients", "independent_samples"),
    *("strides", "empty_batch", "parameters_learn", "bad_input", "real_only", "meta", "storage"),
    *("fx", "func", "checkpoint"),
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("compile", "export", "onnx")),
    pytest.param("inductor", marks=pytest.mark.sweep),
]


@pytest.mark.filterwarnings("ignore:The tensor attributes .*_flat_weights")  # of torch's LSTM
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # as the exporter unrolls it
@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_generic_checks(record, name, device):
    if name not in applicable_checks(record):
        pytest.skip("a real input is no pair")
    with ExitStack() as stack:
        if (record.name, name) == ("DCCRN", "func"):  # oneDNN's LSTM has no forward derivative
            stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
            torch.backends.mkldnn.enabled = False
        if (record.name, name) == ("DCCRN", "compile"):  # by default, an LSTM breaks the graph
            stack.enter_context(torch._dynamo.config.patch(allow_rnn=True))
        check(record, name, device=device, dtype=torch.float32)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_the_architecture_is_the_one_written_in_complex128(record, device):
    check(record, "gradients", device=device, dtype=torch.float64)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.UNet(1, 1, spatial_dims=4), "got 4"),
        (lambda: models.UNet(1, 1, scaling=True), "'equivariant'"),
        (lambda: models.ResNet(1, 2, widths=()), r"got \(\)"),
        (lambda: models.FNO(1, 1, modes=12), "got 12"),
        (lambda: models.ViT(1, 2, 30, 4), r"`image_size` \(30\)"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_inputs_of_the_wrong_shape_are_named():
    with pytest.raises(ValueError, match=r"UNet.*\(batch, channels, any, any\)"):
        models.UNet(3, 1)(torch.randn(3, 8, 8, 2))
    with pytest.raises(ValueError, match=r"ViT.*\(batch, channels, 8, 8\)"):
        models.ViT(1, 2, 8, 4)(torch.randn(2, 1, 4, 4, 2))  # one patch, which would broadcast
    with pytest.raises(ValueError, match=r"FNO.*no pair axis"):
        models.FNO(1, 1, (2, 2), pair_input=False)(torch.randn(2, 1, 4, 4, 2))


@pytest.mark.parametrize(
    "make",
    [
        *(CLASSIFIERS | MAPS).values(),
        partial(MAPS["FNO"], pair_input=False),
        partial(MAPS["UNet"], equivariant=True, condition_features=2),
        *(models.DCCRN, models.DCUNet),
    ],
)
def test_device_and_dtype_reach_every_tensor(make):
    tensors = make(device="meta", dtype=torch.float64).state_dict().values()
    assert all(x.is_meta and x.dtype in (torch.float64, torch.int64) for x in tensors)
    with pytest.raises(TypeError, match="dtype of each part"):
        make(dtype=torch.complex64)


@pytest.mark.parametrize("scaling", ["equivariant", "invariant"])
def test_a_scaled_unet_treats_each_sample_alike_at_any_size(scaling, device):
    model = models.UNet(1, 2, (4, 8), scaling=scaling, device=device)
    x = torch.randn(1, 1, 9, 8, 2, device=device).cumsum(2)
    sizes = x.new_tensor([1e-25, 1e-5, 1e12, 1e25]).view(4, 1, 1, 1, 1)
    gain = sizes if scaling == "equivariant" else 1
    results = []
    for y in (model(x).expand(4, -1, -1, -1, -1), model(sizes * x) / gain):
        results.append((y, torch.autograd.grad(y.square().mean(), list(model.parameters()))))
    assert_close(*results, atol=1e-4, rtol=1e-4)
    with torch.autocast(device.type, torch.float16):
        assert_close((model(sizes * x) / gain).float(), results[0][0], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("scaling", [None, "equivariant"])
def test_an_equivariant_unet_turns_with_its_input_whatever_its_weights(scaling, device):
    model = models.UNet(2, 1, (3, 4), scaling=scaling, equivariant=True, condition_features=1)
    for parameter in model.to(device).parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    z = torch.randn(2, 2, 9, 8, dtype=torch.complex64, device=device).cumsum(2) + 2
    level = torch.rand(2, 1, device=device)
    turn = torch.exp(1j * torch.tensor([1.0, 4.0], device=device)).view(2, 1, 1, 1)
    assert_close(model(turn * z, level), turn * model(z, level), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("equivariant", [False, True])
def test_one_input_gives_the_output_that_the_condition_asks_for(equivariant):
    model = models.UNet(1, 1, (8, 8), equivariant=equivariant, condition_features=1)
    x, level = (
        torch.randn(1, 1, 6, 6, 2).expand(3, -1, -1, -1, -1),
        torch.tensor([[-1.0], [0], [2]]),
    )
    model.forward = partial(model.forward, condition=level)
    assert fit(model, x, x * level.view(3, 1, 1, 1, 1), pnn.MSELoss()) < 0.02


def test_a_condition_is_neither_ignored_nor_left_out():
    x, model = torch.randn(2, 1, 4, 4, 2), models.UNet(1, 1, (2,), condition_features=3)
    with pytest.raises(TypeError, match="condition_features"):
        models.UNet(1, 1, (2,))(x, torch.ones(2, 3))
    with pytest.raises(TypeError, match="`condition`"):
        model(x)
    with pytest.raises(ValueError, match=r"`condition`.*\(2, 3\)"):
        model(x, torch.ones(3))


def test_an_equivariant_unet_keeps_an_empty_slice_empty(device):
    model = models.UNet(1, 1, (2, 3), scaling="equivariant", device=device)
    x = torch.zeros(1, 1, 6, 6, 2, device=device, requires_grad=True)
    y = model(x)
    assert not y.any()
    assert all(g.isfinite().all() for g in torch.autograd.grad(y.sum(), [x, *model.parameters()]))
