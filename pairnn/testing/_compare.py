"""Holding outputs and gradients to the reference, in relative norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ._case import Case, tensors_in, to_double

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
RANDOM_TOLERANCE = 0.25
ENOUGH_FOR_A_POWER = 1000
# For a central difference: its step, and its allowed error. Half precision is too coarse for one.
DIFFERENCES = {torch.float64: (1e-7, 1e-4), torch.float32: (1e-4, 5e-2)}


def require(condition: object, message: str) -> None:
    """`assert`, but one that `python -O` keeps."""
    if not condition:
        raise AssertionError(message)


def tolerance(case: Case, dtype: torch.dtype | None = None) -> float:
    dtype = dtype or case.dtype
    return TOLERANCE[dtype] * (case.record.tolerance if dtype.itemsize == 2 else 1)


def _as_real(x: Tensor) -> Tensor:
    x = to_double(x)
    return torch.stack((x.real, x.imag), dim=-1) if x.is_complex() else x


def comparable(case: Case, outputs: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    """Outputs as real float64 tensors, through the record's summary. `like` is the reference's."""
    require(len(outputs) == len(like), f"{len(outputs)} outputs, expected {len(like)}")
    if case.record.summary is not None:
        native = [
            torch.complex(*to_double(x).unbind(-1))
            if expected.is_complex() and not x.is_complex()
            else to_double(x)
            for x, expected in zip(outputs, like, strict=True)
        ]
        outputs = tensors_in(case.record.summary(*native))
    return [_as_real(x) for x in outputs]


def summarised(case: Case, outputs: list[Tensor]) -> list[Tensor]:
    """What may be differentiated: the outputs, or their summary if they are not unique."""
    if case.record.summary is None:
        return outputs
    return comparable(case, outputs, case.reference()[0])


def assert_close(
    what: str,
    actual: Sequence[Tensor],
    expected: Sequence[Tensor],
    tolerance: float,
    floor: float = 0.0,
) -> None:
    """Each tensor's error is at most `tolerance` times its expected norm or `floor`, if larger."""
    require(len(actual) == len(expected), f"{len(actual)} {what}s, expected {len(expected)}")
    for index, (x, y) in enumerate(zip(actual, expected, strict=True)):
        x, y = _as_real(x.detach()), _as_real(y.detach())
        label = f"{what} {index}"
        require(x.shape == y.shape, f"{label} has shape {tuple(x.shape)}, not {tuple(y.shape)}")
        require(x.dtype == y.dtype, f"{label} has dtype {x.dtype}, not {y.dtype}")
        if not y.is_floating_point():
            require(torch.equal(x, y), f"{label} differs")
            continue
        error, size = float((x - y).norm()), max(float(y.norm()), floor)
        require(
            error <= tolerance * size,
            f"{label} is off by {error / (size or 1):.1e} in relative norm, over {tolerance:.0e}",
        )


def assert_outputs(
    case: Case, outputs: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float
) -> None:
    """Compare with the reference's outputs; random ones by their shape and power."""
    actual, wanted = comparable(case, outputs, expected), comparable(case, expected, expected)
    if case.sample.is_random:
        require([x.shape for x in actual] == [x.shape for x in wanted], "the shapes differ")
        actual, wanted = ([x.square().mean() for x in side] for side in (actual, wanted))
        tolerance = RANDOM_TOLERANCE
    assert_close("output", actual, wanted, tolerance)


def assert_gradients(
    what: str, actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float
) -> None:
    # A gradient that is zero in theory (a bias before a norm) is rounding noise in practice, so
    # small ones are measured against the largest.
    largest = max((float(g.detach().norm()) for g in expected), default=0.0)
    assert_close(what, actual, expected, tolerance, floor=0.2 * largest)


def direction(x: Tensor, seed: int = 0) -> Tensor:
    """A fixed random tensor like `x`, whose values every dtype holds exactly."""
    values = np.random.default_rng(seed).standard_normal(x.numel())  # vmap refuses torch's own
    return torch.from_numpy(values).bfloat16().to(x.device, x.dtype).view(x.shape)


def project(tensors: Sequence[Tensor]) -> Tensor:
    """A scalar that depends on every differentiable value, for taking gradients."""
    reals = [torch.stack((x.real, x.imag), -1) if x.is_complex() else x for x in tensors]
    terms = [(x * direction(x, i)).sum() for i, x in enumerate(reals) if x.is_floating_point()]
    return sum(terms[1:], terms[0]) if terms else torch.zeros(())


def gradients(loss: Tensor, variables: Sequence[Tensor], keep: bool = False) -> list[Tensor]:
    """d loss / d variables, with zeros where there is no path."""
    if not loss.requires_grad:
        return [torch.zeros_like(x) for x in variables]
    return list(torch.autograd.grad(loss, variables, create_graph=keep, materialize_grads=True))


def assert_matches(
    case: Case,
    run: Callable[[Sequence[Tensor]], list[Tensor]] | None = None,
    inputs: Sequence[Tensor] | None = None,
    allowed: float | None = None,
) -> None:
    """`run` (by default the case itself) gives the reference's outputs and gradients."""
    inputs = case.inputs if inputs is None else inputs
    allowed = allowed or tolerance(case)
    expected, exact_variables = case.reference(inputs)
    wanted = gradients(project(comparable(case, expected, expected)), exact_variables)

    def outputs() -> list[Tensor]:
        if case.sample.is_random:
            torch.manual_seed(1)  # the same draws every time
        return (run or case)(inputs)

    def loss(results: list[Tensor]) -> Tensor:
        return project(comparable(case, results, expected))

    results, variables = outputs(), case.variables(inputs)
    assert_outputs(case, results, expected, allowed)
    actual = gradients(loss(results), variables)
    if not case.sample.is_random:
        assert_gradients("gradient", actual, wanted, allowed)
        return
    # The reference draws other numbers, so its gradients share only their power with these.
    for x, y in zip(actual, wanted, strict=True):
        require(x.isfinite().all(), "a gradient is not finite")
        if y.numel() >= ENOUGH_FOR_A_POWER:
            ours, theirs = ([_as_real(g).square().mean()] for g in (x, y))
            assert_close("the power of gradient", ours, theirs, RANDOM_TOLERANCE)
    if case.dtype in DIFFERENCES:
        _assert_slopes(lambda: loss(outputs()), variables, actual, *DIFFERENCES[case.dtype])


def _assert_slopes(
    loss: Callable[[], Tensor],
    variables: Sequence[Tensor],
    grads: Sequence[Tensor],
    step: float,
    tolerance: float,
) -> None:
    """The gradients predict how `loss` changes: along themselves, and in a random direction."""
    floor = 0.2 * max((float(g.norm()) for g in grads), default=0.0)
    for index, (x, grad) in enumerate(zip(variables, grads, strict=True)):
        start, size = x.detach().clone(), float(grad.norm())
        for way in (direction(x, 1), grad * (x.numel() ** 0.5 / (size or 1))):
            ends = []
            for sign in (1, -1):
                x.data.copy_(start + sign * step * way)
                ends.append(loss().detach())
            x.data.copy_(start)
            slope, predicted = (ends[0] - ends[1]) / (2 * step), (grad.conj() * way).real.sum()
            what = f"under the same draws, gradient {index}: slope"
            assert_close(what, [predicted], [slope], tolerance, max(size, floor))
