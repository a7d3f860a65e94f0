"""Changes in place, in a real model that runs on pairs.

Code that may overwrite a real tensor may not overwrite its pair: a complex operation can need other
values for its backward pass than the real one did. And pairnn's layers choose their own memory
order, so a pair may be copied where the real tensor is not. So a write gives the tensor a new,
contiguous pair, and each view that was taken of it is taken again. Only what outlives the call in a
home of its own, as a buffer does, is written to directly.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..._core.types import Pair
from ..._core.view import Complex, view_of
from ..._view.operands import promoted
from .._errors import ConversionError
from .promotion import latest, promote, real_root

_DEEPEST = 24
"""A model that keeps a view of its last result would otherwise build an endless chain of them."""


class Sharing(enum.Enum):
    """When the result of an operation shares the memory of its input."""

    ALWAYS = enum.auto()
    IF_REAL = enum.auto()
    """`view`: in the real model it does, but the pair may have to be copied."""
    BY_STRIDES = enum.auto()
    """`reshape` and its kin, which in the real model too may give a copy."""


class _Link(NamedTuple):
    source: Complex
    take: Callable[[Complex], Complex]
    sharing: Sharing
    shared: bool
    """Whether the two pairs shared their memory at first."""
    with_grad: bool


@dataclass
class _Memory:
    """What a view shares with others. A root is one that has no `origin`."""

    origin: _Link | None = None
    depth: int = 0
    views: WeakValueDictionary[int, Complex] = field(default_factory=WeakValueDictionary)
    has_home: bool = False
    """Whether others reach this root's pair without going through it."""
    is_private: bool = False
    """Whether nothing but this root's views depends on its pair."""
    is_permuted: bool = False
    """Whether the real tensor's axes may lie in memory in another order than their own."""
    rivals: WeakValueDictionary[int, Complex] | None = None
    """The roots that in the real model may or may not share their memory, this one among them."""
    is_written: bool = False
    is_doubtful: bool = False
    """Whether a rival has been written to."""


def _known(x: Any) -> _Memory | None:
    return getattr(x, "_memory", None) if isinstance(x, Complex) else None


def _memory(z: Any) -> _Memory:
    if _known(z) is None:
        z._memory = _Memory()
    return z._memory


def _root(z: Complex) -> Complex:
    while (memory := _known(z)) and memory.origin:
        z = memory.origin.source
    return z


def shares_memory(view: Tensor, source: Tensor) -> bool:
    if view.is_inference():  # torch notes no base there
        return view.untyped_storage() is source.untyped_storage()
    return view is source or view._base is (source if source._base is None else source._base)


def state_view(pair: Pair) -> Complex:
    """The view of a parameter, a buffer or another tensor that the model keeps."""
    z = view_of(pair)
    _memory(z).has_home = True
    return z


def input_view(pair: Pair) -> Complex:
    z = view_of(pair)
    _memory(z).is_permuted = not pair.is_contiguous()
    return z


def was_written(z: Complex) -> bool:
    return _memory(z).is_written


def is_doubtful(x: Any) -> bool:
    return _known(x) is not None and _memory(_root(x)).is_doubtful


def usable(x: Any) -> Any:
    """`latest(x)`, if its values are known."""
    if is_doubtful(x := latest(x)):
        raise ConversionError(
            "The model changes a tensor in place, and then reads another that `reshape`, `flatten` "
            "or `contiguous` may or may not have made a copy of: that depends on the order of the "
            "real tensor's memory. Use `clone` there, or the operation that is not in place."
        )
    return x


def follow_order(operands: Sequence[Any], result: Any) -> None:
    """torch's elementwise operations lay their result out as their operands are."""
    if isinstance(result, Complex) and _known(result) is None:
        for x in operands:
            if (memory := _known(x)) and memory.is_permuted and x.stored.ndim == result.stored.ndim:
                _memory(result).is_permuted = True


def link(
    view: Complex,
    source: Complex,
    take: Callable[[Complex], Complex],
    sharing: Sharing,
    permutes: bool = False,
    shared: bool | None = None,
) -> None:
    """Note that `view` is `take(source)`, which in the real model is, or may be, a view."""
    if _memory(source).depth >= _DEEPEST:
        keep(source)
        view._stored, shared = take(source).stored, None
    if shared is None:
        shared = sharing is Sharing.ALWAYS or shares_memory(view.stored, source.stored)
    own, root = _memory(view), _root(source)
    own.is_permuted = (permutes or _memory(source).is_permuted) and shared
    if _memory(root).has_home:  # its memory is laid out as the real model's, and does the rest
        own.has_home = shared
        if sharing is Sharing.IF_REAL and not shared:
            _make_rivals(root, view)
        return
    own.origin = _Link(source, take, sharing, shared, torch.is_grad_enabled())
    own.depth, _memory(source).views[id(view)] = _memory(source).depth + 1, view
    _memory(root).is_private &= shared and sharing is not Sharing.BY_STRIDES


def contiguous(z: Complex) -> Complex:
    """The layers would undo a copy, so none is made until something is written."""

    def take(z: Complex) -> Complex:
        return view_of(z.stored.contiguous())

    view = take(z) if _memory(_root(z)).has_home else view_of(z.stored)
    link(view, z, take, Sharing.BY_STRIDES, shared=z.stored.is_contiguous())
    _memory(view).is_permuted = False
    return view


def _cut(z: Complex) -> None:
    memory = _memory(z)
    if memory.origin:
        del _memory(memory.origin.source).views[id(z)]
    memory.origin, memory.depth = None, 0


def _make_rivals(a: Complex, b: Complex) -> None:
    group = WeakValueDictionary({id(a): a, id(b): b})
    for z in a, b:
        group |= _memory(z).rivals or {}
    for z in group.values():
        _memory(z).rivals = group


def _rebind(z: Complex, pair: Pair) -> None:
    """Give `z` a pair that is laid out as torch's results are, which shows what is a view of it."""
    z._stored = pair
    for view in list(_memory(z).views.values()):
        origin: Any = _memory(view).origin
        with torch.set_grad_enabled(origin.with_grad):
            new = origin.take(z).stored
        root, shared = _root(z), origin.sharing is Sharing.ALWAYS or shares_memory(new, pair)
        if origin.sharing is Sharing.BY_STRIDES:
            is_unknown = _memory(root).is_permuted and (shared or origin.shared)
        else:
            is_unknown = not shared
        if shared and not is_unknown:
            _rebind(view, new)
            continue
        _cut(view)
        if is_unknown:
            _make_rivals(root, view)


def as_view(x: Tensor) -> Complex:
    """The view that stands for `x` from here on, which may have begun as `torch.zeros(...)`."""
    if not isinstance(latest(x), Complex):
        root = real_root(x)
        _memory(promote(root)).is_permuted = not root.is_contiguous()
    return latest(x)


def _own_root(z: Complex) -> Complex:
    """The root of `z`, once its pair is one that can be written to."""
    while not ((memory := _memory(root := _root(z))).has_home or memory.is_private):
        with torch.enable_grad():
            _rebind(root, root.stored.clone(memory_format=torch.contiguous_format))
        memory.is_private = True
    return root


def _note_write(root: Complex) -> None:
    _memory(root).is_written = True
    for rival in (_memory(root).rivals or {}).values():
        _memory(rival).is_doubtful |= rival is not root


def keep(x: Tensor) -> Pair:
    """The pair of `x`, for a home. What is written to `x` and its views reaches it there."""
    _memory(_own_root(z := as_view(x))).has_home = True
    return z.stored


def writable(x: Tensor) -> Pair:
    """The pair of `x`, in memory that nothing but `x` and its relatives depends on."""
    _note_write(_own_root(z := as_view(x)))
    return z.stored


def before_write(x: Tensor) -> Tensor:
    """The values of `x`, in memory that a backward pass will still find after a write to `x`."""
    if not isinstance(x, Complex) or not torch.is_grad_enabled() or _known(x) is None:
        return x
    root = _memory(_root(x))
    is_direct = root.has_home or (root.is_private and _memory(x).origin is not None)
    return view_of(x.stored.clone()) if is_direct else x


def overwrite(x: Tensor, value: Tensor) -> Tensor:
    """Give `x` this value."""
    if not isinstance(x, Complex) and not (isinstance(value, Complex) and x.is_floating_point()):
        return x.copy_(value.stored[..., 0] if isinstance(value, Complex) else value)
    z = as_view(x)
    pair, memory = promoted(value, z.stored.dtype), _memory(z)
    if pair is z.stored:
        return z
    keeps_history = z.stored.requires_grad and not torch.is_grad_enabled()
    if keeps_history or memory.origin or memory.has_home:
        # The ONNX exporter drops the broadcast that `copy_` would do by itself.
        writable(z).copy_(pair.expand_as(z.stored))
    else:
        _rebind(z, pair.contiguous() if memory.views else pair)
        memory.is_private = False
        _note_write(z)
    return z


def _leave_family(z: Complex) -> None:
    """Have `z` and its relatives share memory from here on by their pairs alone."""
    keep(z)
    for x in (z, *_memory(z).views.values()):
        _cut(x)
        _memory(x).has_home = True


def rearrange(z: Tensor, view: Tensor) -> Tensor:
    """Make `z` this view of itself, as `unsqueeze_` does."""
    z, view = as_view(z), as_view(view)
    _leave_family(z)
    z._stored, _memory(z).is_permuted = view.stored, _memory(view).is_permuted
    return z


def set_data(x: Tensor, value: Tensor) -> None:
    """`x.data = value`: it moves into the memory of `value`, and its views stay behind."""
    _leave_family(z := as_view(x))
    z.stored.data = keep(value) if isinstance(value, Complex) else promoted(value, value.dtype)
