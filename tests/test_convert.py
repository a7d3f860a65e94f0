"""`complexify` on models written for the purpose."""

import copy
import pickle
import random
from collections import OrderedDict, namedtuple

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import pairnn
from pairnn import nn as pnn
from pairnn.convert import ConversionError, complexify
from pairnn.convert._functions import FUNCTION_RULES
from pairnn.convert._modules import _RULES

Outputs = namedtuple("Outputs", ["logits", "aux"])


class Apply(nn.Module):
    """`function(self, x)` as a module that owns `parts`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Sigmoid())
        self.relu, self.gain = nn.ReLU(inplace=True), nn.Parameter(torch.randn(4, 1, 1))

    def forward(self, x):
        y = self.norm(self.conv(x))
        y = self.gain * y * self.gate(y)
        y += x
        return self.relu(y)


class Net(nn.Module):
    def __init__(self, p=0.0):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.SiLU())
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head, self.aux, self.p = nn.Linear(4, 2), nn.Linear(4, 5), p
        self.register_buffer("mean", torch.randn(3, 1, 1))

    def forward(self, x):
        x = self.stem(x - self.mean)
        for block in self.blocks:
            x = block(x)
        x = F.dropout(x.mean((2, 3)), self.p, self.training)
        return Outputs(self.head(x), self.aux(x)) if self.training else self.head(x)


def varied(model):
    """In float64, with no statistic or gain left at its neutral value."""
    with torch.no_grad():
        for x in model.double().state_dict().values():
            if x.is_floating_point():
                x.add_(torch.rand_like(x) / 4)
    return model


def image(*shape, device=None):
    return torch.randn(shape or (2, 3, 10, 10), dtype=torch.float64, device=device)


def assert_reproduces(model, real, x):
    """The real outputs plus exactly 0i."""
    expected, actual = real(x.clone()), model(pairnn.from_real(x))
    expected = pairnn.from_real(expected) if expected.is_floating_point() else expected
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-12)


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
    assert not any(isinstance(m, (nn.Conv2d, nn.Linear, nn.BatchNorm2d)) for m in model.modules())


def test_functional_dropout_follows_the_mode_and_drops_whole_values():
    model = complexify(Apply(lambda m, x: F.dropout(x, 0.5, m.training)), image(), readout=None)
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
    with pytest.raises(TypeError, match="the conversion saw"):
        model.blocks[0](model.stem(z), True)
    with pytest.raises(ValueError, match="from_real"):
        model(torch.randn(2, 3, 8, 8))
    with pytest.raises(TypeError, match="from_complex"):
        model(pairnn.to_complex(z))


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
            nn.BatchNorm2d(4, affine=False, track_running_stats=False),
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


def test_every_layer_rule_is_tested():
    assert set(_RULES) <= {type(m) for layer, _ in LAYERS for m in layer.modules()}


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
    real = Apply(eval(f"lambda m, x: {expression}"))
    model = complexify(real, image(2, 4, 6, 2).abs(), readout=None)
    assert_reproduces(model, real, 2 * image(2, 4, 6, 2))
    assert torch.equal(
        *(m(torch.ones(2, 4, 6, 2, 2)) for m in (model, pickle.loads(pickle.dumps(model))))
    )


def test_no_rule_is_keyed_by_a_function_of_another_signature():
    assert not {torch.dropout, torch.embedding, torch.layer_norm, "where"} & set(FUNCTION_RULES)


def test_in_place_changes_reach_later_uses():
    def forward(m, x):
        y = m.fc(x)
        other_name = y
        y += 1
        return m.relu(y) + other_name

    real = varied(Apply(forward, fc=nn.Linear(3, 3), relu=nn.ReLU(inplace=True)))
    assert_reproduces(complexify(real, image(4, 3), readout=None), real, 9 * image(4, 3))


def test_structured_arguments_flags_and_several_inputs():
    class Inner(nn.Module):
        def forward(self, parts, bias=None, *, double=False):
            total = sum(parts.values()) if bias is None else parts["a"] + bias
            return total * 2 if double else total

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.table = Inner(), nn.Embedding(5, 3)

        def forward(self, x, tokens):
            parts = {"a": x, "b": self.table(tokens)}
            return OrderedDict(one=self.inner(parts), two=[self.inner(parts, x, double=True)])

    real, x, tokens = Outer(), torch.randn(2, 3), torch.tensor([1, 4])
    output = complexify(real, (x, tokens))(pairnn.from_real(x), tokens)
    assert type(output) is OrderedDict
    torch.testing.assert_close(output, real(x, tokens))


def test_a_subclass_gets_its_own_forward_not_its_parents_rule():
    class Doubled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    real = varied(nn.Sequential(Doubled(3, 2, 3)))
    assert_reproduces(complexify(real, image(), readout=None), real, image())


def test_one_error_lists_every_problem_and_its_place():
    branching = Apply(
        lambda m, x: m.inner(x) if x.sum() > 0 else x, inner=Apply(lambda m, x: x.erf())
    )
    real = nn.Sequential(
        OrderedDict(
            first=Apply(lambda m, x: torch.sort(x)[0].floor().abs()),
            second=branching,
            third=nn.Softshrink(),
            fourth=Apply(lambda m, x: torch.div(x, 2, rounding_mode="floor")),
            fifth=Apply(lambda m, x: x.ceil() if m.training else x),
        )
    )
    with pytest.raises(ConversionError) as caught:
        complexify(real, torch.randn(4, 3))
    for problem in (
        "first (Apply): no rule for sort (test_convert.py:",
        "first (Apply): no rule for floor",
        "second (Apply): cannot be traced",
        "second.inner (Apply): no rule for erf",
        "third (Softshrink): no rule for this layer",
        "rounding_mode",
        "fifth (Apply): no rule for ceil",
    ):
        assert problem in str(caught.value)


def hooked(register):
    layer = nn.Linear(3, 3)
    getattr(layer, register)(lambda *args: None)
    return layer


def counts_calls(m, x):
    m.calls += 1
    return x * m.calls


def changes_a_view(m, x):
    x[:, :1].relu_()
    return x


def without_gradient(m, x):
    with torch.no_grad():
        return x * 2


def tied_to_a_norm():
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    model[1].weight = model[0].bias
    return model


@pytest.mark.parametrize(
    ("real", "cause"),
    [
        (hooked("register_forward_hook"), "has hooks"),
        (hooked("register_forward_pre_hook"), "has hooks"),
        (hooked("register_full_backward_hook"), "has hooks"),
        (hooked("register_full_backward_pre_hook"), "has hooks"),
        (nn.utils.spectral_norm(nn.Linear(3, 3)), "has hooks"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), "is parametrized"),
        (type("Mine", (nn.BatchNorm1d,), {"__module__": __name__})(3), "cannot be traced"),
        (nn.GRU(3, 3), "no rule for this layer"),
        (nn.MaxPool1d(2, return_indices=True), "return_indices"),
        (nn.LazyLinear(3), "lazy"),
        (nn.Linear(3, 3, dtype=torch.complex64), "from_native"),
        (nn.Linear(4, 3), "fails on the example"),
        (tied_to_a_norm(), "tied to 0.0.bias"),
        (Apply(counts_calls, calls=0), "assigns to self.calls"),
        (Apply(changes_a_view), "through another name"),
        (Apply(without_gradient), "turns gradients off"),
        (
            Apply(lambda m, x: x * m.w.add_(1), w=nn.Parameter(torch.ones(3))),
            "changes w .* in place",
        ),
        (Apply(lambda m, x: x + torch.randn(3) if m.training else x), "random numbers"),
        (Apply(lambda m, x: x if random.random() < 2 else -x), "random numbers"),
        (Apply(lambda m, x: x * m.part.training, part=nn.Identity()), "`training` of a submodule"),
        (Apply(lambda m, x: x if type(x) is torch.Tensor else -x), "differs"),
        (
            Apply(
                lambda m, x: -x if m.training and type(x) is torch.Tensor else x * (1 + m.training)
            ),
            "in training mode",
        ),
        (Apply(lambda m, x: x * torch.nan), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_trace_would_get_wrong_is_refused(real, cause):
    with pytest.raises(ConversionError, match=cause):
        complexify(nn.Sequential(real), torch.rand(4, 3))


def test_users_extend_the_table():
    real = varied(
        nn.Sequential(nn.Linear(3, 3), nn.Softshrink(), Apply(lambda m, x: torch.erf(x).sinh()))
    )
    rules = {
        nn.Softshrink: lambda layer: pnn.Split(nn.Softshrink(layer.lambd)),
        torch.erf: lambda z: pnn.functional.split(z, torch.erf),
        "sinh": pairnn.sinh,
    }
    assert_reproduces(complexify(real, image(4, 3), readout=None, rules=rules), real, image(4, 3))
    with pytest.raises(ConversionError, match="no rule"):  # for that call only
        complexify(real, image(4, 3))


@pytest.mark.parametrize("example", [torch.randn(4, 3), torch.zeros(4, 3)], ids=["noise", "zeros"])
def test_a_wrong_rule_is_caught_behind_a_head_of_zeros(example):
    real = nn.Sequential(nn.Linear(3, 3, bias=False), nn.ReLU(), nn.Linear(3, 2))
    nn.init.zeros_(real[2].weight)
    with pytest.raises(ConversionError, match="the output of 1 differs"):
        complexify(real, example, rules={nn.ReLU: lambda _: pnn.ModReLU()})


def test_a_leak_into_the_imaginary_part_is_caught():
    with pytest.raises(ConversionError, match="differs"):
        complexify(nn.Sigmoid(), torch.randn(3), rules={nn.Sigmoid: pnn.Split})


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


def test_a_test_for_a_tensor_keeps_its_branch_or_is_refused():
    class Masked(nn.Module):
        def forward(self, x, mask):
            return x.masked_fill(mask, 0) if isinstance(mask, torch.Tensor) else x

    class Computed(nn.Module):
        def forward(self, x):
            return x.relu() if torch.is_tensor(x + x) else x

    x, mask = torch.rand(2, 4), torch.zeros(2, 4, dtype=torch.bool)
    assert not complexify(Masked(), (x, mask))(pairnn.from_real(x), ~mask).any()
    with pytest.raises(ConversionError, match="whether a computed value is a tensor"):
        complexify(Computed(), x)


def test_an_attribute_that_was_traced_cannot_be_set():
    class Tempered(nn.Module):
        def __init__(self):
            super().__init__()
            self.temperature = 2.0

        def forward(self, x):
            return x / self.temperature

    with pytest.raises(AttributeError, match="temperature was fixed"):
        complexify(Tempered(), torch.randn(3)).temperature = 5.0
