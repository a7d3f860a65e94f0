"""Each of `complexify`'s rules is the real operation, beyond the example too."""

import copy
import re

import pinned_real
import pytest
import torch
from real_models import Apply, assert_reproduces, image, varied
from rule_samples import attend, each, gru, lstm, standard
from torch import nn

import pairnn
from pairnn.convert import complexify
from pairnn.convert._complexify.rules.layers import module_rules


def ranked(name, *args, **kwargs):
    return [(getattr(nn, name.format(n))(*args, **kwargs), (2, 4, *[5] * n)) for n in (1, 2, 3)]


ELEMENTWISE = """Identity ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish Hardswish Tanh Softsign
    Sigmoid Hardsigmoid LogSigmoid Softplus Hardtanh Dropout Flatten PReLU"""
LAYERS = [
    *[(getattr(nn, name)(), (2, 4, 2)) for name in ELEMENTWISE.split()],
    *ranked("Conv{}d", 4, 6, 3, padding="same", groups=2, padding_mode="reflect"),
    *ranked("ConvTranspose{}d", 4, 2, 3, 2, 1, 1, bias=False),
    *ranked("BatchNorm{}d", 4, eps=1e-2),
    *ranked("InstanceNorm{}d", 4, affine=True),
    *ranked("MaxPool{}d", 3, 2, 1, ceil_mode=True),
    *ranked("AvgPool{}d", 3, 2, 1, count_include_pad=False),
    *[case for name in ("AdaptiveAvgPool", "AdaptiveMaxPool") for case in ranked(name + "{}d", 2)],
    *[
        case
        for name in ("Zero", "Reflection", "Replication")
        for case in ranked(name + "Pad{}d", 2)
    ],
    *ranked("Dropout{}d"),
    *[
        (layer, (2, 4, 6, 2))
        for layer in (
            *(nn.Linear(2, 3), nn.LayerNorm((6, 2)), nn.GroupNorm(2, 4), nn.RMSNorm(2)),
            *(nn.Softmax(-1), nn.LogSoftmax(1), nn.Hardtanh(1, 2), nn.PReLU(4)),
            *(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.Unflatten(-2, (2, 3))),
            nn.Upsample(scale_factor=1.5, mode="bicubic"),
            nn.SyncBatchNorm(4),
            nn.BatchNorm2d(4, affine=False, track_running_stats=False),
            *[Apply(lambda m, x: m.layer(x[0])[0], layer=kind(2, 3)) for kind in (nn.LSTM, nn.GRU)],
            *[
                Apply(lambda m, x: m.layer(x[0, 0])[0], layer=k(2, 3))
                for k in (nn.LSTMCell, nn.GRUCell)
            ],
            Apply(lambda m, x: m.layer(x, x), layer=nn.Bilinear(2, 2, 3)),
            Apply(lambda m, x: m.layer(x.argmax(1)), layer=nn.Embedding(4, 3)),
        )
    ],
    (
        Apply(
            lambda m, x: torch.cat(m.layer(x, x, x, attn_mask=m.mask), -1),
            layer=nn.MultiheadAttention(4, 2, add_bias_kv=True, batch_first=True),
            mask=torch.full((3, 3), -torch.inf, dtype=torch.float64).triu(1),
        ),
        (2, 3, 4),
    ),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=[type(m).__name__ for m, _ in LAYERS])
def test_a_layer_rule_holds_beyond_the_example(layer, shape):
    real = varied(copy.deepcopy(layer)).eval()
    model = complexify(real, image(*shape).abs(), readout=None)  # no negative value
    assert_reproduces(model, real, 3 * image(*shape))
    assert model(pairnn.randn(*shape, dtype=torch.float64)).isfinite().all()


def with_weights(layer, w, *inputs):
    """For a layer that is linear in its input and in its weight: four real calls."""

    def call(weight, x):
        state = {"weight": weight, **({"bias": 0 * layer.bias} if "bias" in w else {})}
        return torch.func.functional_call(layer, state, x)

    (z,), (a, b) = inputs, (w["weight"].real, w["weight"].imag)
    y = each(lambda x: call(a, x), z) + 1j * each(lambda x: call(b, x), z)
    return y + w["bias"].view(-1, *[1] * (y.ndim - 2) * (a.ndim > 2)) if "bias" in w else y


def norm(layer, w, z):
    name, spatial = type(layer).__name__, tuple(range(2, z.ndim))
    if name == "RMSNorm":
        return z * w["weight"] / z.abs().square().mean(-1, True).sqrt()
    if name == "LayerNorm":
        return standard(z, (-2, -1)) * w["weight"] + w["bias"]
    w = {key: x.view(-1, *[1] * len(spatial)) for key, x in w.items()}
    if "running_mean" in w:
        y = (z - w["running_mean"]) / (w["running_var"] + layer.eps).sqrt()
    elif name == "GroupNorm":
        y = standard(z.view(len(z), layer.num_groups, -1), 2).view_as(z)
    else:
        y = standard(z, spatial if "Instance" in name else (0, *spatial))
    return y * w.get("weight", 1) + w.get("bias", 0)


def recurrent(layer, w, z):
    w_ih, w_hh, b_ih, b_hh = w.values()
    h = c = z.new_zeros(z.shape[2], 3)
    steps = []
    for x in z[0]:
        x, r = x @ w_ih.T + b_ih, h @ w_hh.T + b_hh
        h, c = lstm(x + r, c) if len(w_ih) == 12 else (gru(x, r, h), c)
        steps.append(h)
    if isinstance(layer, nn.RNNBase):
        return torch.stack(steps)
    return steps[0] if len(w_ih) == 12 else steps[0][0]


def attention(layer, w, z):
    q, k, v = (z @ w["in_proj_weight"].T + w["in_proj_bias"]).chunk(3, -1)
    k, v = (torch.cat((x, w[b].expand(2, 1, 4)), 1) for x, b in ((k, "bias_k"), (v, "bias_v")))
    q, k, v = (x.unflatten(-1, (2, 2)).transpose(1, 2) for x in (q, k, v))
    seen = [[0, 3], [0, 1, 3], [0, 1, 2, 3]]  # the mask is causal, and the bias comes last
    y = torch.stack([attend(q[:, :, [i]], k[:, :, j], v[:, :, j]) for i, j in enumerate(seen)], 1)
    return y.flatten(2) @ w["out_proj.weight"].T + w["out_proj.bias"]


def of_each_part(layer, w, z):
    if isinstance(layer, nn.PReLU):
        slopes = w["weight"].view(-1, *[1] * (z.ndim - 2))
        return each(torch.relu, z) - each(lambda x, a: a * torch.relu(-x), z, slopes)
    gates = isinstance(layer, nn.Hardtanh) and layer.min_val > 0
    return layer(z.real) + 0j if gates else each(layer, z)


FORMULAS = {
    r"Conv|^Linear": with_weights,
    r"Norm": norm,
    r"LSTM|GRU": recurrent,
    r"Attention": attention,
    r"[sS]igmoid|Softplus|Softmax": lambda layer, w, z: layer(z.real) + 0j,
    r"Bilinear": lambda _, w, z: torch.einsum("...i,oij,...j->...o", z, w["weight"], z) + w["bias"],
    r"Embedding": lambda layer, w, z: w["weight"][z.real.argmax(1)],
    r"": of_each_part,
}


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=[type(m).__name__ for m, _ in LAYERS])
def test_a_layer_rule_is_its_formula_on_complex_input_with_complex_weights(layer, shape):
    real = varied(copy.deepcopy(layer)).eval()
    model, z = (
        complexify(real, image(*shape), readout=None),
        torch.view_as_complex(image(*shape, 2)),
    )
    weights, state = {}, model.state_dict()
    for key, old in real.state_dict().items():
        if (new := state[key]).ndim > old.ndim:
            new[..., 1] = torch.randn_like(old) / 2
        if old.is_floating_point():
            is_pair = new.ndim > old.ndim
            weights[key.removeprefix("layer.")] = torch.view_as_complex(new) if is_pair else new
    real = getattr(real, "layer", real)
    formula = next(f for key, f in FORMULAS.items() if re.search(key, type(real).__name__))
    expected, actual = formula(real, weights, z), pairnn.to_complex(model(pairnn.from_complex(z)))
    torch.testing.assert_close(actual[..., : expected.shape[-1]], expected)


@pytest.mark.parametrize("mix_parts", [False, True])
@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=[type(m).__name__ for m, _ in LAYERS])
def test_a_layer_rule_keeps_an_infinity(layer, shape, mix_parts):
    real, x = varied(nn.Sequential(copy.deepcopy(layer))).eval(), image(*shape)
    model = complexify(real, x, readout=None, mix_parts=mix_parts)
    x.view(-1)[0], x.view(-1)[-1] = torch.inf, -torch.inf
    expected, actual = real(x.clone()), model(pairnn.from_real(x))
    known = ~expected.isnan()
    torch.testing.assert_close(actual[known], pairnn.from_real(expected[known]))


def test_every_layer_rule_is_tested():
    """torchvision's layers are held to the first release, on complex input too."""
    tested = {type(m) for layer, _ in LAYERS for m in layer.modules()}
    pinned = " ".join(pinned_real.COMPOSITES)
    assert [k for k in module_rules() if k not in tested and f".{k.__name__}(" not in pinned] == []


EXPRESSIONS = """
    x + 1 - (2 - x) * 3 + x / 4 + 1 / (x * x + 1) + x / (x.abs() + 1) - (-x) * x.size(1) ** -0.5
    torch.add(x, x, alpha=2).sub(1).mul(x).div(3) + x * (x > 0) + (x <= 0.5) + (x < 0).float()
    x.pow(2) + x**3 + x.square().add(1).sqrt() + (x * x + 1).rsqrt() + (x.exp() + 1).log()
    x.sin() + torch.cos(x) + x.tanh() + torch.sigmoid(x) + x.relu() + F.relu(x.clone(), True)
    x.clamp(min=0.5) + torch.clip(x, -1, 1) + F.hardtanh(x, 1, 2) + x.clone().clamp_(max=-1)
    x.softmax(-1) + F.softmax(x, 1) + F.log_softmax(x, dim=-1) + F.hardsigmoid(x) + F.softplus(x)
    F.gelu(x, approximate="tanh") + F.silu(x) + F.leaky_relu(x, 0.2) + F.relu6(x) + F.elu(x)
    x.sum(-1) + x.mean(dim=-1) + x.var(-1) + x.std(-1) + x.amax(-1) + torch.amin(x, 3)
    x.view(x.size(0), -1, 2).transpose(-1, -2).contiguous().reshape((-1, 2)).t().flip(-1).T
    x.permute(0, 3, 1, 2).flatten(2).unflatten(-1, (6, 4)).movedim(-1, 0).roll(1, -1).mT
    x[..., 0] + x[:, :, :, -1] + x[0, ..., None, 1].squeeze(-1) + x[[1, 0]].unbind(-1)[1]
    torch.cat(x.chunk(2, -1)[::-1], -1) + torch.stack(x.split(1, -1), -1).squeeze(-2).cumsum(-1)
    x.narrow(-1, 1, 1).expand(-1, -1, -1, 2) + x[:1].repeat(2, 1, 1, 1) + x[:1].expand_as(x)
    x.gather(-1, x.argmin(-1, keepdim=True)).unsqueeze(-1).swapaxes(3, -1).view_as(x[..., 0])
    x @ x.mT + torch.einsum("...ij,...kj->...ik", x, x) + torch.bmm(x[0], x[0].mT)
    torch.where(x > 0, x, 2.0) + x.masked_fill(x.ge(1), -1) + torch.where(x < 0, 1.0, x.detach())
    x.new_ones(2) + torch.ones_like(x) + torch.zeros(x.shape, dtype=x.dtype) + torch.ones(2)
    x + torch.arange(x.shape[-1], device=x.device).to(x.dtype) + x.to(torch.long) + x.type_as(x)
    F.max_pool2d(x, 2) + F.avg_pool2d(x, 2) + F.adaptive_max_pool2d(x, (3, 1))
    F.interpolate(F.pad(x, (1, 2), value=0.5), size=x.shape[-2:], mode="bilinear")
    F.conv2d(x, x, padding=1) + F.linear(x, x[0, 0]).sum()
    F.layer_norm(x, (2,), x[0, 0, 0], x[1, 0, 0]) + F.normalize(x, dim=-1) + F.normalize(x, 1)
    F.scaled_dot_product_attention(x, x, x, attn_mask=x @ x.mT) + nn.Tanh()(x)
    x.argmax(-1)
"""


@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_a_function_rule_holds_beyond_the_example(expression):
    real = Apply(eval(f"lambda m, x: {expression}", {"torch": torch, "nn": nn, "F": nn.functional}))
    model = complexify(real, image(2, 4, 6, 2).abs(), readout=None)
    assert_reproduces(model, real, 2 * image(2, 4, 6, 2))
