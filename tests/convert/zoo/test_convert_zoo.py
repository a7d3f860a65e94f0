"""torchvision's families. benchmarks/zoo.py runs every member of each."""

import pytest
import torch
from torch import nn
from torchvision.models import convnext, maxvit, swin_transformer, vision_transformer
from torchvision.ops import Permute, StochasticDepth

import pairnn
from pairnn import nn as pnn
from pairnn._core.trees import leaves
from pairnn.convert import complexify, load, save
from pairnn.convert._sources.torchvision import Recipe, architectures, family

SMALLEST = [
    *(Recipe(name, 3) for name in ("alexnet", "convnext_tiny", "densenet121", "efficientnet_b0")),
    *(Recipe(name, 3) for name in ("maxvit_t", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small")),
    *(Recipe(name, 3) for name in ("regnet_y_400mf", "resnet18", "shufflenet_v2_x0_5")),
    *(Recipe(name, 3) for name in ("squeezenet1_1", "swin_v2_t", "vgg11")),
    Recipe("vit_b_32", 3, in_channels=1, image_size=64),
    Recipe("googlenet", 3, auxiliary=True, transform_input=True),
    Recipe("inception_v3", 3, auxiliary=True),
    Recipe("deeplabv3_mobilenet_v3_large", 3, auxiliary=True),
    Recipe("fcn_resnet50", 3),
    Recipe("lraspp_mobilenet_v3_large", 3),
]
RELOADED = ("googlenet", "vit_b_32", "swin_v2_t", "regnet_y_400mf", "deeplabv3_mobilenet_v3_large")


def test_every_family_is_covered():
    assert {family(r.architecture) for r in SMALLEST} == set(map(family, architectures()))


def tier(recipe):
    return pytest.mark.slow if recipe.architecture in RELOADED else pytest.mark.sweep


@pytest.mark.parametrize(
    "recipe", [pytest.param(r, marks=tier(r), id=r.architecture) for r in SMALLEST]
)
def test_the_smallest_of_a_family(recipe, tmp_path):
    real, shape = recipe.build(), recipe.example_shape()
    for module in real.modules():  # "random masks aside"
        if (
            isinstance(module, (nn.Dropout, StochasticDepth))
            and recipe.architecture not in RELOADED
        ):
            module.p = 0.0
    model = complexify(real, torch.randn(shape))
    assert list(model.state_dict()) == list(real.state_dict())
    if recipe.architecture in RELOADED:
        save(model, tmp_path / "model")
        loaded, z = load(tmp_path / "model"), pairnn.randn(shape)
        with torch.no_grad():
            torch.testing.assert_close(loaded(z), model.eval()(z), rtol=0, atol=0)
        model = loaded
        for module in (*real.modules(), *model.modules()):
            if isinstance(getattr(module, "p", None), float):
                module.p = 0.0
    fixed = recipe.architecture.startswith(("vit", "maxvit", "inception"))
    x = torch.randn(1 + (shape[2] < 100), shape[1], *(shape[2:] if fixed else (70, 65)))
    for module in (*real.modules(), *model.modules()):
        # One image cannot give statistics at the 1 x 1 maps, as in Inception's auxiliary head.
        module.training = len(x) > 1 or "BatchNorm" not in type(module).__name__
    with torch.no_grad():
        expected, actual = real(x), model(pairnn.from_real(x))
    assert type(actual) is type(expected)
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert (ours - theirs).norm() <= 1e-2 * theirs.norm()


def attention_layers():
    swin = swin_transformer
    for kind in swin.ShiftedWindowAttention, swin.ShiftedWindowAttentionV2:
        for shift in [0, 0], [1, 2]:
            yield (
                kind(4, [3, 4], shift, 2),
                [(1, 6, 8, 4), (2, 7, 9, 4), (2, 2, 9, 4), (3, 3, 4, 4)],
            )
    yield maxvit.RelativePositionalMultiHeadAttention(4, 2, 4), [(1, 2, 4, 4), (3, 5, 4, 4)]


@pytest.mark.parametrize(("real", "shapes"), list(attention_layers()), ids=range(5))
def test_attention_matches_at_any_size_and_commutes_with_a_phase(real, shapes, device):
    options = {"device": device, "dtype": torch.float64}
    real.to(**options)
    for parameter in real.parameters():
        nn.init.normal_(parameter)
    model = complexify(real, torch.randn(shapes[0], **options), readout=None)
    for shape in shapes:
        x = torch.randn(shape, **options)
        torch.testing.assert_close(model(pairnn.from_real(x)), pairnn.from_real(real(x)))
    for module in model.modules():
        if isinstance(module, pnn.Linear):
            nn.init.zeros_(module.bias)
    z = pairnn.randn(shapes[1], **options)
    torch.testing.assert_close(model(pairnn.mul(z, 0.6 + 0.8j)), pairnn.mul(model(z), 0.6 + 0.8j))


@pytest.mark.slow
def test_the_torchvision_layers_compile_and_export_with_a_free_batch():
    import onnxruntime

    real = nn.Sequential(
        convnext.CNBlock(2, 0.5, 0.1),
        convnext.LayerNorm2d(2),
        Permute([0, 2, 3, 1]),
        swin_transformer.PatchMerging(2),
        swin_transformer.ShiftedWindowAttention(4, [2, 2], [1, 1], 2),
        swin_transformer.ShiftedWindowAttentionV2(4, [3, 3], [1, 1], 2),
        maxvit.RelativePositionalMultiHeadAttention(4, 2, 4),
        nn.Flatten(1, 2),
        vision_transformer.EncoderBlock(2, 4, 8, 0.0, 0.0),
    ).eval()
    model, z = complexify(real, torch.randn(1, 2, 8, 8), imag="noise"), pairnn.randn(3, 2, 8, 8)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(z), model(z))
    exported = torch.onnx.export(
        model, (z[:2],), dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False
    )
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString())
    output = torch.from_numpy(session.run(None, {"input": z.numpy()})[0])
    torch.testing.assert_close(output, model(z), rtol=1e-4, atol=1e-4)


def test_patch_merging_of_odd_sizes():
    real, x = swin_transformer.PatchMerging(2), torch.randn(2, 5, 3, 2)
    torch.testing.assert_close(
        complexify(real, torch.randn(1, 4, 4, 2))(pairnn.from_real(x)), real(x)
    )


def test_stochastic_depth_follows_the_mode_and_drops_whole_samples():
    model, z = (
        complexify(StochasticDepth(0.5, "row"), torch.randn(2, 3), readout=None),
        torch.ones(99, 3, 2),
    )
    assert {tuple(row) for row in model(z).flatten(1).tolist()} == {(0,) * 6, (2,) * 6}
    assert torch.equal(model.eval()(z), z)
