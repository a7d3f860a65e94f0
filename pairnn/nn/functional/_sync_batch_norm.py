"""Batch norm over the batches of several processes, with one collective in each pass."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, distributed

from ..._core.devices import has_float64
from ..._core.operation import operation
from ..._core.precision import widen
from ..._core.types import Pair, RealTensor
from ._batch_norm import batch_norm, check_state, update_running
from ._norm import per_channel
from ._norm_modes import centre, get_mode
from ._sums import reduce_over, spread


class _Sum(torch.autograd.Function):
    """The sum over processes, which is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(grad, ctx.group), None


def _gather(tensors: list[Tensor], group: Any) -> list[Tensor]:
    """Every process's `(1, ...)` tensors as `(processes, ...)`, by a sum that any back end has."""
    row = torch.cat([x.flatten() for x in tensors])
    rank, processes = distributed.get_rank(group), distributed.get_world_size(group)
    rows = _Sum.apply(torch.nn.functional.pad(row[None], (0, 0, rank, processes - rank - 1)), group)
    columns = rows.split([x.numel() for x in tensors], dim=1)
    return [c.reshape(-1, *x.shape[1:]) for c, x in zip(columns, tensors, strict=True)]


@operation
def sync_batch_norm(
    input: Pair,
    running_mean: Pair | None,
    running_var: RealTensor | None,
    weight: RealTensor | None = None,
    bias: Pair | None = None,
    training: bool = False,
    momentum: RealTensor | float = 0.1,
    eps: float = 1e-5,
    process_group: Any = None,
    *,
    mode: str = "whiten",
    crelu: bool = False,
) -> Pair:
    """Normalise each channel over the batches of all processes together.

    It gives what `batch_norm` would give if the batches were joined. In training, every process of
    the group must call it, even one whose batch is empty. Outside training, or with a single
    process, it is `batch_norm`.

    Args:
        process_group: The `torch.distributed` group whose processes share their statistics. By
            default it holds all processes.

    The other arguments are those of `batch_norm`.

    Shape:
        `(N, C, *, 2)`, to the same shape. N may differ between the processes.

    Examples:
        >>> z = torch.tensor([[[4.0, 5.0]], [[-2.0, -3.0]]])  # the mean is 1 + i, the variance 25
        >>> pnn.functional.sync_batch_norm(z, None, None, training=True, mode="circular")[:, 0]
        tensor([[ 0.6000,  0.8000],
                [-0.6000, -0.8000]])
    """
    state = running_mean, running_var, weight, bias
    grouped = distributed.is_available() and distributed.is_initialized()
    if not (training and grouped and distributed.get_world_size(process_group) > 1):
        return batch_norm(input, *state, training, momentum, eps, mode=mode, crelu=crelu)
    kind, x = get_mode("sync_batch_norm", mode), widen(input)
    check_state("sync_batch_norm", kind, input, *state, eps)
    count = x.shape[0] * math.prod(x.shape[2:-1])

    def here(values: Tensor) -> Tensor:  # a process with an empty batch must still take part
        return reduce_over(torch.sum, values, [0, *range(2, x.ndim - 1)]) / max(count, 1)

    centred, own_mean = centre(x, here)
    own_variance = kind.variance(centred, here)
    turn = kind.turn(own_variance)
    if turn is not None:
        # Each process measures its values in its own frame, where rounding cannot spoil them. The
        # common frame needs float64, but only for a few numbers in each channel.
        centred = kind.apply(turn, centred)
        turn = turn.double() if has_float64(x.device) else turn
        turned = kind.variance(centred, here).to(turn.dtype)
        own_variance = kind.compose(turn.mT, kind.compose(turned, turn))
    own = [x.new_full((1,), count), own_mean, own_variance]
    counts, means, variances = _gather(own, process_group)
    total = counts.detach().sum().clamp_min(1)

    def across(values: Tensor) -> Tensor:
        shares = (counts.detach() / total).view(-1, *[1] * (values.ndim - 1))
        return (values * shares).sum(0, keepdim=True)

    # The variance of the whole is that within the batches plus that between their means.
    offsets, mean = centre(means, across)
    variance = across(variances) + kind.variance(offsets, across)
    update_running(running_mean, running_var, mean, variance, total, momentum)
    gain = kind.gain(variance, eps)
    if (weight := per_channel(weight, x)) is not None:
        gain = kind.compose(weight, gain)
    offset = kind.apply(gain, offsets[distributed.get_rank(process_group)][None])
    if (bias := per_channel(bias, x)) is not None:
        offset = offset + bias
    if turn is not None:
        gain = kind.compose(gain, turn.mT)
    output = kind.apply(gain.to(x.dtype), centred) + spread(offset.to(x.dtype), x)
    return (output.relu() if crelu else output).to(input.dtype)
