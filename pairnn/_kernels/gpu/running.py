"""The update of a norm's running statistics."""

import math

import triton
import triton.language as tl
from torch import Tensor

from .launching import launch
from .tiles import own_block

CHANNELS = tl.constexpr(32)


@triton.jit
def _average(batch, samples, channels, SIZE: tl.constexpr):
    """Over the first axis of `(samples, channels, SIZE)`. Also the offsets within one sample."""
    at = own_block(CHANNELS)[:, None] * SIZE + tl.arange(0, SIZE)
    inside = at < channels * SIZE
    total = tl.full((CHANNELS, SIZE), 0, tl.float64)
    for _ in range(samples):
        total += tl.load(batch + at, inside, 0.0).to(tl.float64)
        batch += channels * SIZE
    return (total / samples).to(tl.float32), at, inside


@triton.jit
def _towards(running, at, inside, batch, momentum):
    old = tl.load(running + at, inside, 0.0).to(tl.float32)
    new = old + momentum * (batch - old)
    if running.dtype.element_ty == tl.float16:  # saturate, in a way that leaves a covariance one
        new *= tl.minimum(65504.0 / tl.max(tl.abs(new), 1, keep_dims=True), 1.0)
    tl.store(running + at, new, inside)


@triton.jit(do_not_specialize=["samples"])
def _update(
    running_mean,
    running_var,
    mean,
    variance,
    samples,
    channels,
    unbias,
    momentum,
    stored,
    SIZE: tl.constexpr,
):
    if stored is not None:
        momentum = tl.load(stored).to(tl.float32)
    power, at, inside = _average(variance, samples, channels, SIZE)
    finite = tl.abs(tl.sum(power * unbias, 1, keep_dims=True)) < float("inf")
    _towards(running_var, at, inside & finite, power * unbias, momentum)
    centre, at, inside = _average(mean, samples, channels, 2)
    _towards(running_mean, at, inside & finite, centre, momentum)


def update(
    running_mean: Tensor,
    running_var: Tensor,
    mean: Tensor,
    variance: Tensor,
    count: int,
    momentum: float,
    stored: Tensor | None,
) -> None:
    """All are dense. A momentum that is `stored` on the device overrides the number."""
    channels = len(running_mean)
    sizes = mean.numel() // running_mean.numel(), channels
    numbers = count / (count - 1), momentum, stored, running_var.numel() // channels
    programs = math.ceil(channels / CHANNELS.value)
    launch(_update, programs, running_mean, running_var, mean, variance, *sizes, *numbers)
