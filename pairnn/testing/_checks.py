"""Checks of the mathematics and of unusual inputs. Each takes one case and raises if it fails."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ._case import BATCH_SIZE, Case, to_double
from ._compare import (
    assert_close,
    assert_gradients,
    assert_matches,
    assert_outputs,
    comparable,
    direction,
    gradients,
    project,
    require,
    summarised,
    tolerance,
)

# A norm's gain is eps^(-1/2) at zero; a tiny floor under a division gives 1e11.
MODERATE_GRADIENT = 1e6


def values(case: Case) -> None:
    """The outputs equal the reference's, have the input's dtype, and can be viewed as complex."""
    expected, _ = case.reference()
    with torch.no_grad():
        outputs = case()
    assert_outputs(case, outputs, expected, tolerance(case))
    wide = torch.promote_types(case.dtype, torch.float32)
    state = wide if case.record.returns_state else case.dtype
    for x, z in zip(outputs, expected, strict=True):
        require(
            not x.is_floating_point() or x.dtype in (case.dtype, state),
            f"an output has dtype {x.dtype}, not that of the input",
        )
        if z.is_complex() and not x.is_complex() and x.numel():
            require(
                x.stride(-1) == 1,
                f"an output's two parts are not adjacent in memory: its strides are {x.stride()}",
            )


def second_order(case: Case) -> None:
    """A gradient that keeps its graph, and its own gradient, equal the reference's."""

    def derivatives(outputs: list[Tensor], variables: list[Tensor]) -> list[list[Tensor]]:
        # Squaring makes the first gradient depend on the outputs, even of a linear operation.
        floats = [x for x in comparable(case, outputs, expected) if x.is_floating_point()]
        first = gradients(project([x + x * x for x in floats]), variables, keep=True)
        return [first, gradients(project(first), variables)]

    with sdpa_kernel(SDPBackend.MATH):
        expected, exact_variables = case.reference()
        wanted = derivatives(expected, exact_variables)
        actual = derivatives(case(), case.variables())
    assert_gradients("gradient", actual[0], wanted[0], tolerance(case))
    assert_gradients("second derivative", actual[1], wanted[1], 10 * tolerance(case))


def finite_at_zero(case: Case) -> None:
    """All-zero input gives finite outputs and moderate gradients."""
    zeros = [torch.zeros_like(x).requires_grad_() if x.requires_grad else x for x in case.inputs]
    outputs = case(zeros)
    require(all(x.isfinite().all() for x in outputs), "an output is not finite")
    for grad in gradients(project(outputs), case.variables(zeros)):
        require(grad.norm() < MODERATE_GRADIENT, f"a gradient reaches {grad.norm():.1e}")


def input_untouched(case: Case) -> None:
    """Neither pass changes the inputs, the parameters or the incoming gradient."""
    watched = [*case.inputs, *case.call.parameters()]
    before = [x.detach().clone() for x in watched]
    outputs = [x for x in summarised(case, case()) if x.requires_grad]
    incoming = [direction(x) for x in outputs]
    if outputs:
        torch.autograd.backward(outputs, incoming)
    require(all(map(torch.equal, watched, before)), "an input or a parameter changed")
    require(all(torch.equal(g, direction(g)) for g in incoming), "the incoming gradient changed")


def _at_odd_offset(x: Tensor) -> Tensor:
    return torch.cat((x.new_zeros(1), x.flatten()))[1:].view(x.shape)


def _reversed_order(x: Tensor) -> Tensor:
    axes = list(reversed(range(x.ndim)))
    return x.permute(axes).contiguous().permute(axes)


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -2).contiguous().movedim(-2, 1) if x.ndim > 3 else x


def _with_gaps(x: Tensor) -> Tensor:
    return torch.cat((x, x[..., :1]), dim=-1)[..., :-1] if x.ndim else x


def strides(case: Case) -> None:
    """Inputs, parameters and incoming gradients may have any strides and any offset."""
    for restride in (_reversed_order, _channels_last, _with_gaps, _at_odd_offset):

        def run(inputs: Sequence[Tensor], restride: Any = restride) -> list[Tensor]:
            outputs = [x.view_as(x) for x in case([restride(x) for x in inputs])]
            for x in outputs:
                if x.requires_grad:
                    x.register_hook(restride)
            return outputs

        if restride is _at_odd_offset:  # as FSDP and vector_to_parameters leave them
            for p in case.call.parameters():
                p.data = restride(p.data)
        assert_matches(case, run)


def _samples(case: Case, count: int, start: int = 0) -> list[Tensor]:
    return [
        x if axis is None else x.detach().narrow(axis, start, count).requires_grad_(x.requires_grad)
        for x, axis in zip(case.inputs, case.batch_axes, strict=True)
    ]


def empty_batch(case: Case) -> None:
    """An empty batch gives empty outputs, a backward pass, and leaves the buffers alone."""
    full, fewer = case(), case(_samples(case, BATCH_SIZE - 1))
    buffers = [x.clone() for x in case.call.buffers()]
    inputs = _samples(case, 0)
    outputs = case(inputs)
    for x, a, b in zip(outputs, full, fewer, strict=True):
        shape = tuple(m - BATCH_SIZE * (m - n) for m, n in zip(a.shape, b.shape, strict=True))
        require(x.shape == shape, f"an output has shape {tuple(x.shape)}, not {shape}")
        require(
            x.requires_grad == a.requires_grad,
            "an output is cut off from its inputs in the autograd graph",
        )
    for grad in gradients(project(outputs), case.variables(inputs)):
        require(grad.isfinite().all(), "a gradient is not finite")
    require(all(map(torch.equal, case.call.buffers(), buffers)), "a buffer changed")


def _batched(alone: Sequence[Tensor], like: Tensor) -> list[Tensor]:
    """The ways to join each sample's own output into `like`'s shape, merged axes included."""
    shape, joined = alone[0].shape, []
    if all(x.shape == shape for x in alone):
        for axis, size in enumerate(shape):
            if like.shape == (*shape[:axis], len(alone) * size, *shape[axis + 1 :]):
                for outer in (n for n in range(1, size + 1) if size % n == 0):
                    split = [x.unflatten(axis, (outer, -1)) for x in alone]
                    joined.append(torch.stack(split, axis + 1).reshape(like.shape))
    if like.ndim == len(shape) + 1:  # a batch of one was squeezed away
        joined += [torch.stack(list(alone), axis) for axis in range(like.ndim)]
    return [x for x in joined if x.shape == like.shape]


def independent_samples(case: Case) -> None:
    """Each sample's output is the same alone as in a batch.

    An output whose shape ignores the batch size, such as a mean loss, belongs to no one sample.
    """
    expected, _ = case.reference()
    full = comparable(case, case(), expected)
    runs = [comparable(case, case(_samples(case, 1, i)), expected) for i in range(BATCH_SIZE)]
    for index, (y, *alone) in enumerate(zip(full, *runs, strict=True)):
        if y.shape != alone[0].shape:
            ways = _batched(alone, y)
            require(ways, f"output {index} has no batch axis along which to compare the samples")
            nearest = min(ways, key=lambda x: float((x.double() - y.double()).detach().norm()))
            assert_close("the samples' own output", [nearest], [y], tolerance(case))


def symmetry(case: Case) -> None:
    """Turning every pair input by one phase does what the record declares."""
    turn = cmath.exp(0.7j)

    def turned(x: Tensor) -> Tensor:
        z = torch.complex(*to_double(x.detach()).unbind(-1)) * turn
        return torch.stack((z.real, z.imag), dim=-1).to(x.device, x.dtype)

    expected, _ = case.reference()
    inputs = [turned(x) if k == "pair" else x for x, k in zip(case.inputs, case.kinds, strict=True)]
    if case.record.symmetry == "equivariant":
        expected = [z * turn if z.is_complex() else z for z in expected]
    assert_outputs(case, case(inputs), expected, tolerance(case))


def _moved(case: Case) -> dict[str, bool]:
    """For each parameter that should learn, whether its gradient is other than zero."""
    loss, moved = project(case()), {}
    if loss.requires_grad:
        loss.backward()
    for name, p in case.call.named_parameters():
        if p.requires_grad and p.numel():
            if p.grad is None:
                raise AssertionError(f"{name} has no gradient")
            require(p.grad.isfinite().all(), f"the gradient of {name} is not finite")
            moved[name] = bool(p.grad.any())
    return moved


def parameters_learn(case: Case) -> None:
    """Every parameter gets a gradient, which DDP insists on, and in some sample it is not zero.

    One sample may not be enough: a recurrent cell that starts from no state ignores a weight.
    """
    others = (Case(case.record, s, case.device, case.dtype) for s in case.record.samples)
    stuck = [name for name, moved in _moved(case).items() if not moved]
    while stuck and (other := next(others, None)):
        moved = _moved(other)
        stuck = [name for name in stuck if not moved.get(name)]
    require(not stuck, f"the gradient of {', '.join(stuck)} is zero in every sample")


def bad_input(case: Case) -> None:
    """What is not a pair is refused with the fix, and no buffer changes."""
    index = case.kinds.index("pair")
    good = case.inputs[index].detach()
    buffers = [x.clone() for x in case.call.buffers()]
    for bad, error, fix in (
        (good.to(torch.int16), TypeError, ".float()"),
        (torch.cat((good, good[..., :1]), dim=-1), ValueError, "pairnn.from_real"),
    ):
        try:
            case([*case.inputs[:index], bad, *case.inputs[index + 1 :]])
        except error as refusal:
            require(fix in str(refusal), f"the message does not name {fix}: {refusal}")
        else:
            require(False, f"a {bad.dtype} tensor of shape {tuple(bad.shape)} was accepted")
    require(all(map(torch.equal, case.call.buffers(), buffers)), "a buffer changed")
