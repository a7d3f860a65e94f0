"""Random stateful modules: each converted one is right, or is refused.

A program is linear in its input, so the same code on torch's complex tensors is its reference.
Every axis has size 2, and half of the writes are on a branch that the example does not take.
"""

import copy
import io
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn.convert import ConversionError, complexify, from_native

SEEDS = 100
STATE = "m.memory", "m.part.memory", "m.plain", "m.kept[0]"
VALUES = (
    *("U.t()", "U.contiguous()", "U.reshape(4).reshape(2, 2)", "U.flatten().view(2, 2)", "U[:]"),
    *("U.t().contiguous()", "U.detach()", "U.data", "U.clone()", "U.unsqueeze(0)[0]", "U[[1, 0]]"),
    *("m.flatten(U[None]).view(2, 2)", "m.linear(U)", "m.conv(U.expand(1, 2, 2))[0]", "m.part(U)"),
    *("U + W", "0.5 * U", "U * m.gain", "U * level[:2]", "U.new_zeros(2, 2)", "x[1]", *STATE * 2),
)
WRITES = (
    *("V.mul_(0.5)", "V.add_(U.clone())", "V[0] = U[1].clone()", "V[:, 1] += 1", "V.zero_()"),
    *("V.copy_(U.clone())", "V.data.sub_(U.detach().clone())", "V[1].mul_(m.gain.detach()[0])"),
    *("V.t()[0].copy_(U[0].clone())", "V += U.clone()"),
    *(f"{name} = U.detach()" for name in STATE),
    *(f"{name}.copy_(U.detach().clone())" for name in STATE),
)


def program(draw):
    lines, names = ["a, b = 2 * x[0], x.sum(0)"], ["a", "b"]
    for index in range(draw.randint(4, 12)):
        step = draw.choice(WRITES) if (writes := draw.random() < 0.45) else draw.choice(VALUES)
        for letter in "UVW":
            step = step.replace(letter, draw.choice(names[-4:]))
        if not writes:
            names.append(f"v{index}")
        hidden = "if len(x) > 2: " * (draw.random() < 0.5)
        lines.append(hidden + step if writes else f"{names[-1]} = {step}")
    lines.append(f"return torch.stack([{', '.join([*draw.sample(names, 2), names[-1]])}])")
    return "def step(m, x, level):\n" + "".join(f"    {line}\n" for line in lines)


class Part(nn.Module):
    def __init__(self, memory):
        super().__init__()
        self.register_buffer("memory", memory)

    def forward(self, x):
        return x - self.memory


def remember(part, args, output):
    part.memory.mul_(0.5).add_(output.detach())


def halve(module, args, output=None):
    return (args[0] / 2, *args[1:]) if output is None else output / 2


class Random(nn.Module):
    def __init__(self, seed, dtype):
        super().__init__()
        draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)

        def values(*shape):
            return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)

        self.source, self.flatten = program(draw), nn.Flatten()
        self.linear, self.conv = nn.Linear(2, 2, dtype=dtype), nn.Conv1d(2, 2, 1, dtype=dtype)
        self.gain = nn.Parameter(torch.empty(2, dtype=dtype))
        for parameter in self.parameters():
            parameter.data = values(*parameter.shape)
        self.register_buffer("memory", values(2, 2))
        shared = [self.memory, self.memory.t(), *[values(2, 2)] * 6]
        self.part, self.plain, self.kept = Part(draw.choice(shared)), values(2, 2), [values(2, 2)]
        if draw.random() < 0.3:
            self.part.register_forward_hook(remember)
        if draw.random() < 0.3:
            draw.choice([self.register_forward_hook, self.register_forward_pre_hook])(halve)

    def forward(self, x, level):
        names = {"torch": torch}
        exec(self.source, names)
        return names["step"](self, x, level)


def as_complex(x, like):
    return pairnn.to_complex(x) if x.ndim > like.ndim else x.to(like.dtype)


def reloaded(model, fresh):
    torch.save(model.state_dict(), file := io.BytesIO())
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return fresh


def compare(model, reference, mode):
    for size in (3, 2, 3):
        z, level = torch.randn(size, 2, 2, dtype=torch.complex128), torch.rand(size).double()
        pair = pairnn.from_complex(z).clone()
        with mode():
            expected, actual = reference(z, level), model(pair, level)
        assert_close(pairnn.to_complex(actual), expected)
        assert_close(pairnn.to_complex(pair), z)
        state = model.state_dict()
        for name, x in reference.state_dict().items():
            assert_close(as_complex(state[name], x), x)


def compare_gradients(model, reference):
    """Where torch has them. A write through `.data` changes what a backward pass reads."""
    z, level = torch.randn(3, 2, 2, dtype=torch.complex128), torch.rand(3).double()
    pair = pairnn.from_complex(z).clone().requires_grad_()
    try:
        y = torch.view_as_real(reference(z.requires_grad_().clone(), level))
        expected = torch.autograd.grad(y.sin().sum(), (z, reference.gain), materialize_grads=True)
    except RuntimeError:
        return
    if ".data" not in reference.source:
        loss = model(pair.clone(), level).sin().sum() + 0 * pair.sum()
        actual = torch.autograd.grad(loss, (pair, model.gain), materialize_grads=True)
        assert_close(tuple(map(pairnn.to_complex, actual)), expected)


def is_right(convert, seed):
    """False if it is refused."""

    def reference():
        return Random(seed, torch.complex128)

    def converted():
        dtype = torch.float64 if convert is complexify else torch.complex128
        example = torch.randn(2, 2, 2, dtype=dtype), torch.rand(2).double()
        options = {"readout": None} if convert is complexify else {}
        model = convert(Random(seed, dtype), example, **options)
        if seed % 4 == 0:  # one that is added later makes the part's tensors cross the boundary
            model.part.register_forward_pre_hook(lambda module, args: None)
        return model

    try:
        model, native = converted(), reference()
        compare(model, native, torch.no_grad)
        compare(copy.deepcopy(model), copy.deepcopy(native), torch.no_grad)
        compare_gradients(copy.deepcopy(model), copy.deepcopy(native))
        model, native = reloaded(model, converted()), reloaded(native, reference())
        compare(model, native, torch.inference_mode)
    except ConversionError:
        return False
    return True


@pytest.mark.parametrize("convert", [complexify, from_native])
def test_each_is_right_or_refused_and_few_are_refused(convert):
    right = 0
    for seed in range(SEEDS):
        try:
            right += is_right(convert, seed)
        except Exception as error:
            source = Random(seed, torch.float64).source
            raise AssertionError(f"seed {seed}:\n{source}") from error
    assert right > 0.85 * SEEDS
