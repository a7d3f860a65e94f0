"""`from_native`: models written for complex dtypes, run on pairs."""

import copy
import dataclasses
import pickle
import threading
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pairnn
from pairnn import nn as pnn
from pairnn.convert import ConversionError, from_native, to_native

C = torch.complex64


def floats(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3, 4, dtype=C) / 3)
        self.register_buffer("mean", torch.zeros(3, 1, dtype=C))
        self.ramp = torch.exp(1j * torch.arange(4.0))  # a plain attribute
        self.taps = [torch.tensor(1 - 0.5j)]

    def forward(self, x):
        spectrum = torch.fft.rfft(x)
        kept = torch.zeros(*spectrum.shape, dtype=torch.cfloat, device=x.device)
        kept[..., :4] = torch.einsum("bik,iok->bok", spectrum[..., :4] * self.ramp, self.weight)
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * kept.detach().mean((0, 2))[:, None]
        return (kept - self.mean) * self.taps[0]


class Net(nn.Module):
    """Real input that turns complex, a complex one, and real and complex results."""

    def __init__(self):
        super().__init__()
        self.first, self.spectral = nn.Conv1d(2, 3, 1), Spectral()
        self.conv, self.norm = nn.Conv1d(3, 3, 3, padding=1, dtype=C), pnn.BatchNorm1d(3)
        self.gains = nn.ParameterList([torch.randn(3, 1, dtype=C) for _ in range(2)])

    def forward(self, x, z):
        y = self.norm(self.conv(self.spectral(self.first(x))))
        for gain in self.gains:
            y += gain * z * self.conv.weight[0, 0, 0]
        return y, y.abs().view(y.shape[0], -1).mean(1)

    def power(self):
        return sum(p.abs().square().sum() for p in self.parameters())


def inputs(batch=4, length=16):
    return torch.randn(batch, 2, length), torch.randn(batch, 1, length // 2 + 1, dtype=C)


def step(model, *given):
    """The outputs, gradients and buffers of one pass, as real tensors."""
    outputs = [floats(y) for y in model(*given)]
    model.zero_grad()
    sum(y.sin().sum() for y in outputs).backward()
    grads = [floats(p.grad) for p in model.parameters()]
    return outputs, grads, [floats(x).clone() for x in model.buffers()]


def agree(native, model, *size):
    x, z = inputs(*size)
    assert_close(step(model, x, floats(z)), step(native, x, z), rtol=1e-3, atol=1e-3)


@pytest.fixture
def pair():
    native = Net()
    return native, from_native(native, inputs())


def test_it_trains_as_the_original_does_at_any_size(pair):
    native, model = pair
    assert isinstance(model, Net)
    assert not any(x.is_complex() for x in model.state_dict().values())
    assert list(model.state_dict()) == list(native.state_dict())
    for training in (True, True, False):
        agree(native.train(training), model.train(training), 3, 20)
    with pairnn.real_only():
        actual = step(model, *map(floats, given := inputs()))
    assert_close(actual, step(native, *given), rtol=1e-3, atol=1e-3)


def test_the_original_the_example_and_the_seed_are_untouched():
    native, example = nn.Sequential(Spectral()), torch.randn(2, 3, 8)
    native.register_forward_pre_hook(lambda _, args: args[0].add_(torch.randn(())))
    before = copy.deepcopy((native.state_dict(), example, torch.get_rng_state()))
    model = from_native(native, example)
    assert_close((native.state_dict(), example, torch.get_rng_state()), before, rtol=0, atol=0)
    assert (type(native[0]), type(native[0]._parameters)) == (Spectral, dict)
    assert not model[0].mean.any()


def test_it_loads_the_originals_checkpoints_and_its_own(pair):
    _, model = pair
    other = Net()
    other(*inputs())
    model.load_state_dict(state := other.state_dict())
    assert state["spectral.weight"].is_complex()
    agree(other, model)
    model.load_state_dict(model.state_dict())
    assert_close(to_native(model).state_dict(), other.state_dict())
    assert type(to_native(model).spectral) is Spectral


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_it_copies_and_pickles(pair, clone):
    native, model = pair
    twin = clone(model)
    twin.load_state_dict(native.state_dict())
    model.spectral.weight.data.zero_()
    agree(native, twin)


def test_its_parts_and_methods_run_on_pairs(pair):
    native, model = pair
    x = torch.randn(2, 3, 8)
    assert_close(model.spectral(x), floats(native.spectral(x)))
    assert_close(model.power(), native.power())
    assert isinstance(model.conv, nn.Conv1d)


def test_it_returns_the_kind_that_it_is_given(pair):
    native, model = pair
    x, z = inputs()
    assert_close(model(x, z), native(x, z), rtol=1e-4, atol=1e-4)
    assert isinstance(model(z=pairnn.as_complex(floats(z)), x=x)[0], pairnn.Complex)


def test_real_or_pair_is_never_guessed():
    model = from_native(
        lambda z, r, state=0: z * r + state, (torch.ones(2, dtype=C), torch.ones(2))
    )
    z, r = torch.tensor([[0.0, 1.0], [1.0, 0.0]]), torch.tensor([2.0, 3.0])
    assert model(z, r).tolist() == [[0, 2], [3, 0]]
    assert model(z, r, pairnn.as_complex(z)).tolist() == [3j, 4]
    with pytest.raises(ValueError, match="real or a pair"):
        model(z, r, z)
    with pytest.raises(ValueError, match="must be a pair"):
        model(torch.ones(3), r)


@dataclasses.dataclass(frozen=True)
class Field:
    values: torch.Tensor
    spacing: float


class Slotted:
    __slots__ = ("fields",)

    def __init__(self, fields):
        self.fields = fields


def test_containers_keep_their_types():
    def function(field, *, gain):
        return OrderedDict(a=Slotted([Field(field.values * gain, field.spacing)]), b=None)

    z = torch.tensor([1j])
    model = from_native(function, Field(z, 0.5), example_kwargs={"gain": z})
    result = model(Field(floats(z), 2.0), gain=floats(z))
    (field,) = result["a"].fields
    assert (type(result), field.values.tolist(), field.spacing) == (OrderedDict, [[-1, 0]], 2.0)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.polar(x.abs(), x),
        lambda x: 1j * x,
        lambda x: x.cfloat(),
        lambda x: x + torch.tensor([1j, 2, 3, 4]),
        lambda x: x + torch.as_tensor(np.arange(4, dtype=np.complex64) * 1j),
        lambda x: x + torch.from_numpy(np.arange(4, dtype=np.complex64) * 1j),
        lambda x: x + torch.eye(4, dtype=C) + torch.linspace(0, 1j, 4) + x.new_ones(4, dtype=C),
        lambda x: x + torch.randn(4, dtype=C) + torch.rand_like(x, dtype=C),
        lambda x: torch.stft(x, 2, 1, window=torch.ones(2), return_complex=True),
        lambda x: torch.fft.ihfft(x),
    ],
)
def test_whatever_makes_a_complex_tensor_makes_a_view(make):
    x, seen = torch.randn(4), []
    model = from_native(lambda x: seen.append(make(x)) or seen[-1], x)
    with pairnn.real_only():
        shape = model(x).shape
    assert shape == (*make(x).shape, 2)
    assert isinstance(seen[-1], pairnn.Complex)


def test_branches_on_values():
    def shrink(z):
        while z.abs().max() > 1:
            z = z / 2
        return z if z.real.sum() > 0 else z.conj()

    model = from_native(shrink, torch.ones(1, dtype=C))
    assert model(torch.tensor([[-3.0, 4.0]])).tolist() == [[-0.375, -0.5]]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_code_sees_complex_parameters_again(reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(2, dtype=C))

        def forward(self, z):
            step = lambda z: (z * self.weight * (1j * z.real).exp()).sin()  # noqa: E731
            return [checkpoint(step, z, use_reentrant=reentrant)]

    native, z = Checkpointed(), torch.randn(2, 2, dtype=C, requires_grad=True)
    assert_close(step(from_native(native, z), floats(z)), step(native, z))


def test_ties_and_a_class_registry_survive():
    class Registered(nn.Module):
        kinds = {}  # noqa: RUF012

        def __init_subclass__(cls, name):
            cls.kinds[name] = cls

    class Tied(Registered, name="tied"):
        def __init__(self):
            super().__init__()
            self.a, self.b = (nn.Linear(2, 2, dtype=C) for _ in range(2))
            self.b.weight = self.weight = self.a.weight

        def forward(self, z):
            return self.b(self.a(z)) @ self.weight

    model = from_native(Tied(), torch.randn(2, dtype=C))
    assert model.a.weight is model.b.weight is model.weight
    assert Registered.kinds == {"tied": Tied}


class Operator(nn.Module):
    """The other ways in which Python code reaches a parameter."""

    def __init__(self, dtype=C):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 2, dtype=dtype))
        self.layer = nn.Linear(2, 2, dtype=dtype)
        self.measure, self.listed = lambda z: z @ self.weight, [self.weight]
        self.unused = nn.Tanh()
        self.weight.register_hook(torch.triu)

    def forward(self, z):
        linear = [m for m in self.children() if isinstance(m, nn.Linear)]
        return [self._adjoint(self.measure(linear[0](z))) * self.listed[0].abs().sum()]

    def _adjoint(self, z):
        return z @ self.weight.mH

    @staticmethod
    def square(z):
        return z * z

    @property
    def phase(self):
        return self.weight.angle()

    def powers(self, z):
        yield from (z * self.weight, z * self.weight**2)

    def operator(self):
        return lambda z: z @ self.weight


@pytest.mark.parametrize("with_example", [True, False])
def test_closures_lists_hooks_and_type_tests_follow_the_copy(with_example):
    # Outputs reach 20, and the loss is their sine: in float32, rounding moves its gradient by 5e-5.
    native, z = Operator(torch.complex128), torch.randn(2, 2, dtype=torch.complex128)
    native.register_forward_hook(lambda module, args, output: [output[0] * args[0]])
    native.layer.register_full_backward_hook(lambda module, into, out: None)
    model = from_native(native, z if with_example else None)
    actual = step(model, floats(z).requires_grad_())
    assert native.weight.grad is None
    assert_close(actual, step(native, z.requires_grad_()))


def test_no_way_in_computes_on_bare_pairs():
    native, z = Operator(), torch.randn(2, 2, dtype=C)
    model, view = from_native(native, z), pairnn.as_complex(floats(z))
    assert_close(model.phase, native.phase)
    assert_close([*map(pairnn.to_complex, model.powers(view))], [*native.powers(z)])
    for way in (
        lambda m: m._adjoint,
        lambda m: m.square,
        lambda m: m.unused,
        lambda m: m.operator(),
    ):
        assert_close(pairnn.to_complex(way(model)(view)), way(native)(z))
        with pytest.raises(ValueError, match="real or a pair"):
            way(model)(floats(z))
    with pytest.raises(TypeError, match="Parametrize or prune the original"):
        nn.utils.parametrize.register_parametrization(model, "weight", nn.Tanh())
    with pytest.raises(TypeError, match="double"):
        model.to(torch.complex128)


@pytest.mark.parametrize("make", [dict, SimpleNamespace])
def test_the_model_may_keep_state_in_an_argument(make):
    def accumulate(z, state):
        items = state if isinstance(state, dict) else vars(state)
        items["total"] = items.get("total", 1j) * z
        return items["total"].imag

    z, example, state = torch.tensor([1j]), make(), make()
    model = from_native(accumulate, (z, example))
    assert [model(floats(z), state).item() for _ in range(2)] == [0, -1]
    assert (state if make is dict else vars(state))["total"].tolist() == [[0, -1]]
    assert example == make()


def test_a_file_may_be_loaded_while_it_runs(tmp_path):
    torch.save(torch.tensor([1j, 2]), tmp_path / "maps.pt")
    model = from_native(lambda z: z * torch.load(tmp_path / "maps.pt"))
    assert model(torch.tensor([0.0, 1.0])).tolist() == [[-1, 0], [0, 2]]


def test_other_threads_are_not_intercepted():
    seen = []

    def function(z):
        thread = threading.Thread(target=lambda: seen.append(type(torch.ones(1) * 1j)))
        thread.start()
        thread.join()
        return z

    from_native(function)(torch.ones(2))
    assert seen == [torch.Tensor]


def test_a_model_that_would_differ_is_refused():
    class Smuggled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn((), dtype=C))

        def forward(self, z):
            return z * dict.__getitem__(self._parameters, "weight")

    class WrongGradient(nn.Module):
        def forward(self, z):
            return z.detach() + (z - z.detach()) * (2 if isinstance(z, pairnn.Complex) else 1)

    z = torch.randn(2, dtype=C)
    with pytest.raises(ConversionError, match="output 0 differs"):
        from_native(Smuggled(), z)
    with pytest.raises(ConversionError, match="gradient of input 0 differs"):
        from_native(WrongGradient(), z)
    with pytest.raises(ConversionError, match=r"original fails.*neither pairs nor NumPy"):
        from_native(nn.Linear(2, 2, dtype=C), floats(z))
    with pytest.raises(ConversionError, match="no complex tensor appears"):
        from_native(lambda z: z * z, floats(z))
    with pytest.raises(ConversionError, match="lazy"):
        from_native(nn.LazyLinear(2, dtype=C), z)
    with pytest.raises(TypeError, match=r"instance of torch.nn.Module"):
        from_native(nn.Tanh)


def test_rounding_is_not_taken_for_a_difference():
    def ill_conditioned(a, b):
        return torch.linalg.solve(a.outer(a.conj()) + 1e-4 * torch.eye(4), b).sin()

    a, b = torch.randn(2, 4, dtype=C)
    with pairnn.real_only():  # so that the two solvers round differently
        assert (
            from_native(ill_conditioned, (a, a + 1e-4 * b))(floats(a), floats(a)).isfinite().all()
        )


def test_fused_optimizers_scaler_and_autocast(pair):
    native, model = pair
    given = inputs()
    for net, fused in ((native, False), (model, True)):
        step(net, *(map(floats, given) if fused else given))
        torch.optim.SGD(net.parameters(), 1e-3, fused=fused).step()
    agree(native, model)
    optimizer, scaler = (
        torch.optim.AdamW(model.parameters(), fused=True),
        torch.amp.GradScaler("cpu"),
    )
    before, expected = model.spectral.weight.clone(), copy.deepcopy(model)(*map(floats, given))[0]
    with torch.autocast("cpu", torch.bfloat16):
        y, loss = model(*map(floats, given))
    assert 1e-4 < (y - expected).norm() / expected.norm() < 0.05
    scaler.scale(loss.sum()).backward()
    scaler.step(optimizer)
    assert not torch.equal(model.spectral.weight, before)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_it_compiles_whole_and_follows_modes_and_sizes(pair, backend):
    native, model = pair
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for training, size in ((True, (4, 16)), (True, (4, 16)), (False, (4, 16)), (False, (3, 16))):
        agree(native.train(training), compiled.train(training), *size)


@pytest.mark.slow
def test_compiled_code_keeps_python_state_and_result_types():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.calls, self.gain = torch.zeros(2, dtype=C), 0, 1.0

        def forward(self, z):
            self.total, self.calls = self.total + z * self.gain, self.calls + 1
            return Field(self.total * self.calls, 0.5)

    native, z = Counting(), torch.randn(2, dtype=C)
    model = from_native(native, z)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for run in (compiled, compiled, model, compiled):
        assert_close(run(floats(z)).values, floats(native(z).values))
        native.gain = model.gain = 2.0


@pytest.mark.slow
def test_compiled_code_follows_settings_and_tells_models_apart():
    class Tuned(nn.Module):
        def __init__(self, act):
            super().__init__()
            self.weight, self.act = nn.Parameter(torch.tensor(3 + 4j)), act
            self.gains, self.settings = [1j], SimpleNamespace(distance=1.0)

        def forward(self, z):
            self.weight.data = self.weight.data / self.weight.data.abs()
            return self.act(z * self.weight) * self.gains[0] * self.settings.distance

    z = torch.randn(2, dtype=C)
    for act in (torch.sin, torch.cos):
        native = Tuned(act)
        model = from_native(native, z)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        for change in ("pass", "m.gains[0] = 2j", "m.settings.distance = 3.0", "m.act = torch.exp"):
            for m in (native, model):
                exec(change, {"m": m, "torch": torch})
            assert_close(compiled(floats(z)), floats(native(z)))


@pytest.mark.slow
def test_the_view_leaves_nothing_in_a_compiled_graph():
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    values = []

    def record(graph, _):
        values.extend(node.meta.get("val") for node in graph.graph.nodes)
        return make_boxed_func(graph)

    model = from_native(nn.Sequential(nn.Linear(4, 4, dtype=C), nn.Tanh()), torch.ones(4, dtype=C))
    compiled = torch.compile(model, fullgraph=True, backend=aot_autograd(fw_compiler=record))
    compiled(pairnn.randn(3, 4)).sum().backward()
    assert {x.dtype for x in values if isinstance(x, torch.Tensor)} <= {torch.float32, torch.bool}
    assert values


@pytest.mark.slow
def test_compiling_refuses_weights_that_the_model_does_not_own():
    layer, z = nn.Linear(2, 2, dtype=C), torch.ones(2, dtype=C)
    closure, method = (from_native(f, z) for f in (lambda z: layer(z), layer.forward))
    with pytest.raises(Exception, match="is not one of its parameters"):
        torch.compile(closure, fullgraph=True, backend="aot_eager")(floats(z))
    assert [p.shape for p in method.parameters()] == [(2, 2, 2), (2, 2)]
    assert_close(method(floats(z)), floats(layer(z)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:# The axis name")
def test_it_exports_with_a_free_batch(pair):
    native, model = (net.eval() for net in pair)
    batch, example = torch.export.Dim("batch"), tuple(map(floats, inputs()))
    shapes, (x, z) = {"x": {0: batch}, "z": {0: batch}}, inputs(7)
    expected = [floats(y).detach() for y in native(x, z)]
    exported = torch.export.export(model, example, dynamic_shapes=shapes).module()
    assert_close(list(exported(x, floats(z))), expected, rtol=1e-3, atol=1e-3)
    graph = torch.onnx.export(model, example, dynamic_shapes=shapes, dynamo=True).model_proto
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    actual = session.run(None, {"x": x.numpy(), "z": floats(z).numpy()})
    assert_close(list(map(torch.from_numpy, actual)), expected, rtol=1e-3, atol=1e-3)
    agree(native, model)  # and tracing has left nothing behind
