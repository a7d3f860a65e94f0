"""Norms that keep running statistics: batch norm and instance norm."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from ..._core.checks import LOGICAL, check_shape, check_size, logical_shape
from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Pair, RealTensor
from ..._kernels import norm as faster
from ._norm import check_affine, check_channels, mean_over, per_channel
from ._norm_modes import Average, Mode, get_mode, normalise, rescale


def check_state(
    op: str,
    mode: Mode,
    input: Pair,
    running_mean: Pair | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Pair | None,
    eps: float,
) -> None:
    check_channels(op, input)
    for state in (running_mean, weight):
        if state is not None:
            check_size(op, input, 1, state.shape[0], "channels")
    channels = input.shape[1]
    check_affine(op, mode, (channels,), weight, bias, eps)
    check_shape(op, "running_mean", running_mean, (channels, 2))
    check_shape(op, "running_var", running_var, (channels, *mode.tail))
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: give both `running_mean` and `running_var`, or neither.")


def normalise_channels(
    mode: Mode, average: Average, eps: float, x: Pair, weight: Tensor | None, bias: Pair | None
) -> tuple[Pair, Pair, Tensor]:
    """`normalise` of `(N, C, *S, 2)`, with a weight and a bias for each channel."""
    return normalise(mode, average, eps, x, per_channel(weight, x), per_channel(bias, x))


def _towards(
    running_mean: Pair,
    running_var: Tensor,
    mean: Pair,
    variance: Tensor,
    count: int | Tensor,
    momentum: float | Tensor,
) -> None:
    unbiased = variance.detach().reshape(running_var.shape) * count / (count - 1)
    # One overflowed batch, which GradScaler expects now and then, must not spoil them for good.
    finite = unbiased.reshape(len(unbiased), -1).sum(1, keepdim=True).isfinite()
    for running, batch in ((running_mean, mean.detach().reshape(-1, 2)), (running_var, unbiased)):
        old, batch = running.to(batch.dtype).reshape(len(batch), -1), batch.reshape(len(batch), -1)
        new = (1 - momentum) * old + momentum * batch  # at 1, `old` cannot round a faint batch away
        if running.dtype == torch.float16:  # saturate, in a way that leaves a covariance one
            new = new * (torch.finfo(torch.float16).max / new.abs().amax(1, True)).clamp_max(1)
        running.copy_(torch.where(finite, new, old).view_as(running))


def update_running(
    running_mean: Pair | None,
    running_var: Tensor | None,
    mean: Pair,
    variance: Tensor,
    count: int | Tensor,
    momentum: float | Tensor,
    by_sample: bool = False,
) -> None:
    """Move towards a batch's statistics over `count` values, except where they are not finite."""
    if running_mean is not None and running_var is not None:
        tensors = running_mean, running_var, mean, variance
        faster.update_running(_towards, *tensors, count, momentum, by_sample)


def _with_running(
    op: str,
    mode: Mode,
    x: Pair,
    running_mean: Pair | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Pair | None,
    eps: float,
    crelu: bool,
) -> Pair:
    if running_mean is None or running_var is None:
        raise ValueError(
            f"{op}: evaluation needs `running_mean` and `running_var`, because it does not measure "
            "the input's own statistics."
        )

    def formula(x: Pair, weight: Tensor | None, bias: Pair | None) -> tuple[Pair, Pair, Tensor]:
        mean, variance = running_mean.to(x.dtype), running_var.to(x.dtype)
        centre, power, weight, bias = (per_channel(t, x) for t in (mean, variance, weight, bias))
        assert centre is not None
        assert power is not None
        return rescale(mode, x - centre, power, weight, bias, eps), mean, variance

    arguments = formula, x, weight, bias, mode, eps, crelu
    return faster.channel_norm(*arguments, mean=running_mean, variance=running_var)[0]


def _untouched(mode: Mode, x: Pair, weight: Tensor | None, bias: Pair | None) -> Pair:
    """The output for an empty batch, which has no statistics but must reach every parameter."""
    x, weight, bias = widen(x), per_channel(weight, x), per_channel(bias, x)
    output = x.clone() if weight is None else mode.apply(weight, x)
    return output if bias is None else output + bias


@operation
def batch_norm(
    input: Pair,
    running_mean: Pair | None,
    running_var: RealTensor | None,
    weight: RealTensor | None = None,
    bias: Pair | None = None,
    training: bool = False,
    momentum: RealTensor | float = 0.1,
    eps: float = 1e-5,
    *,
    mode: str = "whiten",
    crelu: bool = False,
) -> Pair:
    """Normalise each channel over the batch, to mean 0 and a mean power of 1.

    It computes `weight G (z - mean) + bias`, where z is the vector of a value's two parts, and V is
    their 2 by 2 covariance matrix. The gain G depends on `mode`:

    | `mode` | G | `weight` and `running_var` |
    |---|---|---|
    | `"whiten"` | `(2 (V + eps I))^(-1/2)` | `(C, 2, 2)` |
    | `"split"` | `(2 (diag(V) + eps))^(-1/2)` | `(C, 2)` |
    | `"circular"` | `(trace(V) + eps)^(-1/2)` | `(C,)` |

    Args:
        input: A pair tensor.
        running_mean, running_var: The running statistics. In training they are updated in place,
            and may both be `None`.
        weight, bias: An optional real weight and complex bias for each channel.
        training: Whether to normalise with the statistics of this batch, rather than the running
            ones.
        momentum: How far the running statistics move:
            `new = (1 - momentum) * old + momentum * batch`.
        eps: A small number that is added to the variance.
        mode: `"whiten"` removes the correlation between the parts, `"split"` normalises each part
            alone, and `"circular"` divides both by one scale.
        crelu: Whether to apply `CReLU` to the result. That equals a separate `CReLU`, but on the
            CPU it takes less time and memory.

    Shape:
        `(N, C, *, 2)`, to the same shape. `bias` and `running_mean` are `(C, 2)`.

    Examples:
        >>> z = torch.tensor([[[4.0, 5.0]], [[-2.0, -3.0]]])  # the mean is 1 + i, the variance 25
        >>> pnn.functional.batch_norm(z, None, None, training=True, mode="circular")[:, 0]
        tensor([[ 0.6000,  0.8000],
                [-0.6000, -0.8000]])
    """
    op, kind, x = "batch_norm", get_mode("batch_norm", mode), input
    check_state(op, kind, input, running_mean, running_var, weight, bias, eps)
    if not training:
        output = _with_running(op, kind, x, running_mean, running_var, weight, bias, eps, crelu)
        return output.to(input.dtype)
    count = x.shape[0] * math.prod(x.shape[2:-1])
    if count == 0:
        return _untouched(kind, x, weight, bias).to(input.dtype)
    if count == 1:
        raise ValueError(
            "batch_norm: Expected more than 1 value per channel when training, got logical shape "
            f"{logical_shape(input)}. Use a larger batch, or eval(). {LOGICAL}"
        )
    formula = partial(normalise_channels, kind, mean_over([0, *range(2, x.ndim - 1)]), eps)
    output, mean, variance = faster.channel_norm(formula, x, weight, bias, kind, eps, crelu)
    update_running(running_mean, running_var, mean, variance, count, momentum)
    return output.to(input.dtype)


@operation
def instance_norm(
    input: Pair,
    running_mean: Pair | None = None,
    running_var: RealTensor | None = None,
    weight: RealTensor | None = None,
    bias: Pair | None = None,
    use_input_stats: bool = True,
    momentum: RealTensor | float = 0.1,
    eps: float = 1e-5,
    *,
    mode: str = "circular",
    crelu: bool = False,
) -> Pair:
    """Normalise each channel of each sample, to mean 0 and a mean power of 1.

    By default it computes `weight * (z - mean) / sqrt(var + eps) + bias`, where `var` is the mean
    of `|z - mean|^2` over the channel's positions.

    Args:
        use_input_stats: Whether to normalise with each sample's own statistics, rather than the
            running ones. If so, any running statistics move towards the average of the samples'.
        mode: As in `batch_norm`, but the default is `"circular"`.

    The other arguments are those of `batch_norm`.

    Shape:
        `(N, C, *S, 2)` with at least one spatial axis S, to the same shape.

    Examples:
        >>> z = torch.tensor([[[[4.0, 5.0], [-2.0, -3.0]]]])  # the mean is 1 + i, the variance 25
        >>> pnn.functional.instance_norm(z)[0, 0]
        tensor([[ 0.6000,  0.8000],
                [-0.6000, -0.8000]])
    """
    op, kind, x = "instance_norm", get_mode("instance_norm", mode), input
    check_channels(op, input, rank=3)
    check_state(op, kind, input, running_mean, running_var, weight, bias, eps)
    if not use_input_stats:
        output = _with_running(op, kind, x, running_mean, running_var, weight, bias, eps, crelu)
        return output.to(input.dtype)
    if x.numel() == 0:
        return _untouched(kind, x, weight, bias).to(input.dtype)
    count = math.prod(x.shape[2:-1])
    if count == 1:
        raise ValueError(
            "instance_norm: Expected more than 1 spatial element when training, got logical shape "
            f"{logical_shape(input)}. Use a larger input, or GroupNorm. {LOGICAL}"
        )
    formula = partial(normalise_channels, kind, mean_over(range(2, x.ndim - 1)), eps)
    options = kind, eps, crelu
    output, mean, var = faster.channel_norm(formula, x, weight, bias, *options, groups=x.shape[1])
    update_running(running_mean, running_var, mean, var, count, momentum, by_sample=True)
    return output.to(input.dtype)
