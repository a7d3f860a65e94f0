"""The class of `as_complex`'s results. The rules for operations on it are in `pairnn._view`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from . import private
from .conjugates import refuse_lost_writes, stand_ins
from .layout import aligned, join, parts
from .paths import is_eager, is_real_only, is_tracing
from .types import Pair

_PLAIN = (Tensor, torch.nn.Parameter)


class Complex(Tensor):
    """A pair tensor, seen as the complex tensor that it stands for. `as_complex` makes one.

    It has a logical `shape` and a complex `dtype`, and torch's operators, functions and methods
    treat it as they treat a native complex tensor. They compute on the pair, so storage and
    gradients stay floats. An operation that cannot be done raises an error that names it.

    Examples:
        >>> z = pairnn.as_complex(torch.tensor([[3.0, 4.0]]))
        >>> isinstance(z, pairnn.Complex), z.shape, z.abs()
        (True, torch.Size([1]), tensor([5.]))
    """

    _route: ClassVar[Callable[[Any, Any, dict[str, Any]], Any]]
    """Carries out a torch call. `pairnn._view` sets it, since the rules need the layers."""

    _stored: Pair
    conjugated: bool
    """Whether the values are the conjugates of the stored ones: `conj()` is a view, as in torch."""
    _from_function: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Complex: make one from a pair tensor x with pairnn.as_complex(x).")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _outside_graph(Complex._route)(func, args, kwargs or {})
        return Complex._route(func, args, kwargs or {})

    @property
    def stored(self) -> Pair:
        """The pair tensor that holds the memory and the gradient."""
        if stand_ins:
            refuse_lost_writes()
        if self._from_function and not private.maybe_in_custom_function():
            # An autograd.Function that returned this object has put its history there, not on the
            # pair.
            with private.no_interception():
                if self.grad_fn is not None:
                    self._stored = self._pair_with_history()
            self._from_function = False
        return self._stored

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):  # torch's setters of these never ask `__torch_function__`
            sign = -1 if name == "imag" and self.conjugated else 1
            self.stored[..., int(name == "imag")] = sign * value
        else:
            super().__setattr__(name, value)

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        """As `Tensor.set_`, by which files are loaded. That too never asks `__torch_function__`."""
        dtype, device = self.dtype, self.device
        with private.no_interception():
            native = torch.empty(0, dtype=dtype, device=device).set_(*args, **kwargs)
            torch.utils.swap_tensors(self, view_of(native_pair(native)))
        return self

    def _pair_with_history(self) -> Pair:
        raise _refuse("A torch.autograd.Function")


class _Native(Complex):
    """A `Complex` that also *is* torch's complex view of the pair.

    So the parts of torch that never ask `__torch_function__` (TorchScript, `autograd.Function`,
    `vmap`) get the right values and gradients from it.
    """

    __module__ = "torch"  # opt_einsum and its kin pick their back end by this

    def _pair_with_history(self) -> Pair:
        return native_pair(self.conj() if self.conjugated else self)


def _outside_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo cannot trace the view. `from_native` is the way to compile such code whole."""
    return torch.compiler.disable(function)


def _refuse(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} needs a native complex tensor, but this pairnn.Complex has none behind it: that "
        "is so in half precision, inside real_only, and while compiling or exporting. Pass the "
        "pair, pairnn.from_complex(z), or run the code through pairnn.convert.from_native."
    )


class _Shell(Complex):
    """A `Complex` for which torch can have no view of its own. It refuses those parts of torch."""

    __module__ = "torch"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise _refuse(f"{func}, called from TorchScript, torch.func or C++,")

    @property
    def stored(self) -> Pair:
        pair = super().stored
        lost = private.maybe_in_custom_function() and not torch.is_inference_mode_enabled()
        if lost and not self._from_function and pair.requires_grad:
            raise _refuse("A torch.autograd.Function")
        return pair


def complex_dtype(part: torch.dtype) -> torch.dtype:
    """bfloat16 parts have no complex dtype in every torch, so they pass for complex64."""
    return torch.complex64 if part is torch.bfloat16 else part.to_complex()


def view_of(pair: Pair, conjugated: bool = False) -> Complex:
    """`as_complex` of a checked pair."""
    if torch.compiler.is_dynamo_compiling():
        return _outside_graph(view_of)(pair, conjugated)
    with private.no_interception():
        z: Any = None
        usual = type(pair) in _PLAIN and pair.dtype.itemsize > 2 and (pair.is_cpu or pair.is_cuda)
        if usual and not is_real_only() and not is_tracing():
            try:
                native = torch.view_as_complex(pair)
            except RuntimeError:  # an odd offset or stride
                pass
            else:
                private.hide_from_dynamo(_Native)
                z = (native.conj() if conjugated else native).as_subclass(_Native)
        if z is None:
            z = private.empty_shell(_Shell, complex_dtype(pair.dtype), pair)
    inside = private.maybe_in_custom_function()
    vars(z).update(_stored=pair, conjugated=conjugated, _from_function=inside)
    return z


def native_pair(z: Tensor) -> Pair:
    """The memory of a native complex tensor as a pair. A lazy conjugate is copied."""
    pair = torch.view_as_real(z.resolve_conj())
    if is_eager(pair) and pair.grad_fn is not None:
        # The backward of view_as_real refuses a gradient that starts at an odd storage offset.
        pair.grad_fn.register_prehook(
            lambda grads: None if grads[0] is None else (aligned(grads[0]),)
        )
    return pair


def pair_of(z: Tensor) -> Pair:
    """The values of a `Complex` or a native complex tensor; a view unless it is a conjugate."""
    if not isinstance(z, Complex):
        return native_pair(z)
    if torch.compiler.is_dynamo_compiling():
        return _outside_graph(pair_of)(z)
    if not z.conjugated:
        return z.stored
    re, im = parts(z.stored)
    return join(re, -im)


def is_complex(value: object) -> bool:
    """Whether this is a `Complex` or a native complex tensor."""
    return isinstance(value, Complex) or (isinstance(value, Tensor) and value.is_complex())
