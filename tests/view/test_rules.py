"""Each rule of the view runs on a sample inside `real_only`, and gives what torch gives."""

import contextlib
import copy
import inspect
import pickle
import re
import warnings

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pairnn
from pairnn._intercept import name_of
from pairnn._view.routing import RULES, route

C = torch.complex128
SHAPES = {"z": (3, 3), "w": (3, 3), "u": (3,), "v": (3,), "s": (), "b": (2, 3, 3), "t": (2, 16)}
SHAPES |= {"x": (1, 4, 2, 2), "X": (1, 2, 2, 2, 2), "k": (4, 4, 1, 1), "K": (2, 2, 1, 1, 1)}

# The names of rules, then their arguments. The letters of SHAPES are complex, `r` is real, `m` is a
# mask and `i` holds indices. `add` also serves `add_`, `__add__`, `__radd__` and `special.add`.
SAMPLES = """
    abs absolute acos acosh arccos arccosh asin asinh arcsin arcsinh atan atanh arctan arctanh: z
    angle sgn neg negative pos positive reciprocal square sqrt rsqrt exp exp2 expm1 expit sigmoid: z
    log log2 log10 log1p sin cos tan sinh cosh tanh sinc softsign tanhshrink silu nan_to_num: z
    conj conj_physical real imag clone data cpu contiguous alias zero view_as_real: z
    resolve_conj resolve_neg is_conj: z.conj()
    isfinite isnan isinf isreal logical_not all any nonzero argwhere count_nonzero: z * m
    logical_and logical_or logical_xor eq ne not_equal equal isclose allclose: z * m, z
    add sub subtract rsub mul multiply div divide truediv true_divide pow logaddexp dist: z, w
    float_power l1_loss pairwise_distance copy type_as expand_as view_as reshape_as: z, w
    matmul mm kron inner cross vecdot solve solve_ex lstsq block_diag broadcast_tensors linear: z, w
    addcmul addcdiv addmm lerp: z, w, w * r
    dot vdot outer ger meshgrid cartesian_prod: u, v
    sum mean prod var std var_mean std_mean norm vector_norm matrix_norm cov trace normalize: z
    cumsum cumprod logcumsumexp logsumexp unsqueeze unbind fill full_like: z, 1
    T mT H mH t adjoint tril triu diag diagflat diag_embed diagonal rot90 fliplr flipud reversed: z
    flatten ravel atleast_1d atleast_2d atleast_3d diff gradient trapz trapezoid: z
    cumulative_trapezoid inv inv_ex inverse pinv pinverse det slogdet logdet matrix_exp svdvals: z
    fft ifft irfft hfft fft2 ifft2 irfft2 hfft2 fftn ifftn irfftn hfftn fftshift ifftshift: z
    rfft rfft2 rfftn ihfft ihfft2 ihfftn cfloat cdouble: r
    eig eigh svd qr: z @ w @ w.mH @ z.mH
    eigvalsh cholesky cholesky_ex: z @ z.mH
    cholesky_inverse: torch.linalg.cholesky(z @ z.mH).detach()
    cholesky_solve: w, z.tril()
    solve_triangular: z, w, upper=True
    tensorinv: z, 1
    matrix_power: z, -3
    vander combinations: u
    multi_dot cat concat concatenate stack hstack vstack dstack row_stack column_stack: [z, w]
    mv: z, u
    bmm: b, b
    addmv: u, z, v
    addr: z, u, v
    addbmm: z, b, b
    baddbmm: b * 1, b, b * z
    tensordot: z, w, 1
    einsum: "ij,kj", z, w
    renorm: z, 2, 0, 1.0
    ldexp: z, r
    complex polar: r.abs(), r
    view_as_complex to_complex: torch.stack((r, r * r), -1)
    where: m, z, w
    Tensor.where: z, m, w
    masked_fill: z, m, 2j
    masked_select: z, m
    masked_scatter: z, m, w
    fill_diagonal: z, 2j
    nonzero_static: z * m, size=4
    getitem take: z, i
    setitem: z, i, w
    index_select: z, 1, i
    index_add index_copy: z, 1, i, w
    index_fill: z, 1, i[:1], 2j
    index_put: z, (i,), w
    put: z, i, u
    gather: z, 1, i.expand(3, 3)
    scatter scatter_add: z, 1, i.expand(3, 3), w
    take_along_dim: z, i.expand(3, 3), 1
    diagonal_scatter: z, u
    select_scatter: z, u, 1, 2
    slice_scatter: z, w[:, 1:], 1, 1
    view reshape: z, (1, 9)
    expand broadcast_to repeat tile new_zeros new_ones new_empty: z, (2, 3, 3)
    sum_to_size: z, (1, 3)
    permute flip: z, (1, 0)
    transpose swapaxes swapdims movedim moveaxis select roll: b, -1, 1
    narrow: z, -1, 1, 2
    slice: z, -1, 1, 3
    squeeze: x
    unflatten: t, -1, (4, 4)
    Tensor.unfold unfold_copy: t, -1, 4, 2
    as_strided: z, (2, 2), (1, 3)
    chunk unsafe_chunk split unsafe_split tensor_split repeat_interleave: t, 2, -1
    split_with_sizes: z, [1, 2], -1
    hsplit vsplit dsplit pixel_shuffle pixel_unshuffle channel_shuffle: x[[0, 0]], 2
    pad constant_pad_nd: z, (1, 2)
    conv1d conv_transpose1d: x[..., 0], k[..., 0]
    conv2d conv_transpose2d: x, k
    conv3d conv_transpose3d: X, K
    unfold: x, 2
    fold: x.flatten(2), (3, 3), 2
    stft: t, 8, window=torch.hann_window(8).double(), return_complex=True
    istft: t.view(8, 4), 8, window=torch.hann_window(8).double(), return_complex=True
    zeros ones empty rand randn: (2, 3), dtype=C
    zeros_like ones_like empty_like rand_like randn_like normal uniform: z
    full: (2,), 2j
    new_full: z, (2,), 2j
    new_tensor: z, [2j]
    eye: 2, dtype=C
    tensor as_tensor asarray: np.array([1j, 2])
    scalar_tensor: 2j, dtype=C
    linspace logspace: 1j, 2, 3
    to type: z, torch.complex64
    Tensor.bool half bfloat16 Tensor.float double short int long char: z * m
    byte: z * z.conj()
    detach: z * 1
    item __complex__ __bool__ __format__: s.detach()
    __float__: s.detach() * 0 + 2
    tolist numpy __array__: z.detach()
    device layout get_device is_cpu is_cuda is_mps is_xpu is_meta is_sparse is_nested: z
    is_quantized is_mkldnn is_pinned is_shared is_inference is_neg is_signed is_complex: z
    is_floating_point requires_grad is_leaf retains_grad retain_grad output_nr nbytes itemsize: z
    shape size stride storage_offset ndim dim ndimension numel nelement len: z[1:]
    is_contiguous dtype element_size: z.T
"""

# torch has these for real tensors alone. Each is linear, so the reference takes each part in turn.
LINEAR = """
    avg_pool1d adaptive_avg_pool1d: b, 2
    avg_pool2d adaptive_avg_pool2d interpolate: x, 1
    avg_pool3d adaptive_avg_pool3d: X, 1
    grid_sample: x, r[None, :, None, :2].tanh(), align_corners=True
    round: z * 3
"""


def written_out_attention(z):
    return (((z @ z.mH).real / 3**0.5).softmax(-1) + 0j) @ z


def with_gradient(z):
    z = z.detach().requires_grad_()
    (z * z).backward(z.detach())
    return z


def set_to(attribute, value):
    def run(z):
        z = z.detach()
        setattr(z, attribute, value(z))
        return getattr(z, attribute)

    return run


def dropping(function, *shape):
    mask = torch.ones(shape, dtype=torch.float64)
    return lambda z: function(z.expand(shape).contiguous()), lambda z: z * function(mask)


def hooked(z):
    y = (z := z.detach().requires_grad_()) * 1
    y.register_hook(lambda grad: grad * 1j)
    return torch.autograd.grad((y * y).real.sum(), z)


# A function of z that calls the rules of these names, and the reference if that is not the same.
PROGRAMS = {
    "bilinear": (
        lambda z: F.bilinear(z, z * z, z.expand(2, 3, 3)),
        lambda z: torch.einsum("ni,nj,ij->n", z, z * z, z)[:, None].expand(3, 2),
    ),
    "embedding": (lambda z: F.embedding(torch.tensor([2, 0]), z), lambda z: z[[2, 0]]),
    "scaled_dot_product_attention": (
        lambda z: F.scaled_dot_product_attention(z, z, z),
        written_out_attention,
    ),
    "abs_": (lambda z: z.clone().abs_() + torch.abs_(z.clone()), lambda z: 2 * z.abs() + 0j),
    "absolute_": (lambda z: z.clone().absolute_(), lambda z: z.abs() + 0j),
    "dropout": dropping(F.dropout, 3, 3),
    "dropout1d": dropping(F.dropout1d, 2, 3, 3),
    "dropout2d": dropping(F.dropout2d, 4, 3, 3),  # which torch reads as a batch of signals
    "dropout3d": dropping(F.dropout3d, 2, 4, 2, 3, 3),
    "chalf": (lambda z: z.chalf().real, lambda z: z.real.half()),
    "Tensor.grad Tensor.backward requires_grad_": [lambda z: with_gradient(z).grad],
    "autograd.grad register_hook": [hooked],
    "autograd.backward": [
        lambda z: torch.autograd.backward(y := z.detach().requires_grad_(), z) or y.grad
    ],
    "set grad": [set_to("grad", lambda z: z * 1j)],
    "set data": [set_to("data", lambda z: z * 1j)],
    "set requires_grad": [set_to("requires_grad", lambda z: True)],
    "grad_fn": [lambda z: (z.grad_fn is None, z.detach().grad_fn is None)],
    "_version": [lambda z: -(y := z.clone())._version + y.add_(1)._version > 0],
    "_is_view": [lambda z: z[0]._is_view()],
    "data_ptr": [lambda z: z[1].data_ptr() - z.data_ptr()],
    "untyped_storage": [lambda z: z.untyped_storage().nbytes()],
    "__deepcopy__": [lambda z: copy.deepcopy(z.detach().conj())],
    "__reduce_ex__": [lambda z: pickle.loads(pickle.dumps(z.detach())).tolist()],
    "__repr__": [lambda z: repr(z.detach()).partition("(")[2].split()],
    "__dir__": [lambda z: "conj" in dir(z)],
}

ELSEWHERE = {"cuda", "pin_memory", "record_stream", "fftfreq"}
"""The first three need a card. The last applies under ONNX export alone, and is tested there."""
if "has_torch_function" not in inspect.getsource(torch.autograd.backward):  # as in torch 2.9
    ELSEWHERE.add("autograd.backward")

RANDOM = {"empty", "new_empty", "empty_like"}
RANDOM |= {"rand", "randn", "rand_like", "randn_like", "normal", "uniform"}
NO_GRADIENT_IN_TORCH = re.compile(
    r"(a|arc)(sin|cos|tan)h_|logical_.*_|"
    r"(select|slice|detach|narrow)_(copy|scatter).*|ldexp_?|silu|nan_to_num"
)
UP_TO_A_PHASE = {"eig", "eigh", "svd", "qr"}
ON_THE_HOST = {"item", "tolist", "numpy", "array", "complex", "float", "bool", "format"}


def by_name(table):
    lines = [line.strip().split(": ", 1) for line in table.strip().splitlines()]
    return {name: arguments for names, arguments in lines for name in names.split()}


def names_for(function):
    """What a rule may be called in the tables, the most particular first."""
    name = name_of(function).removesuffix(".int").removesuffix(".Tensor")
    if getattr(function, "__name__", "") == "__set__":
        return [f"set {name}"]
    of_tensor = hasattr(Tensor, name) and function is not getattr(F, name, None)
    owner = "autograd" if function is getattr(torch.autograd, name, None) else "Tensor" * of_tensor
    owner *= function is not getattr(torch, name, None)
    plain = name.removeprefix("linalg_").removeprefix("special_").removeprefix("fft_")
    operator = plain.strip("_")
    reflected = [operator[1:]] * (plain.startswith("__") and operator[0] in "ri")
    return [f"{owner}.{name}", plain, operator, *reflected, operator.removesuffix("_copy")]


PROGRAM_FOR = {name: ways for names, ways in PROGRAMS.items() for name in names.split()}
PROGRAM_FOR |= {name: ways for name, ways in PROGRAMS.items() if name.startswith("set ")}
KNOWN = {*by_name(SAMPLES), *by_name(LINEAR), *PROGRAM_FOR, *ELSEWHERE} - {"set"}


def name_in_tables(function):
    names = names_for(function)
    known = KNOWN if names[0].startswith("set ") else KNOWN - {"grad"}
    return next((name for name in names if name in known), None)


class NoComplexKernel(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, result)) if isinstance(x, Tensor)]
        assert not any(x.is_complex() for x in tensors), f"{func} is a complex kernel"
        return result


def outcome(call, view, learns):
    """What `call(values)` gives, as floats with their dtypes, and the gradients of a mix of it."""
    torch.manual_seed(0)
    leaves = {name: torch.randn(*shape, 2).double() for name, shape in SHAPES.items()}
    leaves["r"] = torch.randn(3, 3).double()
    values = {name: x.requires_grad_(learns).clone() for name, x in leaves.items()}
    values |= {name: view(values[name]) for name in SHAPES}
    values |= {"m": torch.eye(3) == 0, "i": torch.tensor([2, 0, 1])}
    results = tree_leaves((call(values), values["z"]))  # z shows what was changed in place
    tensors = [x for x in results if isinstance(x, Tensor)]
    floats = [pairnn.from_complex(x) if x.is_complex() else x for x in tensors]
    loss = sum((x * x.detach().cos()).sum() for x in floats if x.requires_grad)
    grads = ()
    if isinstance(loss, Tensor):
        grads = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
    others = [
        x.tolist() if isinstance(x, np.ndarray) else x for x in results if not torch.is_tensor(x)
    ]
    return [(x.dtype, x.shape) for x in tensors], others, floats, grads


def arguments(text, values):
    return eval(f"(lambda *a, **k: (a, k))({text})", {"torch": torch, "np": np, "C": C, **values})


def of_each_part(function, z, *args, **kwargs):
    return torch.complex(function(z.real, *args, **kwargs), function(z.imag, *args, **kwargs))


def ways(function, name):
    """The call on views, and the reference for it on native tensors."""
    if name in PROGRAM_FOR:
        ours, reference = PROGRAM_FOR[name][0], PROGRAM_FOR[name][-1]
        return lambda values: ours(values["z"]), lambda values: reference(values["z"])
    text = (by_name(SAMPLES) | by_name(LINEAR))[name] + ', ".2f"' * (name == "__format__")

    def finished(result):
        if name in UP_TO_A_PHASE:
            return [x.abs().flatten().sort()[0].detach() for x in result]
        if name == "lstsq":
            return result.solution
        return torch.zeros_like(result).detach() if name in RANDOM else result

    def ours(values):
        return finished(route(function, *arguments(text, values)))

    def reference(values):
        args, kwargs = arguments(text, values)
        if name not in by_name(LINEAR):
            return finished(function(*args, **kwargs))
        if name_of(function).endswith("_"):
            return args[0].copy_(of_each_part(getattr(torch, name), *args))
        return of_each_part(function, *args, **kwargs)

    return ours, reference


def check_rule(function, monkeypatch):
    name = name_in_tables(function)
    assert name, f"the rule for {names_for(function)[0]} has no sample"
    ours, reference = ways(function, name)
    learns = not NO_GRADIENT_IN_TORCH.fullmatch(name_of(function))
    rule, reached = RULES[function], []

    def watched(*args, **kwargs):
        reached.append(result := rule(*args, **kwargs))
        return result

    monkeypatch.setitem(RULES, function, watched)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about deprecated operators, and discarded parts
        expected = outcome(reference, torch.view_as_complex, learns)
        needs_native = name.strip("_") in {*UP_TO_A_PHASE, *ON_THE_HOST, "reduce_ex", "repr"}
        with pairnn.real_only(), contextlib.nullcontext() if needs_native else NoComplexKernel():
            actual = outcome(ours, pairnn.as_complex, learns)
    assert any(result is not NotImplemented for result in reached), "the rule was never reached"
    assert actual[:2] == expected[:2]
    if name not in ("normal", "uniform"):  # which overwrite z
        assert_close(actual[2:], expected[2:], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "function", [f for f in RULES if name_in_tables(f) not in ELSEWHERE], ids=name_of
)
def test_a_rule_gives_what_torch_gives(function, monkeypatch):
    check_rule(function, monkeypatch)


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (lambda z: NotImplemented, "no rule"),
        (lambda z: z.sin(), "not close"),
        (lambda z: z.detach().exp() + 0 * z, "not close"),
    ],
)
def test_a_wrong_rule_fails_its_sample(rule, complaint, monkeypatch):
    monkeypatch.setitem(RULES, torch.exp, rule)
    with pytest.raises((AssertionError, RuntimeError), match=complaint):
        check_rule(torch.exp, monkeypatch)


def test_a_rule_without_a_sample_fails(monkeypatch):
    monkeypatch.setitem(RULES, torch.erf, RULES[torch.exp])
    with pytest.raises(AssertionError, match="no sample"):
        check_rule(torch.erf, monkeypatch)


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError])
def test_a_rule_that_raises_is_not_hidden_by_torchs_kernel(error, monkeypatch):
    def broken(*args):
        raise error("broken")

    z = pairnn.as_complex(pairnn.randn(3))
    monkeypatch.setitem(RULES, torch.exp, broken)
    with pytest.raises(error, match="broken"):
        torch.exp(z)
    monkeypatch.setattr(pairnn._view.pointwise, "_roots", broken)  # a fault deep inside a rule
    with pytest.raises(error, match="broken"):
        z.asin()


@pytest.mark.parametrize(
    "call",
    [
        lambda z: F.linear(z, z[0]),
        lambda z: torch.swapaxes(z, axis0=0, axis1=1),
        lambda z: torch.tensor_split(z, sections=2, dim=-1),
        lambda z: torch.inverse(input=z),
        lambda z: z.view(torch.float32),
        lambda z: torch.linalg.inv_ex(z * 0).info,
        lambda z: torch.stft(z, 2, 1, window=z[0, :2], return_complex=True),
    ],
)
def test_a_form_of_a_call_that_a_rule_declines_is_left_to_torch(call):
    x = pairnn.randn(3, 3)
    actual, expected = (
        tree_leaves(call(view(x))) for view in (pairnn.as_complex, pairnn.to_complex)
    )
    assert [y.tolist() for y in actual] == [y.tolist() for y in expected]


@pytest.mark.parametrize(("name", "mean", "variance"), [("rand", 0.5, 1 / 12), ("randn", 0, 0.5)])
def test_random_values_have_torchs_distribution(name, mean, variance):
    z = pairnn.as_complex(pairnn.zeros(20_000))
    draws = [
        route(getattr(torch, name), (20_000,), {"dtype": z.dtype}),
        getattr(torch, f"{name}_like")(z),
        z.uniform_() if name == "rand" else z.normal_(),
    ]
    for x in map(pairnn.from_complex, draws):
        assert_close(x.mean(0), torch.full((2,), float(mean)), atol=0.02, rtol=0)
        assert_close(x.T.cov(), variance * torch.eye(2), atol=0.04 * variance, rtol=0)
