"""Rules for what moves values without changing them: views, indexing, joining and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.dims import resolve_dim
from .._core.layout import move_axis
from .._core.types import Pair
from .._core.view import Complex, is_complex
from .._tensor import products, shape
from ..nn import functional
from .kinds import composite, composites, each_part, moves, ours, primitive
from .operands import to_store, viewed


def _sizes(given: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
    """Of a method that takes `(2, 3)`, `2, 3` or `size=(2, 3)` alike."""
    sizes = (*given, *named.values())
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes


def _axis(op: str, x: Pair, dim: int) -> int:
    return resolve_dim(op, dim, x.ndim - 1)


def _cuts(name: str) -> Any:
    """The method of this name, which takes the places to cut at, under any name, and `dim`."""

    def call(x: Pair, places: Any = None, dim: int = 0, **named: Any) -> Any:
        return getattr(x, name)(*(named.values() or [places]), _axis(name, x, dim))

    return call


def _view(x: Pair, *given: Any, **named: Any) -> Pair:
    sizes = _sizes(given, named)
    if any(isinstance(size, torch.dtype) for size in sizes):
        raise TypeError("view: to see the parts as floats, use torch.view_as_real.")
    # The formulas that a compiler traces need not keep torch's memory order.
    return x.reshape(*sizes, 2) if torch.compiler.is_compiling() else x.view(*sizes, 2)


def _squeeze(x: Pair, *given: Any, **named: Any) -> Pair:
    return shape.squeeze(x, _sizes(given, named) if given or named else None)


def _unfold(x: Pair, dimension: int, size: int, step: int) -> Pair:
    if x.ndim == 1:
        return x.unsqueeze(0)[:size]
    return x.unfold(_axis("unfold", x, dimension), size, step).transpose(-2, -1)


def _slice(x: Pair, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Pair:
    return torch.ops.aten.slice.Tensor(x, _axis("slice", x, dim), start, end, step)


def _as_strided(x: Pair, size: Any, stride: Any, storage_offset: int | None = None) -> Pair:
    if x.stride(-1) != 1 or x.storage_offset() % 2:
        raise ValueError("as_strided: the parts of this pair tensor are not side by side.")
    offset = None if storage_offset is None else 2 * storage_offset
    return x.as_strided((*size, 2), (*[2 * step for step in stride], 1), offset)


def _in_order(x: Pair, memory_format: torch.memory_format = torch.contiguous_format) -> Pair:
    if memory_format in (torch.contiguous_format, torch.preserve_format):
        return x.contiguous() if memory_format is torch.contiguous_format else x
    last = x.movedim(1, -2)
    return x if last.is_contiguous() else move_axis(last.contiguous(), -2, 1)


def _with_pair_axis(index: Any) -> tuple[Any, ...]:
    """The last slice keeps an ellipsis, or one index too many, off the pair axis."""
    old_style = isinstance(index, list) and any(
        item is None or item is ... or isinstance(item, (slice, Sequence, Tensor)) for item in index
    )
    return (*index, slice(None)) if old_style or isinstance(index, tuple) else (index, slice(None))


moves("Tensor.view", _view)
moves("reshape", lambda x, *given, **named: x.reshape(*_sizes(given, named), 2))
moves("expand broadcast_to", lambda x, *given, **named: x.expand(*_sizes(given, named), 2))
moves("permute", lambda x, *given, **named: shape.permute(x, _sizes(given, named)))
moves("transpose swapaxes swapdims", shape.transpose)
moves("movedim moveaxis", shape.movedim)
moves("Tensor.T t", lambda x: shape.permute(x, range(x.ndim - 2, -1, -1)))
moves("Tensor.mT", lambda x: shape.transpose(x, -2, -1))
moves("squeeze", _squeeze)
moves("unsqueeze", shape.unsqueeze)
moves("flatten", shape.flatten)
moves("ravel", lambda x: shape.flatten(x.contiguous()))
moves("unflatten", shape.unflatten)
moves("diagonal", products.diagonal)
moves("Tensor.unfold", _unfold)
moves("as_strided", _as_strided)
moves("narrow", lambda x, dim, start, length: x.narrow(_axis("narrow", x, dim), start, length))
moves(
    "select ops.aten.select ops.aten.select.int",
    lambda x, dim, index: x.select(_axis("select", x, dim), index),
)
moves("ops.aten.slice ops.aten.slice.Tensor", _slice)  # as torch.export indexes by a dynamic size
moves("unbind", lambda x, dim=0: x.unbind(_axis("unbind", x, dim)))
moves("chunk unsafe_chunk", lambda x, chunks, dim=0: shape.chunk(x, chunks, dim))
moves("split unsafe_split split_with_sizes", _cuts("split"))
moves("tensor_split", _cuts("tensor_split"))
moves("Tensor.__getitem__", lambda x, index: x[_with_pair_axis(index)])
moves("contiguous", _in_order)
moves("positive Tensor.__pos__", lambda x: x)

ours(shape, "cat stack gather roll")
ours(products, "diag_embed trace")
ours(functional, "pad pixel_shuffle pixel_unshuffle", "F.")

each_part("tril triu diag diagflat rot90 repeat_interleave index_select take take_along_dim")
each_part("masked_select combinations channel_shuffle")
each_part("hstack vstack dstack row_stack column_stack", "TENSORS")
each_part("block_diag cartesian_prod", "*")
each_part("constant_pad_nd", "INPUT pad VALUE")
each_part("index_copy index_add", "INPUT dim index SOURCE")
each_part("index_fill", "INPUT dim index VALUE")
each_part("scatter scatter_add", "INPUT dim index SRC VALUE")
each_part("index_put", "INPUT indices VALUES")
each_part("put", "INPUT index SOURCE")
each_part("masked_scatter", "INPUT mask SOURCE")
each_part("diagonal_scatter select_scatter slice_scatter", "INPUT SRC")


@primitive("Tensor.__setitem__")
def _set_item(input: Tensor, index: Any, value: Any) -> Any:
    if not is_complex(input):
        return NotImplemented
    z: Complex = viewed(input)
    z.stored[_with_pair_axis(index)] = to_store(z, value)
    return None


@primitive("Tensor.copy_")
def _copy(input: Tensor, src: Any, non_blocking: bool = False) -> Any:
    if not is_complex(input):
        return NotImplemented
    z: Complex = viewed(input)
    z.stored.copy_(to_store(z, src).expand_as(z.stored), non_blocking)
    return input


@composite("clone")
def _clone(input: Tensor, *, memory_format: Any = torch.preserve_format) -> Tensor:
    copy = torch.view_as_complex(torch.view_as_real(input.resolve_conj()).clone())
    return copy.contiguous(memory_format=memory_format)


@composite("Tensor.fill_diagonal_")
def _fill_diagonal(input: Tensor, fill_value: Any, wrap: bool = False) -> Any:
    if wrap or input.ndim != 2:
        return NotImplemented
    input.diagonal().fill_(fill_value)
    return input


@composite("flip")
def _flip(input: Tensor, *given: Any, **named: Any) -> Tensor:
    return shape.flip(input, _sizes(given, named))


@composite("Tensor.repeat")
def _repeat(input: Tensor, *given: Any, **named: Any) -> Tensor:
    sizes = _sizes(given, named)
    return torch.view_as_complex(torch.view_as_real(input.resolve_conj()).repeat(*sizes, 1))


@composite("tile")
def _tile(input: Tensor, *given: Any, **named: Any) -> Tensor:
    sizes = _sizes(given, named)
    return input.repeat((*[1] * (input.ndim - len(sizes)), *sizes))


@composite("broadcast_tensors")
def _broadcast(*tensors: Tensor) -> tuple[Tensor, ...]:
    common = torch.broadcast_shapes(*[x.shape for x in tensors])
    return tuple(x.expand(common) for x in tensors)


@composite("meshgrid")
def _meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    vectors = tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors
    axes = list(range(len(vectors)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    shapes = [[-1 if axis == other else 1 for other in range(len(axes))] for axis in axes]
    return torch.broadcast_tensors(*[x.reshape(s) for x, s in zip(vectors, shapes, strict=True)])


def _at_least(*indices: Any) -> Any:
    """`indices[n]` adds the missing axes to a tensor that has n."""

    def rule(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(x := tensors[0], Tensor):
            return x[indices[x.ndim]] if x.ndim < len(indices) else x
        return tuple(map(rule, tensors[0] if len(tensors) == 1 else tensors))

    return rule


composites(
    {
        "Tensor.view_as": lambda input, other: input.view(other.shape),
        "Tensor.reshape_as": lambda input, other: input.reshape(other.shape),
        "Tensor.expand_as": lambda input, other: input.expand(other.shape),
        "Tensor.H": lambda input: input.T.conj(),
        "Tensor.mH adjoint": lambda input: input.mT.conj(),
        "concat concatenate": lambda tensors, dim=0: torch.cat(tensors, dim),
        "Tensor.__reversed__": lambda input: input.flip(0),
        "fliplr": lambda input: input.flip(1),
        "flipud": lambda input: input.flip(0),
        "hsplit": lambda input, sections: input.tensor_split(sections, min(input.ndim - 1, 1)),
        "vsplit": lambda input, sections: input.tensor_split(sections, 0),
        "dsplit": lambda input, sections: input.tensor_split(sections, 2),
        "atleast_1d": _at_least(None),
        "atleast_2d": _at_least((None, None), None),
        "atleast_3d": _at_least((None, None, None), (None, ..., None), (..., None)),
        "alias_copy": lambda input: input.clone(),
        "view_copy": lambda input, size: input.reshape(size).clone(),
        "unfold_copy": lambda input, *args, **kwargs: input.unfold(*args, **kwargs).clone(),
        "linalg.diagonal": lambda A, *, offset=0, dim1=-2, dim2=-1: A.diagonal(offset, dim1, dim2),
    }
)
