"""Rules for what a tensor says about itself, and for autograd's calls."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.trees import map_tensors
from .._core.types import Pair
from .._core.view import Complex, complex_dtype, pair_of, view_of
from .kinds import moves, register, spellings
from .operands import become, to_store, viewed
from .routing import RULES, natively


def _about(names: str, answer: Any = None) -> None:
    """`answer` of a `Complex`, by default that of its pair. A native tensor speaks for itself."""

    def rule(function: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(input, Complex):
            return function(input, *args, **kwargs)
        if answer is None:
            return function(input.stored, *args, **kwargs)
        return answer(input, *args, **kwargs)

    for name in names.split():
        RULES.update({function: partial(rule, function) for function in spellings(name)})


def _setter(name: str, change: Any) -> None:
    def rule(input: Tensor, value: Any) -> None:
        if isinstance(input, Complex):
            change(input, value)
        else:
            natively(setattr, input, name, value)

    RULES[getattr(Tensor, name).__set__] = rule


def _each(values: Any, dim: int | None) -> Any:
    return values if dim is None else values[dim]


def _is_contiguous(z: Complex, memory_format: Any = torch.contiguous_format) -> bool:
    if memory_format is torch.contiguous_format:
        return z.stored.is_contiguous()
    rank = 4 if memory_format is torch.channels_last else 5
    return z.ndim == rank and z.stored.movedim(1, -2).is_contiguous()


def _length(z: Complex) -> int:
    if z.ndim == 0:
        raise RuntimeError("len() of a pairnn.Complex with no axes")
    return z.shape[0]


def _represent(z: Complex, **options: Any) -> str:
    if type(z.stored) not in (Tensor, torch.nn.Parameter) or z.stored.is_meta:
        return f"Complex(..., size={tuple(z.shape)})"
    return natively(lambda x: repr(x.detach()), z).replace("tensor", "Complex").replace("\n", "\n ")


def _pickled(z: Complex, protocol: int) -> Any:
    """A native tensor, which any program can read, unless it must stay tied to a parameter."""
    if isinstance(z.stored, torch.nn.Parameter):
        return view_of, (z.stored, z.conjugated)
    return natively(lambda x: x.detach().__reduce_ex__(protocol), z)


_about("is_cpu is_cuda is_mps is_xpu is_meta is_sparse is_nested is_quantized is_mkldnn")
_about("Tensor.device Tensor.layout get_device is_pinned is_shared is_inference is_neg is_signed")
_about("requires_grad grad_fn is_leaf retains_grad retain_grad output_nr _version _is_view")
_about("Tensor.data_ptr Tensor.untyped_storage Tensor.nbytes Tensor.record_stream")
_about("Tensor.shape Tensor.size", lambda z, dim=None: _each(z.stored.shape[:-1], dim))
_about(
    "Tensor.stride", lambda z, dim=None: _each(tuple(s // 2 for s in z.stored.stride()[:-1]), dim)
)
_about("Tensor.storage_offset", lambda z: z.stored.storage_offset() // 2)
_about("Tensor.ndim Tensor.dim Tensor.ndimension", lambda z: z.stored.ndim - 1)
_about("numel nelement", lambda z: math.prod(z.stored.shape[:-1]))
_about("Tensor.__len__", _length)
_about("Tensor.dtype", lambda z: complex_dtype(z.stored.dtype))
_about("Tensor.itemsize Tensor.element_size", lambda z: 2 * z.stored.itemsize)
_about("is_complex", lambda z: True)
_about("is_floating_point", lambda z: False)
_about("is_conj", lambda z: z.conjugated)
_about("Tensor.is_contiguous", _is_contiguous)
_about("Tensor.__repr__", _represent)
_about("Tensor.__format__", lambda z, spec: format(z.item() if z.ndim == 0 else repr(z), spec))
_about("Tensor.__dir__", lambda z: dir(type(z)))
_about("Tensor.__deepcopy__", lambda z, memo: view_of(copy.deepcopy(z.stored, memo), z.conjugated))
_about("Tensor.__reduce_ex__", _pickled)

moves("detach", Tensor.detach)
moves("Tensor.data", lambda x: x.data)
for _name in ("cpu", "cuda", "pin_memory"):
    moves(f"Tensor.{_name}", getattr(Tensor, _name))


def _gradient(z: Complex, grad: Pair | None) -> Complex | None:
    """The gradient of `z`, from that of its stored pair."""
    return None if grad is None else view_of(grad, z.conjugated)


def _require_grad(z: Complex, requires_grad: bool = True) -> Tensor:
    if z.stored.requires_grad == requires_grad:
        return z
    return become(z, view_of(z.stored.requires_grad_(requires_grad), z.conjugated))


def _set_grad(z: Complex, grad: Tensor | None) -> None:
    z.stored.grad = None if grad is None else to_store(z, grad)


def _set_data(z: Complex, data: Tensor) -> None:
    z.stored.data = pair_of(data)
    if not torch.compiler.is_compiling():
        become(z, view_of(z.stored))


def _hook(z: Complex, hook: Any) -> Any:
    conjugated = z.conjugated  # the hook must not keep `z`, which keeps it, alive

    def on_pair(grad: Pair) -> Pair | None:
        changed = hook(view_of(grad, conjugated))
        return None if changed is None else pair_of(changed.conj() if conjugated else changed)

    return z.stored.register_hook(on_pair)


_about("Tensor.grad", lambda z: _gradient(z, z.stored.grad))
_about("Tensor.requires_grad_", _require_grad)
_about("Tensor.register_hook", _hook)
_setter("requires_grad", _require_grad)
_setter("grad", _set_grad)
_setter("data", _set_data)


def _targets(inputs: Any) -> Any:
    return map_tensors(lambda x: x.stored if isinstance(x, Complex) else x, inputs)


def _as_pairs(values: Any) -> Any:
    return map_tensors(lambda x: pair_of(x) if x.is_complex() else x, values)


def _grad(outputs: Any, inputs: Any, grad_outputs: Any = None, **options: Any) -> Any:
    grads = torch.autograd.grad(
        _as_pairs(outputs), _targets(inputs), _as_pairs(grad_outputs), **options
    )
    return tuple(
        _gradient(x, grad) if isinstance(x, Complex) else viewed(grad)
        for x, grad in zip(inputs, grads, strict=True)
    )


def _backward(tensors: Any, gradient: Any = None, inputs: Any = None, **options: Any) -> None:
    gradient = _as_pairs(options.pop("grad_tensors", gradient))
    torch.autograd.backward(_as_pairs(tensors), gradient, inputs=_targets(inputs), **options)


register("autograd.grad", _grad)
register("autograd.backward Tensor.backward", _backward)
