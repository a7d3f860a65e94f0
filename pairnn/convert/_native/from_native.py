"""From a model written for complex dtypes to one that runs the same code on pairs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.private import ScriptModule
from ..._core.trees import held
from ..._core.view import is_complex, view_of
from ..._intercept import Interceptor
from ..._tensor.boundary import from_complex
from ...nn._base import Function, as_module
from .._errors import ConversionError, refusal
from .._example import Example
from .._runtime.declared import Shapes, by_name, has_pair_axis, note, note_stored
from .._runtime.module import Converted, make_converted
from .._runtime.record import Record
from .._runtime.stores import Store, use_stores
from .._tree import alterations, as_state, copy_with, is_stock_layer, named_state, place, twin
from .check import check, observe
from .module import FromNative, forward_of


class _Seen(Interceptor):
    """What the modules of `model`, a copy that is run once, are given. It must be entered too."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.shapes = model, dict[str, Shapes]()
        self.saw_complex, self.met_complex = False, set[str]()
        for path, module in model.named_modules():
            hook = partial(self._given, path)
            module.register_forward_pre_hook(hook, with_kwargs=True, prepend=True)
            module.register_forward_hook(partial(self._gave, path), with_kwargs=True)

    def _given(self, path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        note(self.shapes.setdefault(path, {}), "forward", by_name(forward_of(module), args, kwargs))

    def _gave(self, path: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        note_stored(self.shapes[path], "forward", by_name(forward_of(module), args, kwargs))
        if any(x.is_complex() for x in held((args, kwargs, output))):
            self.met_complex.add(path)

    def intercept(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        self.saw_complex |= is_complex(result)
        return result


def from_native(
    model: Callable[..., Any],
    example: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Run a module or function that was written for complex dtypes on pair tensors, unchanged.

    The result takes and returns a pair wherever the original has a complex tensor, and all its
    parameters and buffers are floats. It runs the original's own code, with its branches, loops and
    methods, and loads the original's checkpoints. The original is untouched.

    On the example, the two must agree within 1e-4. A larger difference passes if it is at most 30
    times what a rounding error in the inputs and weights does to the original.

    Args:
        model: A module or a function.
        example: A native input, or a tuple of them. Their dtypes say which inputs are complex, and
            the result is checked against the original on them, gradients included. Their sizes are
            not built in. With no example, every floating-point input is a pair.
        example_kwargs: The example's keyword arguments.

    Raises:
        ConversionError: If the original fails on the example, or the result differs from it.

    Examples:
        >>> from pairnn.convert import from_native
        >>> def denoise(image, threshold):
        ...     spectrum = torch.fft.fft2(image)
        ...     spectrum[spectrum.abs() < threshold] = 0
        ...     return torch.fft.ifft2(spectrum)
        >>> model = from_native(denoise, (torch.randn(8, 8, dtype=torch.complex64), 0.5))
        >>> model(pairnn.randn(5, 6), 0.5).shape
        torch.Size([5, 6, 2])
    """
    original = as_module("from_native", model)
    if isinstance(original, Converted):
        return twin(original, Tensor.clone)
    _refuse_what_cannot_run(original)
    with torch.inference_mode(False):
        if example is None and example_kwargs is None:
            return _convert(original, None)
        args = () if example is None else example if type(example) is tuple else (example,)
        given = Example(args, dict(example_kwargs or {}))
        seen = _Seen(twin(original, Tensor.clone))
        with seen:
            expected = observe(seen.model, given)
        if not seen.saw_complex and any(
            x.is_floating_point() and has_pair_axis(x) for x in held(given)
        ):
            raise ConversionError(
                "from_native: no complex tensor appears when the model runs on the example. If the "
                "example holds pairs, give pairnn.to_complex of them."
            )
        result = _convert(original, seen)
        check(original, result, given, expected)
        return result


def _refuse_what_cannot_run(model: nn.Module) -> None:
    problems = []
    for name, module in model.named_modules():
        state = named_state(module, recurse=False).values()
        if any(map(nn.parameter.is_lazy, state)):
            problems.append(f"{place(name, module)}: is lazy; run the model once")
        elif isinstance(module, ScriptModule):
            problems.append(f"{place(name, module)}: is TorchScript; pass the Python module")
        elif "forward" in vars(module) and (module is model or hasattr(module, "_orig_mod")):
            problems.append(f"{place(name, module)}: {alterations(module)[-1]}")
    if problems:
        raise refusal(f"from_native: cannot convert {type(model).__name__}.", problems)


def _has_complex_state(module: nn.Module) -> bool:
    return any(x.is_complex() for x in named_state(module).values())


def _copy_on_pairs(original: nn.Module) -> nn.Module:
    """A copy that has a view of a new pair for each complex tensor, wherever it had that tensor."""

    def stand_in(x: Tensor) -> Tensor:
        new = as_state((from_complex(x.detach()) if x.is_complex() else x.detach()).clone(), x)
        new = view_of(new) if x.is_complex() else new
        for hook in (x._backward_hooks or {}).values():
            new.register_hook(hook)
        return new

    return copy_with(original, {id(x): stand_in(x) for x in named_state(original).values()})


def _convert(original: nn.Module, seen: _Seen | None) -> nn.Module:
    root = _copy_on_pairs(original)
    for (name, source), module in zip(original.named_modules(), root.modules(), strict=True):
        seen_real = seen is not None and name in seen.shapes and name not in seen.met_complex
        if not name or _may_meet_complex(source, not seen_real):
            example = None if seen is None else seen.shapes.get(name, {})
            make_converted(module, FromNative, Record(type(source), not name, example))
        elif not _has_complex_state(source):
            continue
        use_stores(module, Store)
    return root


def _is_stock(module: nn.Module) -> bool:
    ours_or_torchs = type(module).__module__.startswith(("torch.nn.", "pairnn.nn."))
    return ours_or_torchs and not isinstance(module, Function)


def _may_meet_complex(module: nn.Module, not_seen_real: bool) -> bool:
    """Whether a call of this module alone, from outside the model, must run on pairs."""
    never_called = _is_stock(module) and type(module).forward is nn.Module.forward
    if never_called or type(module).__module__.startswith("pairnn.nn."):
        return False
    real_layer = is_stock_layer(module) and named_state(module)
    return _has_complex_state(module) or (not_seen_real and not real_layer)
