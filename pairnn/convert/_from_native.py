"""From a model written for complex dtypes to one that runs the same code on pairs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from .._core.trees import held
from .._tensor.boundary import from_complex
from ..nn._base import as_module
from ._boundary import Converted, Kinds, Views, by_name, converted_class, load_native
from ._errors import refusal
from ._modules import LINEAR_LAYERS
from ._native_check import Example, check, observe
from ._tree import alterations, is_stock_layer, named_state, place, recast, twin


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
        seen: dict[str, Kinds] = {}
        expected = observe(_recording(original, seen), given)
        result = _convert(original, seen)
        check(original, result, given, expected)
        return result


def _refuse_what_cannot_run(model: nn.Module) -> None:
    problems = []
    for name, module in model.named_modules():
        state = named_state(module, recurse=False).values()
        if any(map(nn.parameter.is_lazy, state)):
            problems.append(f"{place(name, module)}: is lazy; run the model once")
        elif isinstance(module, torch.jit.ScriptModule):
            problems.append(f"{place(name, module)}: is TorchScript; pass the Python module")
        elif "forward" in vars(module) and (module is model or hasattr(module, "_orig_mod")):
            problems.append(f"{place(name, module)}: {alterations(module)[-1]}")
    if problems:
        raise refusal(f"from_native: cannot convert {type(model).__name__}.", problems)


def _recording(model: nn.Module, seen: dict[str, Kinds]) -> nn.Module:
    """A copy of `model`, whose modules note in `seen` what they are given in their first call."""
    copy = twin(model, Tensor.clone)
    for name, module in copy.named_modules():

        def note(module: nn.Module, args: Any, kwargs: Any, output: Any, name: str = name) -> None:
            arguments = by_name(type(module).forward, args, kwargs).items()
            kinds = {key: [x.is_complex() for x in held(value)] for key, value in arguments}
            if not name or any(x.is_complex() for x in held((args, kwargs, output))):
                seen.setdefault(name, kinds)

        module.register_forward_hook(note, with_kwargs=True)
    return copy


def _as_pairs(x: Tensor) -> Tensor:
    return from_complex(x).clone() if x.is_complex() else x.clone()


def _has_complex_state(module: nn.Module) -> bool:
    return any(x.is_complex() for x in named_state(module).values())


def _convert(original: nn.Module, seen: dict[str, Kinds] | None) -> nn.Module:
    """`seen` has the modules that met a complex tensor in the example, if there was one."""
    root = twin(original, _as_pairs)
    for (name, source), module in zip(original.named_modules(), root.modules(), strict=True):
        if _is_plain_linear(source):  # so that pairnn's tools know it, and its kernels serve it
            recast(module, LINEAR_LAYERS[type(source)])
        elif not name or _meets_complex(source, None if seen is None else name in seen):
            if not isinstance(module, Converted):
                module.__class__ = converted_class(cast(Any, type(module)))
            kinds = None if seen is None else seen.get(name, {})
            vars(module).update(_kinds=kinds, _is_root=not name)
        elif not _has_complex_state(source):
            continue
        _view_state(source, module)
    return root


def _meets_complex(module: nn.Module, in_example: bool | None) -> bool:
    """Whether a call of this module alone, from outside the model, must run on pairs."""
    if (
        type(module).__module__.startswith("pairnn.nn.")
        or type(module).forward is nn.Module.forward
    ):
        return False  # one of pairnn's layers, or a container
    if in_example is None and is_stock_layer(module):
        return _has_complex_state(module) or not named_state(module)
    return in_example is not False or _has_complex_state(module)


def _is_plain_linear(module: nn.Module) -> bool:
    """Whether this is torch's complex `Linear` or a convolution, with nothing added."""
    state = named_state(module)
    known = type(module) in LINEAR_LAYERS and type(module) is not nn.Embedding
    usual = "weight" in state and state.keys() <= {"weight", "bias"} and not alterations(module)
    return known and usual and all(x.is_complex() for x in state.values())


def _view_state(source: nn.Module, image: nn.Module) -> None:
    for store in ("_parameters", "_buffers"):
        tensors = dict.items(getattr(source, store))
        names = [name for name, x in tensors if x is not None and x.is_complex()]
        old = getattr(image, store)
        vars(image)[store] = Views(dict.items(old), [*names, *getattr(old, "names", ())])
    image.register_load_state_dict_pre_hook(load_native)
