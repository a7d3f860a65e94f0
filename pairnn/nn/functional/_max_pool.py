"""Pooling by magnitude, and its inverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from ..._core.checks import check_rank, check_shape
from ..._core.layout import move_axis, split_axis, view_complex, view_pair
from ..._core.operation import operation
from ..._core.paths import is_onnx_export, use_composed
from ..._core.types import Ints, Pair
from ..._kernels import pool as faster
from ..._tensor.modulus import magnitude
from ._indexed_windows import OutputSize, indexed_argmax
from ._pool_windows import fitting_window, output_sizes, window


def _flat(x: Pair) -> Pair:
    """`(N, C, *S, 2)` as `(N, prod(S), C, 2)`: a view, in the convolutions' memory order."""
    return x.movedim(1, -2).flatten(1, -3)


def _unflat(x: Pair, sizes: Sequence[int]) -> Pair:
    return move_axis(split_axis(x, 1, sizes), -2, 1)


def _flat_indices(indices: Tensor) -> Tensor:
    """Indices `(N, C, *S)` to go with `_flat`, the same for both parts."""
    flat = _flat(indices.unsqueeze(-1))
    return flat.expand(*flat.shape[:-1], 2)


def _take(x: Pair, indices: Tensor) -> Pair:
    flat, places = _flat(x), _flat_indices(indices)
    if use_composed(x):  # both parts at once: a gather with a size-2 axis is far slower
        chosen = view_pair(view_complex(flat).gather(1, places[..., 0]))
    else:
        chosen = flat.gather(1, places)
    return _unflat(chosen, indices.shape[2:])


def _maximum(
    rank: int, pool: Callable[..., Any], input: Pair, windows: faster.Windows, return_indices: bool
) -> Pair | tuple[Pair, Tensor]:
    def find(x: Pair) -> Tensor:
        sizes = magnitude(x.detach())
        return indexed_argmax(sizes, windows) if is_onnx_export() else pool(sizes)[1]

    batched = input.ndim == rank + 3
    output, indices = faster.max_pool(find, _take, input if batched else input[None], windows)
    if not batched:
        output, indices = output.squeeze(0), indices.squeeze(0)
    return (output, indices) if return_indices else output


def _fixed(
    rank: int, input: Pair, return_indices: bool, *options: Any
) -> Pair | tuple[Pair, Tensor]:
    op = f"max_pool{rank}d"
    windows = fitting_window(op, rank, input, *options)
    real = getattr(F, op)
    return _maximum(rank, lambda r: real(r, *windows, True), input, windows, return_indices)


def _adaptive(
    rank: int, input: Pair, size: OutputSize, return_indices: bool
) -> Pair | tuple[Pair, Tensor]:
    op = f"adaptive_max_pool{rank}d"
    check_rank(op, input, (rank + 1, rank + 2))
    real, sizes = getattr(F, op), output_sizes(rank, size)
    return _maximum(rank, lambda r: real(r, size, True), input, sizes, return_indices)


def _unpool(
    rank: int,
    input: Pair,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    output_size: Sequence[int] | None,
) -> Pair:
    op = f"max_unpool{rank}d"
    check_rank(op, input, (rank + 1, rank + 2))
    check_shape(op, "indices", indices, input.shape[:-1])
    if input.ndim == rank + 2:
        options = kernel_size, stride, padding, output_size
        return _unpool(rank, input.unsqueeze(0), indices.unsqueeze(0), *options).squeeze(0)
    kernel, steps, widths = window(op, rank, kernel_size, stride, padding)
    size = [(input.shape[2 + i] - 1) * steps[i] + kernel[i] - 2 * widths[i] for i in range(rank)]
    if output_size is not None:
        asked = list(output_size[-rank:])
        if not rank <= len(output_size) <= rank + 2 or any(
            abs(a - b) >= step for a, b, step in zip(asked, size, steps, strict=True)
        ):
            raise ValueError(
                f"{op}: the spatial sizes in `output_size` must differ from {tuple(size)} by less "
                f"than the stride {steps}, but got {tuple(output_size)}. Leave out the pair axis."
            )
        size = asked
    canvas = _flat(move_axis(input.new_zeros((input.shape[0], *size, input.shape[1], 2)), -2, 1))
    return _unflat(canvas.scatter(1, _flat_indices(indices), _flat(input)), size)


@operation
def max_pool1d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value with the largest magnitude in each window of the signal `input`.

    The other arguments are those of `MaxPool1d`. As in torch, `ceil_mode` comes before
    `return_indices` here, and after it in the layer.

    Shape:
        `(N, C, L, 2)` to `(N, C, L_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.functional.max_pool1d(z, 2))
        tensor([[ 0.+3.j, -4.+0.j]])
    """
    return _fixed(1, input, return_indices, kernel_size, stride, padding, ceil_mode, dilation)


@operation
def max_pool2d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value with the largest magnitude in each window of the image `input`.

    The other arguments are those of `MaxPool2d`. As in torch, `ceil_mode` comes before
    `return_indices` here, and after it in the layer.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, H_out, W_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.functional.max_pool2d(z, 2))
        tensor([[[-4.+0.j]]])
    """
    return _fixed(2, input, return_indices, kernel_size, stride, padding, ceil_mode, dilation)


@operation
def max_pool3d(
    input: Pair,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value with the largest magnitude in each window of the volume `input`.

    The other arguments are those of `MaxPool3d`. As in torch, `ceil_mode` comes before
    `return_indices` here, and after it in the layer.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, D_out, H_out, W_out, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.functional.max_pool3d(z, (1, 2, 2)))
        tensor([[[[-4.+0.j]]]])
    """
    return _fixed(3, input, return_indices, kernel_size, stride, padding, ceil_mode, dilation)


@operation
def adaptive_max_pool1d(
    input: Pair, output_size: OutputSize, return_indices: bool = False
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value of largest magnitude in windows that bring `input` to a given size.

    The other arguments are those of `AdaptiveMaxPool1d`, and so are the windows.

    Shape:
        `(N, C, L, 2)` to `(N, C, output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_max_pool1d(z, 2))
        tensor([[ 0.+3.j, -4.+0.j]])
    """
    return _adaptive(1, input, output_size, return_indices)


@operation
def adaptive_max_pool2d(
    input: Pair, output_size: OutputSize, return_indices: bool = False
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value of largest magnitude in windows that bring `input` to a given size.

    The other arguments are those of `AdaptiveMaxPool2d`, and so are the windows.

    Shape:
        `(N, C, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_max_pool2d(z, 1))
        tensor([[[-4.+0.j]]])
    """
    return _adaptive(2, input, output_size, return_indices)


@operation
def adaptive_max_pool3d(
    input: Pair, output_size: OutputSize, return_indices: bool = False
) -> Pair | tuple[Pair, Tensor]:
    """Keep the value of largest magnitude in windows that bring `input` to a given size.

    The other arguments are those of `AdaptiveMaxPool3d`, and so are the windows.

    Shape:
        `(N, C, D, H, W, 2)` to `(N, C, *output_size, 2)`. The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> pairnn.to_complex(pnn.functional.adaptive_max_pool3d(z, 1))
        tensor([[[[-4.+0.j]]]])
    """
    return _adaptive(3, input, output_size, return_indices)


@operation
def max_unpool1d(
    input: Pair,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Pair:
    """Put the values that `max_pool1d` kept back in their places, with zeros between them.

    Args:
        input, indices: The two results of a pool with `return_indices=True`.
        kernel_size, stride, padding: The values that the pool was given.
        output_size: The size to restore, without the pair axis. It must be less than one stride
            from the default, `(L - 1) * stride - 2 * padding + kernel_size`.

    Shape:
        `(N, C, L, 2)` and indices `(N, C, L)` give `(N, C, L_out, 2)`. The batch axis N may be
        absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[1, 3j, -4, 2j]]))
        >>> values, indices = pnn.functional.max_pool1d(z, 2, return_indices=True)
        >>> pairnn.to_complex(pnn.functional.max_unpool1d(values, indices, 2))
        tensor([[ 0.+0.j,  0.+3.j, -4.+0.j,  0.+0.j]])
    """
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


@operation
def max_unpool2d(
    input: Pair,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Pair:
    """Put the values that `max_pool2d` kept back in their places, with zeros between them.

    The arguments are those of `max_unpool1d`.

    Shape:
        `(N, C, H, W, 2)` and indices `(N, C, H, W)` give `(N, C, H_out, W_out, 2)`. The batch axis
        N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[1, 3j], [-4, 2j]]]))
        >>> values, indices = pnn.functional.max_pool2d(z, 2, return_indices=True)
        >>> pairnn.to_complex(pnn.functional.max_unpool2d(values, indices, 2))
        tensor([[[ 0.+0.j,  0.+0.j],
                 [-4.+0.j,  0.+0.j]]])
    """
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


@operation
def max_unpool3d(
    input: Pair,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Pair:
    """Put the values that `max_pool3d` kept back in their places, with zeros between them.

    The arguments are those of `max_unpool1d`.

    Shape:
        `(N, C, D, H, W, 2)` and indices `(N, C, D, H, W)` give `(N, C, D_out, H_out, W_out, 2)`.
        The batch axis N may be absent.

    Examples:
        >>> z = pairnn.from_complex(torch.tensor([[[[1, 3j], [-4, 2j]]]]))
        >>> values, indices = pnn.functional.max_pool3d(z, (1, 2, 2), return_indices=True)
        >>> pairnn.to_complex(pnn.functional.max_unpool3d(values, indices, (1, 2, 2)))
        tensor([[[[ 0.+0.j,  0.+0.j],
                  [-4.+0.j,  0.+0.j]]]])
    """
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)
