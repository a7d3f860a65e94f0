"""Every generic check can fail: each is given an operation with the fault that it is there for."""

import pytest
import torch
from torch import nn

import pairnn
from pairnn._core.paths import is_eager
from pairnn.testing import BATCH, Record, built, check, pair, sample
from pairnn.testing._registry import CHECKS


class Once(torch.autograd.Function):
    """sin of each part, with a backward that cannot be differentiated again."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope


class Guarded(torch.autograd.Function):
    """The identity, with a backward that reads a value on the host."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad if grad.isfinite().all() else torch.zeros_like(grad)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return x + 0


class Unsaved(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        return x * self.gain


def doubles_in_place(x):
    x.data.mul_(2)
    return x / 2


def wrong_when_traced(x):
    return x + 0 if is_eager(x) else 2 * x


def changes_on_repeat():
    """Right the first time, and different when a checkpoint runs it again."""
    gains = iter([1.0, 2.0])
    return lambda x: x * torch.tensor(next(gains))


def same(z):
    return z


FAULTS = {
    "values": (lambda x: x * x, lambda z: z * z),
    "gradients": (lambda x: 2 * x - x.detach(), same),
    "second_order": (Once.apply, lambda z: torch.complex(z.real.sin(), z.imag.sin())),
    "finite_at_zero": (lambda x: x.square().sum(-1).sqrt(), torch.abs),
    "input_untouched": (doubles_in_place, same),
    "strides": (lambda x: torch.view_as_real(torch.view_as_complex(x) * 1), same),
    "empty_batch": (lambda x: x.reshape(len(x), -1, 2), same),
    "independent_samples": (lambda x: x - x.mean(0), lambda z: z - z.mean(0)),
    "symmetry": (pairnn.conj, torch.conj),
    "bad_input": (lambda x: x, same),
    "real_only": (lambda x: torch.complex(*x.unbind(-1)).abs(), torch.abs),
    "autocast": (lambda x: pairnn.mul(x, x), lambda z: z * z),
    "meta": (lambda x: x * (x.abs().max().item() > 0), same),
    "checkpoint": (changes_on_repeat(), same),
    "fx": (lambda x: x if x.ndim == 3 else -x, same),
    **dict.fromkeys(("func", "compile", "export", "inductor", "onnx"), (wrong_when_traced, same)),
    "batched_gradients": (Guarded.apply, same),
    "parameters_learn": (Forgetful, None),
    "storage": (Unsaved, None),
}
SLOW = ("compile", "export", "inductor", "onnx")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in CHECKS]
)
def test_the_check_catches_its_fault(name):
    target, reference = FAULTS[name]
    call = built() if isinstance(target, type) else sample
    samples = [call(pair(BATCH, 4))]
    record = Record(name, target, reference, samples, symmetry="equivariant", matrix_product=True)
    errors = {
        "strides": RuntimeError,
        "empty_batch": RuntimeError,
        "meta": RuntimeError,
        "batched_gradients": RuntimeError,
        "fx": ValueError,
    }
    with pytest.raises(errors.get(name, AssertionError)):
        check(record, name, dtype=torch.float64 if name == "second_order" else torch.float32)


@pytest.mark.parametrize(("samples", "symmetry"), [([], None), ([sample(pair(3))], "equivarient")])
def test_a_record_that_would_check_nothing_is_refused(samples, symmetry):
    with pytest.raises(ValueError, match="Record"):
        Record("conj", pairnn.conj, torch.conj, samples, symmetry=symmetry)


def test_checking_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    check(Record("conj", pairnn.conj, torch.conj, [sample(pair(3))]), "values")
    assert torch.equal(torch.get_rng_state(), before)


def test_a_malformed_record_is_refused():
    with pytest.raises(TypeError, match="class, not an instance"):
        Record("ReLU", torch.nn.ReLU(), None, [built()(pair(3))])
    with pytest.raises(TypeError, match="then the call's"):
        Record("ReLU", torch.nn.ReLU, None, [built()])
    with pytest.raises(ValueError, match="'value'"):
        check(Record("ReLU", torch.nn.ReLU, None, [built()(pair(3))], gaps={"value": "a typo"}))
