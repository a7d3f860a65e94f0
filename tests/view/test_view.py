"""`as_complex`: ordinary complex code on a view gives what it gives on a native tensor."""

import contextlib
import copy
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from einops import rearrange
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pairnn
import pairnn.nn as pnn
from pairnn._view.kinds import UNKNOWN
from pairnn.convert import from_native
from pairnn.testing import applicable_checks, table
from pairnn.testing._case import Case

C = torch.complex128
NAMES = {"torch": torch, "F": F, "np": np, "rearrange": rearrange, "C": C}

# z and w are complex (3, 4), and r is real (3, 4). A line of statements gives y.
EXPRESSIONS = """
    z * w + z / r - 1j * z + 2 - r / z
    (1 - z) ** 2 + 2 ** z + z ** w + z ** r + abs(z) * -w
    z @ w.mH + r.to(C) @ w.T
    z * r[0, 0] + z[0, 0] * r.float() + np.float64(2) * z + z * np.complex128(1j)
    z * (r > 0) + z * torch.arange(4)
    z[..., 1] + z[-1, None, :3] + z[[2, 0, 1], [0, 1, 3]] + z[:, -2]
    z[r > 0]
    z.T.reshape(2, -1).t().contiguous().view(3, 2, 2).permute(-1, 0, 1).flip(-1)
    torch.cat([z, r, w.conj()], axis=-1).sum(axis=-1, keepdims=True)
    torch.stack([z.real, w.imag], -1).sum(-1) + z.conj().imag + z.angle()
    torch.hstack([z, torch.ones(3, 1, dtype=torch.int64)]).tril().cumsum(-1)
    torch.where(r > 0, z, 0) + z.masked_fill(r < 0, 2j) + z.where(r > 1, w)
    torch.fft.irfft2(torch.fft.fftshift(torch.fft.fft2(z), -1) * w)
    F.pad(z, (1, 2)) + z.new_zeros(3, 7) + z.new_full((7,), 1j) + torch.ones_like(z)[:, :1]
    torch.einsum("ij,kj->ik", z, w.conj()) + torch.linalg.solve(z @ z.mH, w[:, :3])
    rearrange(z, "a (b c) -> c (a b)", b=2)
    torch.stack(list(z)) * len(z) * z.numel() * z.size(-1) * z.ndim
    z.to(torch.complex64).type(C) + r.type_as(z) + r.view_as(z) + z.new_tensor([1j])
    torch.view_as_real(z * w).pow(2).sum() + z.norm() + z.var(-1).sum()
    y = z.clone(); y[r > 0] = 0; y[0] = w[1]; y[:, 1] = r[:, 0]; y[1, 2] = 1j
    y = z.clone(); y *= w; y += 1j; y /= r; y -= z; y.mul_(w).conj_physical_(); y **= 2
    y = z.clone(); y[1:].T.unsqueeze(0).mul_(2j); y.real.add_(1); y.imag = r
    y = z.clone(); y.conj()[0] = 1j; y.mH[:, 1] *= w[0]
    (-(r**2 + z.new_zeros(8, 3, 4))).sqrt() + (-1 * (r**2 + z.new_zeros(8, 3, 4))).log()
    y = z.clone(); y.conj().real.mul_(2); y.fill_diagonal_(1j); y = reversed(y)
    y = z.clone(); v = y.conj(); y += 1j; y = v + 0
    y = z.clone(); y.index_add_(1, torch.tensor([0, 0, 2, 1]), w); y.diagonal().fill_(3j)
    y = z.clone(); y.unsqueeze_(-1).transpose_(0, 1); y.copy_(w.T[..., None])
    y = torch.empty_like(z); torch.mul(z.detach(), w.detach(), out=y); y = y * z
"""


def evaluate(text, **values):
    if not text.startswith("y = "):
        return eval(text, NAMES | values)
    exec(text, scope := NAMES | values)
    return scope["y"]


def floats(x):
    return pairnn.from_complex(x) if x.is_complex() else x


@pytest.mark.parametrize("block", [contextlib.nullcontext, pairnn.real_only])
@pytest.mark.parametrize("text", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_values_and_gradients_are_native_ones(text, block):
    leaves = [torch.randn(3, 4, *tail).double().requires_grad_() for tail in ((2,), (2,), ())]
    x, y, r = leaves
    expected = evaluate(text, z=torch.view_as_complex(x), w=torch.view_as_complex(y), r=r)
    with block():
        actual = evaluate(text, z=pairnn.as_complex(x), w=pairnn.as_complex(y), r=r)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert isinstance(actual, pairnn.Complex) == expected.is_complex()
        actual = floats(actual)
    weights = torch.randn_like(actual)
    assert_close(actual, floats(expected))
    assert_close(
        *[
            torch.autograd.grad(result, leaves, weights, materialize_grads=True)
            for result in (actual, floats(expected))
        ],
        atol=1e-5,
        rtol=1e-5,
    )


def test_every_rule_names_something_that_torch_has():
    assert UNKNOWN == []


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_it_is_a_view(dtype, offset, device):
    x = torch.zeros(offset + 12, dtype=dtype, device=device)[offset:].view(2, 3, 2)
    z = pairnn.as_complex(x)
    assert isinstance(z, torch.Tensor)
    assert (z.shape, z.is_complex(), z.is_floating_point()) == ((2, 3), True, False)
    assert (z.dtype.is_complex, z.device, z.stride()) == (True, x.device, (3, 1))
    assert pairnn.from_complex(z) is x
    z[1].view(3, 1)[1:] += 2j
    z.T[0, 0] = 1
    z.fill_diagonal_(wrap=True, fill_value=0.5 + z[0, 0].item())  # which has no rule of ours
    assert x.tolist() == [[[1.5, 0], [0, 0], [0, 0]], [[0, 0], [1.5, 0], [0, 2]]]
    assert pairnn.from_complex(z * z).dtype == dtype


def test_python_sees_complex_numbers():
    z = pairnn.as_complex(torch.tensor([[1.0, 2.0], [0.0, 0.0]]))
    assert (z.tolist(), complex(z[0]), bool(z[1]), f"{z[0]:.1f}") == (
        [1 + 2j, 0],
        1 + 2j,
        False,
        "1.0+2.0j",
    )
    assert repr(z) == "Complex([1.+2.j, 0.+0.j])"
    assert np.asarray(z).tolist() == copy.deepcopy(z).tolist() == [1 + 2j, 0]
    torch.save(z, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), torch.tensor([1 + 2j, 0]))


def test_calls_that_replace_a_tensors_memory():
    x = torch.ones(2, 3, 2)
    z = pairnn.as_complex(x)
    z.conj().imag.mul_(2)
    out = torch.mul(z, 1j, out=pairnn.as_complex(torch.empty(0, 2)))
    assert out.tolist() == [[-2 + 1j] * 3] * 2
    nn.init.kaiming_uniform_(pairnn.as_complex(x.requires_grad_()))
    assert 0 < x.abs().max() <= 2**0.5


WRITES = """
    z.conj().imag.mul_(2)
    z.mH.imag[1:] = 5
    v = z.conj().imag; z += 1j; z.real = v.clone()
    torch.add(z.real, 1, out=z.conj().imag)
    z.conj().resolve_neg().add_(1j)
    z.conj().uniform_(2, 2)
    y = z.conj()[[1, 0]]; torch.view_as_real(y).add_(1); z.copy_(y)
    y = z.mH.contiguous(); torch.view_as_real(y).add_(1); z.copy_(y.T)
    y = z.conj().to(C); torch.view_as_real(y).add_(1); z.copy_(y)
    of.imag(z.conj()).add_(1); of.real(z.conj()).mul_(2)
    of.transpose(z.conj(), 0, 1)[0].add_(1j); of.chunk(z.conj(), 2)[1].mul_(1j)
    init.constant_(z.conj(), 1j)
    relu(z.conj())
"""


def relu_(z):
    z.copy_(torch.complex(z.real.relu(), z.imag.relu()))


@pytest.mark.parametrize("kind", ["view", "real_only", "bfloat16", "native", "inference"])
def test_writes_through_a_conjugate_arrive_as_in_torch(kind):
    block = {"real_only": pairnn.real_only, "inference": torch.inference_mode}.get(kind)
    for code in map(str.strip, WRITES.strip().splitlines()):
        x = torch.arange(12.0).view(2, 3, 2).to(torch.bfloat16 if kind == "bfloat16" else None)
        expected = torch.view_as_complex(x.float().clone())
        exec(code, NAMES | {"z": expected, "of": torch, "init": nn.init, "relu": relu_})
        with (block or contextlib.nullcontext)():
            z = torch.view_as_complex(x) if kind == "native" else pairnn.as_complex(x)
            exec(code, NAMES | {"z": z, "of": pairnn, "init": pnn.init, "relu": pnn.CReLU(True)})
        assert torch.equal(x.float(), torch.view_as_real(expected)), code


def test_a_lazy_conjugate_has_no_real_view():
    with pytest.raises(RuntimeError, match="resolve_conj"):
        torch.view_as_real(pairnn.as_complex(pairnn.randn(3)).conj())


class ThroughConjugate(nn.Module):
    def forward(self, x):
        x = x.clone()
        part = pairnn.as_complex(x).conj().imag
        x.mul_(2)
        read = 3 * part
        part[1:].add_(1)
        return x + read[..., None]


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: torch.vmap(m)(x[None])[0],
        lambda m, x: torch.func.vjp(m, x)[0],
        lambda m, x: torch.export.export(m, (x,), strict=False).module()(x),
        pytest.param(lambda m, x: torch.compile(m)(x), marks=pytest.mark.slow),
    ],
    ids=["vmap", "vjp", "export", "inductor"],
)
def test_the_imaginary_part_of_a_conjugate_is_a_view_in_a_trace(run):
    x = pairnn.randn(3)
    expected = 2 * x - 6 * x[:, 1:]
    expected[1:, 1] -= 1
    assert_close(run(ThroughConjugate(), x), expected)


def test_purely_imaginary_values_are_values():
    pauli_y, t = torch.tensor([[0, -1j], [1j, 0]]), torch.rand(3, 2)
    assert_close(pairnn.matmul(pauli_y, pauli_y), torch.eye(2) + 0j)
    assert_close(pairnn.exp(1j * t), torch.complex(t.cos(), t.sin()))
    assert_close(pairnn.fft.fft(1j * t), torch.fft.fft(1j * t))


def test_mistakes_get_torchs_errors_and_change_nothing():
    x = torch.ones(3, 2)
    z = pairnn.as_complex(x)
    with pytest.raises(IndexError, match="too many indices"):
        z[0, 1]
    with pytest.raises(IndexError, match="out of range"):
        z.sum(1)
    with pytest.raises(RuntimeError, match=r"relu|clamp"):
        z.relu()
    with pytest.raises(RuntimeError, match="complex result"):
        x[:, 0].mul_(z)
    with pytest.raises(RuntimeError):
        z.add_(torch.ones(2, 3))
    with pytest.raises(TypeError, match="as_complex"):
        pairnn.Complex(x)
    with pytest.raises(ValueError, match=r"as_complex.*last axis"):
        pairnn.as_complex(torch.ones(3))
    assert torch.equal(x, torch.ones(3, 2))


def test_an_operation_with_no_rule_takes_torchs_kernel_or_is_named():
    x = torch.randn(3, 3, 2)
    expected = torch.linalg.lu(torch.view_as_complex(x))
    assert_close(pairnn.to_complex(torch.linalg.lu(pairnn.as_complex(x)).U), expected.U)
    with pairnn.real_only(), pytest.raises(RuntimeError, match=r"linalg_lu.*real_only"):
        torch.linalg.lu(pairnn.as_complex(x))


def test_autograd_speaks_of_complex_tensors():
    x = torch.tensor([[1.0, 2.0]])
    z, seen = pairnn.as_complex(x).requires_grad_(), []
    y = z * 3j
    y.register_hook(lambda grad: seen.append(grad.tolist()) or 2 * grad)
    assert torch.autograd.grad(y, z, torch.tensor([1 + 0j]), retain_graph=True)[0].tolist() == [-6j]
    y.imag.sum().backward()
    assert (seen, z.grad.tolist(), x.grad.tolist()) == ([[1], [1j]], [6], [[6, 0]])
    z.grad = None
    assert x.grad is None


class Square(torch.autograd.Function):
    """z^2, with three times its gradient so that a bypass would show."""

    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * z

    @staticmethod
    def backward(ctx, grad):
        return 6 * ctx.saved_tensors[0].conj() * grad


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(z, how):
        return how(z)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad, None


def cube(z):
    return z * z * z


def scripted(z):
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript compiler")
    function = torch.jit.script(cube)
    with torch.jit.optimized_execution(False):  # its optimiser forgets to conjugate gradients
        return function(z)


BYPASSES = {
    "Function": Square.apply,
    "Function of a view": lambda z: Reverse.apply(z, lambda z: z.view_as(z)),
    "Function of itself": lambda z: Reverse.apply(z, lambda z: z),
    "TorchScript": scripted,
    "vmap": lambda z: torch.vmap(cube, -1, -1)(z),
    "torch.func.grad": torch.func.grad(lambda z: cube(z).abs().sum()),
    "checkpoint": lambda z: checkpoint(cube, z, use_reentrant=False),
    "reentrant checkpoint": lambda z: checkpoint(cube, z, use_reentrant=True),
}


NOT_BRIDGED = ["Function", "torch.func.grad"] + ["reentrant checkpoint"] * (
    torch.__version__ < "2.10"
)


def value_and_gradient(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    y.backward(torch.ones_like(y))
    return y, x.grad


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("name", BYPASSES)
def test_what_bypasses_torch_function_is_right_or_refused(name):
    function, x = BYPASSES[name], torch.randn(3, 4, 2).double()

    def through(view):
        return lambda x: pairnn.from_complex(function(view(x) * 1j) * 2j)

    expected = value_and_gradient(through(torch.view_as_complex), x)
    assert_close(value_and_gradient(through(pairnn.as_complex), x), expected)
    converted = from_native(lambda z: function(z * 1j) * 2j)
    assert_close(value_and_gradient(converted, x), expected)
    # Here torch has no complex view of its own behind ours.
    with pairnn.real_only():
        for way in (through(pairnn.as_complex), converted):
            try:
                assert_close(value_and_gradient(way, x), expected)
            except RuntimeError as error:
                assert re.search("needs a native|TorchScript", str(error))  # noqa: PT017
                assert way is not converted or name in NOT_BRIDGED


def test_the_entry_points_are_put_back():
    def entry_points():
        return [dict(vars(owner)) for owner in (torch.autograd.Function, torch.utils.checkpoint)]

    before = entry_points()
    with pytest.raises(ZeroDivisionError):
        from_native(lambda z: 1 / 0)(torch.ones(2))
    assert entry_points() == before


def test_only_layers_take_autocasts_precision():
    z, w = (pairnn.as_complex(pairnn.randn(8, 8)) for _ in range(2))
    exact = z @ w
    with torch.autocast("cpu", torch.bfloat16):
        kept = z @ w, torch.einsum("ij,jk", z, w), torch.tensordot(z, w, 1)
        lowered = F.linear(z, w.T)
        assert pairnn.from_complex(lowered @ w).dtype == torch.float32
    for result in kept:
        assert_close(pairnn.from_complex(result), pairnn.from_complex(exact))
    assert pairnn.from_complex(lowered).dtype == torch.bfloat16
    assert (lowered - exact).norm() < 0.02 * exact.norm()


TAKE_PAIRS = [record for record in table().values() if "bad_input" in applicable_checks(record)]


@pytest.mark.parametrize("record", TAKE_PAIRS, ids=lambda record: record.name)
def test_every_operation_returns_the_kind_that_it_is_given(record, device):
    def run(sample, kind):
        case = Case(record, sample, device, torch.float32)
        given = zip(case.inputs, case.kinds, strict=True)
        return case, case([kind(x.clone()) if name == "pair" else x for x, name in given])

    for sample in record.samples:
        case, expected = run(sample, lambda x: x)
        complex_results = [y.is_complex() for y in case.reference()[0]]
        for kind in (pairnn.as_complex, pairnn.to_complex) if "pair" in case.kinds else ():
            results = run(sample, kind)[1]
            assert_close(list(map(floats, results)), list(map(floats, expected)), equal_nan=True)
            if record.name not in ("as_complex", "to_complex"):
                assert [y.is_complex() for y in results] == complex_results
                views = [isinstance(y, pairnn.Complex) for y in results]
                assert views == [flag and kind is pairnn.as_complex for flag in complex_results]


def test_a_layer_drops_into_a_native_model():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, dtype=C), pnn.BatchNorm2d(3).double(), pnn.CReLU())
    z = torch.randn(4, 2, 6, 6, dtype=C)
    y = model(z)
    assert type(y) is torch.Tensor
    assert_close(pairnn.from_complex(y), model[1:](pairnn.from_complex(model[0](z))))
    y.view(4, -1).abs().sum().backward()  # the memory order is the input's, as in torch
    assert model[0].weight.grad.abs().sum() > 0


def test_complex_input_is_refused_where_a_real_one_is_meant():
    with pytest.raises(TypeError, match=r"factor.*real"):
        pairnn.scale(pairnn.ones(3), pairnn.as_complex(pairnn.ones(3)))


class WithView(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = pnn.Linear(4, 4)

    def forward(self, x):
        z = self.layer(pairnn.as_complex(x))
        return pairnn.from_complex(z[: x.shape[0] - 1] * z.conj().mean(-1, keepdim=True)[1:])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_a_model_that_uses_the_view_compiles_and_exports():
    model, x = WithView(), pairnn.randn(5, 4)
    expected = value_and_gradient(model, x)
    assert_close(value_and_gradient(torch.compile(model, backend="aot_eager"), x), expected)
    whole = torch.compile(from_native(model, x), backend="aot_eager", fullgraph=True)
    assert_close(value_and_gradient(whole, x), expected)
    batch = torch.export.Dim("batch", min=3)
    exported = torch.export.export(model, (pairnn.randn(7, 4),), dynamic_shapes=[{0: batch}])
    assert_close(exported.module()(x), expected[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo's, at each break of its graph
def test_a_view_may_be_given_to_compiled_code():
    def function(z):
        y = z.conj() * z.abs().relu()
        y[0] += z.shape[-1]
        z = z.clone()
        z[1] = 0
        return pnn.functional.crelu(y * z)

    def through(view, function):
        return lambda x: pairnn.from_complex(function(view(x.clone())))

    x, compiled = pairnn.randn(3, 4), torch.compile(function, backend="aot_eager")
    expected = value_and_gradient(through(pairnn.to_complex, function), x)
    assert_close(value_and_gradient(through(pairnn.as_complex, compiled), x), expected)


@pytest.mark.slow
def test_torchs_own_operator_tests():
    # In a process of its own, since importing torch's tests changes its global settings.
    command = [sys.executable, "-m", "benchmarks.operators"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
