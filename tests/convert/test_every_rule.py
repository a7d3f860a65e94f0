"""Every rule of `complexify` is run, and held to a reference that shares no code with it."""

import copy
from functools import cache

import pytest
import torch
from rule_samples import MEANINGS, SIZES, operand, operands, samples
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn
from pairnn._core.trees import map_leaves
from pairnn._intercept import name_of
from pairnn.convert import complexify
from pairnn.convert._complexify.rules.functions import IN_PLACE, RULES
from pairnn.convert._complexify.rules.squares import Squares

SAMPLES = samples()
NAMED = {}
for _function in (*RULES, *IN_PLACE):
    NAMED.setdefault(name_of(IN_PLACE.get(_function, _function)), []).append(_function)


class Runs(nn.Module):
    def forward(self, flat, call):
        torch.manual_seed(0)
        return call(flat)


@cache
def converted():
    return complexify(Runs(), (torch.randn(sum(SIZES)), torch.clone), readout=None)


def data(kind):
    generator = torch.Generator().manual_seed(0)
    z = 1.5 * torch.randn(sum(SIZES), dtype=torch.complex128, generator=generator)
    if kind == "complex":
        return z
    x = z.real.clone()
    if kind == "infinite":
        x[::29], x[7::31], x[3::11] = torch.inf, -torch.inf, 0
    return x


def functions(name):
    space, _, short = name.partition(".")
    if space not in ("F", "Tensor", "torch"):
        return [f for f in NAMED.get(name, []) if getattr(f, "__name__", "") != "__set__"]
    return [getattr({"F": F, "Tensor": Tensor, "torch": torch}[space], short)]


def as_complex(tree, pairs=False):
    def convert(x):
        if not isinstance(x, Tensor):
            return x
        x = x.detach()
        if pairs and x.is_floating_point():
            return torch.view_as_complex(x.double().contiguous())
        return x.to(torch.complex128) if x.is_floating_point() or x.is_complex() else x

    result = map_leaves(convert, tree)
    return list(result) if isinstance(result, (tuple, list)) else result


def assert_same(actual, expected):
    """Wherever the reference is not NaN."""
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif isinstance(expected, Tensor):
        assert actual.shape == expected.shape
        known = ~expected.isnan()
        torch.testing.assert_close(actual[known], expected[known], rtol=1e-9, atol=1e-10)
    else:
        assert actual == expected


def check(function, arguments, meaning, kinds=("real", "infinite", "complex")):
    plain = IN_PLACE.get(function, function)

    def calling(f, code=f"f({arguments})"):
        return lambda flat: eval(code, operands(flat, code) | {"f": f, "name": name_of(plain)})

    for kind in kinds:
        flat = data(kind)
        if kind != "complex":
            expected = Runs()(flat, calling(function))
        elif meaning in MEANINGS:
            reference = calling(function if meaning == "REAL" else plain)
            expected = MEANINGS[meaning](reference, flat)
        else:
            expected = Runs()(flat, calling(plain, meaning))
        actual = converted()(pairnn.from_complex(flat + 0j), calling(function))
        try:
            assert_same(as_complex(actual, pairs=True), as_complex(expected))
        except AssertionError as error:
            raise AssertionError(f"{function} on {kind} input: {error}") from None


@pytest.fixture
def reached(monkeypatch):
    """The functions whose rules have been applied."""
    found, apply = set(), Squares.apply

    def spy(self, rule, function, args, kwargs):
        found.add(function)
        return apply(self, rule, function, args, kwargs)

    converted()
    monkeypatch.setattr(Squares, "apply", spy)
    return found


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "arguments", "meaning"), SAMPLES, ids=[f"{name}({x})" for name, x, _ in SAMPLES]
)
def test_a_rule_is_the_real_function_and_its_formula(name, arguments, meaning, reached):
    for function in functions(name):
        check(function, arguments, meaning)
    # torch announces most operators under the names of their methods.
    assert reached & set(functions(name)) or name.startswith("__")


def gradient(flat):
    x = operand(flat, "x").detach().requires_grad_()
    return torch.autograd.grad((x * x).abs().sum(), x)[0]


def backward(flat):
    x, doubled = operand(flat, "x").detach(), []
    x.requires_grad = True
    x.register_hook(lambda grad: doubled.append(True))
    y = 3 * x
    y.retain_grad()
    y.backward(y.detach(), retain_graph=True)
    torch.autograd.backward(y.abs().sum())
    return x.grad, y.grad, len(doubled)


def assignments(flat):
    x, y = operand(flat, "x"), operand(flat, "y")
    x[0, 1:] = y[1, :2]
    y.data = 2 * x
    return x, y


def without_values(flat):
    x = operand(flat, "x")
    counts = x._version >= 0, x.data_ptr() > 0
    return torch.empty_like(x).shape, x.new_empty(2).shape, bool(repr(x)), *counts


def copies(flat):
    return copy.deepcopy(operand(flat, "x")), len(operand(flat, "x").__reduce_ex__(2)) > 1


def padding(flat):
    mask = torch.ones(2, 3, dtype=torch.bool)
    return operand(flat, "x") * (
        torch._nested_tensor_from_mask_left_aligned(operand(flat, "x"), mask) is not None
    )


PROGRAMS = {
    gradient: "grad requires_grad_",
    backward: "backward requires_grad register_hook retain_grad",
    assignments: "__setitem__ data",
    without_values: "_version data_ptr empty_like new_empty __repr__",
    copies: "__deepcopy__ __reduce_ex__",
    padding: "_nested_tensor_from_mask_left_aligned",
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
@pytest.mark.parametrize("kind", ["real", "complex"])
def test_a_rule_that_takes_more_than_one_call(program, kind, reached):
    actual = converted()(pairnn.from_complex(data(kind) + 0j), program)
    assert_same(as_complex(actual, pairs=True), as_complex(Runs()(data(kind), program)))
    assert set(PROGRAMS[program].split()) - set(map(name_of, reached)) == set()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_move_to_the_gpu():
    check(Tensor.cuda, "x", "NATIVE")


def test_every_rule_has_a_sample():
    sampled = {function for name, _, _ in SAMPLES for function in functions(name)}
    others = {"cuda", *" ".join(PROGRAMS.values()).split()}
    assert {name_of(f) for f in (*RULES, *IN_PLACE) if f not in sampled} <= others


def raises(rule):
    def broken(*args, **kwargs):
        raise TypeError("broken")

    return broken


@pytest.mark.parametrize("name", ["asin", "expm1", "scatter_add", "gelu", "amax", "conv2d", "glu"])
@pytest.mark.parametrize(
    "spoil",
    [
        raises,
        lambda rule: lambda *args, **kwargs: rule(*args, **kwargs) * 1.001,
        lambda rule: lambda f, z, *args, **kwargs: rule(f, z * (1 + 1e-3j * z.imag), *args),
    ],
    ids=["raises", "off on all input", "off on complex input"],
)
def test_a_broken_rule_is_noticed(name, spoil, monkeypatch):
    _, arguments, meaning = next(sample for sample in SAMPLES if sample[0] == name)
    function = functions(name)[0]
    converted()
    monkeypatch.setitem(RULES, function, spoil(RULES[function]))
    with pytest.raises((AssertionError, TypeError), match=r"input: |broken"):
        check(function, arguments, meaning)
