"""Reshaping, joining and cutting along logical axes. What is a view in torch is a view here."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.checks import LOGICAL, check_counts, logical_shape
from .._core.dims import resolve_dim, resolve_dims
from .._core.layout import is_channels_last, split_axis
from .._core.operation import operation
from .._core.private import is_jit_tracing
from .._core.types import Ints, Pair


def with_an_axis(x: Pair) -> Pair:
    """A single pair as a vector of one: torch lets dims 0 and -1 address a 0-dim tensor."""
    return x.unsqueeze(0) if x.ndim == 1 else x


def _like_input(result: Pair, input: Pair) -> Pair:
    """Undo `with_an_axis`."""
    return result.squeeze(0) if input.ndim == 1 else result


def _check_fills(op: str, name: str, sizes: Sequence[int], count: int, what: str) -> None:
    """Check that `sizes`, one of which may be -1, hold exactly `count` values."""
    if not isinstance(sizes, Sequence):
        raise TypeError(f"{op}: `{name}` must be a tuple of integers, but got {sizes!r}.")
    for size in sizes:
        check_counts(op, -1, **{name: size})
    known = [size for size in sizes if size != -1]
    if len(sizes) - len(known) > 1:
        raise ValueError(f"{op}: only one size can be -1, but `{name}` is {tuple(sizes)}.")
    held = math.prod(known)
    if not (held == count if len(known) == len(sizes) else held > 0 and count % held == 0):
        raise ValueError(
            f"{op}: `{name}` {tuple(sizes)} does not fit the {count} complex values of {what}. "
            "Give the sizes without the pair axis."
        )


@operation
def reshape(input: Pair, shape: Sequence[int]) -> Pair:
    """Give the same values another shape, without a copy where that is possible.

    Args:
        input: A pair tensor.
        shape: The new shape without the pair axis. One size may be -1, and is then inferred.

    Shape:
        `(*, 2)` to `(*shape, 2)`.

    Examples:
        >>> pairnn.reshape(pairnn.zeros(6), (3, -1)).shape
        torch.Size([3, 2, 2])
    """
    _check_fills("reshape", "shape", shape, math.prod(logical_shape(input)), "`input`")
    return input.reshape(*shape, 2)


@operation
def flatten(input: Pair, start_dim: int = 0, end_dim: int = -1) -> Pair:
    """Merge a run of neighbouring axes into one. The pair axis stays as it is.

    Args:
        input: A pair tensor.
        start_dim, end_dim: The first and the last axis to merge. The pair axis is not counted.

    Shape:
        By default `(*, 2)` to `(n, 2)`, where n is the number of complex values.

    Examples:
        >>> pairnn.flatten(pairnn.zeros(3, 4, 5), start_dim=1).shape
        torch.Size([3, 20, 2])
    """
    x = with_an_axis(input)
    start, end = [resolve_dim("flatten", dim, x.ndim - 1) for dim in (start_dim, end_dim)]
    if start > end:
        raise ValueError(f"flatten: `start_dim` ({start_dim}) comes after `end_dim` ({end_dim}).")
    return x.flatten(start, end)


@operation
def unflatten(input: Pair, dim: int, sizes: Sequence[int]) -> Pair:
    """Split one axis into several.

    Args:
        input: A pair tensor.
        dim: The axis to split. The pair axis is not counted.
        sizes: The sizes of the new axes, whose product is the size of `dim`. One may be -1, and is
            then inferred.

    Shape:
        `(*A, n, *B, 2)` to `(*A, *sizes, *B, 2)`.

    Examples:
        >>> pairnn.unflatten(pairnn.zeros(3, 20), -1, (4, 5)).shape
        torch.Size([3, 4, 5, 2])
    """
    axis = resolve_dim("unflatten", dim, input.ndim - 1)
    _check_fills("unflatten", "sizes", sizes, input.shape[axis], "that dim")
    if len(sizes) == 0:
        raise ValueError("unflatten: `sizes` is empty. To drop an axis, use pairnn.squeeze.")
    if is_jit_tracing():
        return split_axis(input, axis, sizes)
    return input.unflatten(axis, sizes)  # which infers a size of -1 for an empty batch too


@operation
def permute(input: Pair, dims: Sequence[int]) -> Pair:
    """Put the axes in another order, as a view. The pair axis stays last.

    Args:
        input: A pair tensor.
        dims: The new order, which names each axis but the pair axis once.

    Shape:
        Axis k of the result is axis `dims[k]` of `input`.

    Examples:
        >>> pairnn.permute(pairnn.zeros(3, 4, 5), (2, 0, 1)).shape
        torch.Size([5, 3, 4, 2])
    """
    order = resolve_dims("permute", dims, input.ndim - 1)
    if len(order) != input.ndim - 1:
        raise ValueError(
            f"permute: `dims` must name each axis of the logical shape {logical_shape(input)} "
            f"once, but got {dims}. {LOGICAL}"
        )
    return input.permute(*order, input.ndim - 1)


@operation
def transpose(input: Pair, dim0: int, dim1: int) -> Pair:
    """Swap two axes, as a view. To conjugate the values as well, use `adjoint`.

    Args:
        input: A pair tensor.
        dim0, dim1: The axes to swap. The pair axis is not counted.

    Shape:
        The two sizes change places. With dims -2 and -1, `(*, m, n, 2)` gives `(*, n, m, 2)`.

    Examples:
        >>> pairnn.transpose(pairnn.zeros(3, 4, 5), -2, -1).shape
        torch.Size([3, 5, 4, 2])
    """
    rank = max(input.ndim - 1, 1)
    return input.transpose(*[resolve_dim("transpose", dim, rank) for dim in (dim0, dim1)])


@operation
def movedim(input: Pair, source: Ints, destination: Ints) -> Pair:
    """Move axes to new positions, as a view. The other axes keep their order.

    Args:
        input: A pair tensor.
        source: The axis or axes to move. The pair axis is not counted.
        destination: The new position of each.

    Shape:
        The sizes move with their axes. Moving 1 to -1 turns `(N, C, L, 2)` into `(N, L, C, 2)`.

    Examples:
        >>> pairnn.movedim(pairnn.zeros(3, 4, 5), 0, -1).shape
        torch.Size([4, 5, 3, 2])
    """
    rank = max(input.ndim - 1, 1)
    old, new = resolve_dims("movedim", source, rank), resolve_dims("movedim", destination, rank)
    if len(old) != len(new):
        raise ValueError(
            f"movedim: `source` {source} and `destination` {destination} must name the same "
            "number of axes."
        )
    return input.movedim(old, new)


@operation
def squeeze(input: Pair, dim: Ints | None = None) -> Pair:
    """Remove axes of size 1, as a view.

    Args:
        input: A pair tensor.
        dim: The axis or axes to remove if their size is 1, or by default all such axes. The pair
            axis is not counted.

    Shape:
        `(*A, 1, *B, 2)` to `(*A, *B, 2)`.

    Examples:
        >>> pairnn.squeeze(pairnn.zeros(1, 3, 1), -1).shape
        torch.Size([1, 3, 2])
    """
    dims = resolve_dims("squeeze", dim, max(input.ndim - 1, 1))
    axes = tuple([axis for axis in dims if input.shape[axis] == 1])
    return input.squeeze(axes) if axes else input.view(input.shape)  # ONNX cannot squeeze no axis


@operation
def unsqueeze(input: Pair, dim: int) -> Pair:
    """Insert an axis of size 1, as a view.

    Args:
        input: A pair tensor.
        dim: The position of the new axis. -1 puts it just before the pair axis.

    Shape:
        `(*A, *B, 2)` to `(*A, 1, *B, 2)`.

    Examples:
        >>> pairnn.unsqueeze(pairnn.zeros(3), -1).shape
        torch.Size([3, 1, 2])
    """
    return input.unsqueeze(resolve_dim("unsqueeze", dim, input.ndim))


def _check_joinable(op: str, tensors: Sequence[Pair], free: int | None = None) -> None:
    """Check that the tensors have one logical shape, but for axis `free`."""
    first = logical_shape(tensors[0])
    for x in tensors[1:]:
        shape = logical_shape(x)
        if len(shape) != len(first) or any(
            axis != free and size != first[axis] for axis, size in enumerate(shape)
        ):
            exception = "" if free is None else f" except at dim {free}"
            raise ValueError(
                f"{op}: the logical shapes must be equal{exception}, but got {first} and {shape}. "
                f"{LOGICAL}"
            )


@operation
def cat(tensors: Sequence[Pair], dim: int = 0) -> Pair:
    """Join pair tensors along an axis that they already have.

    As in torch, an empty vector can be joined to any shape. So `pairnn.zeros(0)` can be the start
    of a result that grows.

    Args:
        tensors: A list or tuple of pair tensors, whose shapes are equal except along `dim`.
        dim: The axis to join along. The pair axis is not counted.

    Shape:
        `(*A, m, *B, 2)` and `(*A, n, *B, 2)` give `(*A, m + n, *B, 2)`.

    Examples:
        >>> pairnn.cat([torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0]])], dim=-1)
        tensor([[1., 2.],
                [3., 4.]])
    """
    check_counts("cat", **{"len(tensors)": len(tensors)})
    rank = max([x.ndim for x in tensors]) - 1
    axis = resolve_dim("cat", dim, rank)
    if rank > 1:
        # Reshaped rather than dropped, an empty vector still takes part in type promotion.
        shape = list(next(x for x in tensors if x.ndim > rank).shape)
        shape[axis] = 0
        tensors = [x.reshape(shape) if x.ndim == 2 and x.shape[0] == 0 else x for x in tensors]
    _check_joinable("cat", tensors, axis)
    if is_channels_last(tensors[0], rank):  # torch does not recognise this order in a pair tensor
        moved = {0: 0, 1: rank - 1}.get(axis, axis - 1)
        return torch.cat([x.movedim(1, -2) for x in tensors], moved).movedim(-2, 1)
    return torch.cat(list(tensors), axis)


@operation
def stack(tensors: Sequence[Pair], dim: int = 0) -> Pair:
    """Join pair tensors along a new axis.

    Args:
        tensors: A list or tuple of pair tensors of the same shape.
        dim: The position of the new axis. -1 puts it just before the pair axis.

    Shape:
        n tensors `(*A, *B, 2)` give `(*A, n, *B, 2)`.

    Examples:
        >>> pairnn.stack([torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])], dim=-1)
        tensor([[1., 2.],
                [3., 4.]])
    """
    check_counts("stack", **{"len(tensors)": len(tensors)})
    _check_joinable("stack", tensors)
    return torch.stack(list(tensors), resolve_dim("stack", dim, tensors[0].ndim))


@operation
def chunk(input: Pair, chunks: int, dim: int = 0) -> tuple[Pair, ...]:
    """Cut a tensor into a given number of pieces along an axis. The pieces are views.

    An axis of size n gives pieces of size `ceil(n / chunks)`. So the last piece may be smaller, and
    there may be fewer pieces than you asked for.

    Args:
        input: A pair tensor.
        chunks: The largest number of pieces.
        dim: The axis to cut. The pair axis is not counted.

    Shape:
        `(*A, n, *B, 2)` to a tuple of tensors `(*A, size, *B, 2)`.

    Examples:
        >>> pairnn.chunk(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), 2, dim=-1)
        (tensor([[1., 2.]]), tensor([[3., 4.]]))
    """
    check_counts("chunk", chunks=chunks)
    return tuple(input.chunk(chunks, resolve_dim("chunk", dim, input.ndim - 1)))


@operation
def split(tensor: Pair, split_size_or_sections: Ints, dim: int = 0) -> tuple[Pair, ...]:
    """Cut a tensor into pieces of given sizes along an axis. The pieces are views.

    Args:
        tensor: A pair tensor.
        split_size_or_sections: One size for all pieces, of which the last may be smaller; or a list
            of sizes that add up to the size of the axis.
        dim: The axis to cut. The pair axis is not counted.

    Shape:
        `(*A, n, *B, 2)` to a tuple of tensors `(*A, size, *B, 2)`.

    Examples:
        >>> [piece.shape for piece in pairnn.split(pairnn.zeros(7), [3, 4], dim=-1)]
        [torch.Size([3, 2]), torch.Size([4, 2])]
    """
    axis = resolve_dim("split", dim, tensor.ndim - 1)
    sizes, length = split_size_or_sections, tensor.shape[axis]
    if not isinstance(sizes, Sequence):
        check_counts("split", 1 if length > 0 else 0, split_size_or_sections=sizes)
        return tuple(torch.split(tensor, sizes, axis))
    if sum(sizes) != length or any(size < 0 for size in sizes):
        raise ValueError(
            f"split: the sections {tuple(sizes)} must be sizes that add up to {length}, "
            f"the size of dim {dim} in the logical shape {logical_shape(tensor)}. {LOGICAL}"
        )
    return tuple(torch.split(tensor, list(sizes), axis))


@operation
def narrow(input: Pair, dim: int, start: int, length: int) -> Pair:
    """Take a run of consecutive entries along an axis, as a view.

    Args:
        input: A pair tensor.
        dim: The axis. The pair axis is not counted.
        start: The index of the first entry. A negative one counts from the end.
        length: How many entries to take.

    Shape:
        `(*A, n, *B, 2)` to `(*A, length, *B, 2)`.

    Examples:
        >>> pairnn.narrow(torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), -1, 1, 2)
        tensor([[3., 4.],
                [5., 6.]])
    """
    axis = resolve_dim("narrow", dim, input.ndim - 1)
    size = input.shape[axis]
    check_counts("narrow", 0, length=length)
    if start < -size or (start + size if start < 0 else start) + length > size:
        raise ValueError(
            f"narrow: {length} entries from {start} on do not lie within dim {dim} "
            f"of the logical shape {logical_shape(input)}. {LOGICAL}"
        )
    return input.narrow(axis, start, length)


@operation
def gather(input: Pair, dim: int, index: Tensor) -> Pair:
    """Pick values along an axis by their indices.

    For a matrix and `dim=1` it computes `out[i, j] = input[i, index[i, j]]`, as `torch.gather`
    does.

    Args:
        input: A pair tensor.
        dim: The axis that the indices point into. The pair axis is not counted.
        index: An int64 or int32 tensor with the axes of `input`, but no pair axis. Except along
            `dim`, it may not be longer than `input`.

    Shape:
        The result is `(*index.shape, 2)`.

    Examples:
        >>> pairnn.gather(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), -1, torch.tensor([1]))
        tensor([[3., 4.]])
    """
    if not isinstance(index, Tensor) or index.dtype not in (torch.int32, torch.int64):
        got = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"gather: `index` must be a tensor of int64 or int32, but got {got}.")
    both_parts = index.unsqueeze(-1).expand(*index.shape, 2)
    x, picks = with_an_axis(input), with_an_axis(both_parts)
    axis = resolve_dim("gather", dim, x.ndim - 1)
    if picks.ndim != x.ndim or any(
        other != axis and picks.shape[other] > x.shape[other] for other in range(x.ndim)
    ):
        raise ValueError(
            f"gather: `index` must have as many axes as the logical shape {logical_shape(input)}, "
            f"and be no longer along any except dim {dim}, but has shape {tuple(index.shape)}. "
            f"{LOGICAL}"
        )
    return _like_input(x.gather(axis, picks), both_parts)


@operation
def flip(input: Pair, dims: Sequence[int]) -> Pair:
    """Reverse the order of the values along some axes.

    Args:
        input: A pair tensor.
        dims: The axes to reverse. The pair axis is not counted.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.flip(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), [-1])
        tensor([[3., 4.],
                [1., 2.]])
    """
    x = with_an_axis(input)
    return _like_input(x.flip(resolve_dims("flip", dims, x.ndim - 1)), input)


@operation
def roll(input: Pair, shifts: Ints, dims: Ints | None = None) -> Pair:
    """Shift the values along some axes. Those that pass the end come back in at the start.

    Args:
        input: A pair tensor.
        shifts: How many places to shift towards higher indices, with one number for each of `dims`.
        dims: The axis or axes to shift along. The pair axis is not counted. By default the values
            are shifted as one flat list, and then given their shape again.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pairnn.roll(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), 1)
        tensor([[3., 4.],
                [1., 2.]])
    """
    steps = tuple(shifts) if isinstance(shifts, Sequence) else (shifts,)
    given = () if dims is None else tuple(dims) if isinstance(dims, Sequence) else (dims,)
    if len(steps) != max(len(given), 1):
        raise ValueError(f"roll: `shifts` {shifts} must give one shift for each of `dims` {dims}.")
    if not given:
        return flatten(input).roll(steps, 0).reshape(input.shape)
    return input.roll(steps, [resolve_dim("roll", dim, input.ndim - 1) for dim in given])
