"""The options of a module as JSON: numbers, strings, NumPy's numbers and arrays, and tensors."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LARGEST = 2**16
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
# `name_or_path` says where the weights were read, which is no business of a file that is shared.
# `num_classes` is read off the head, and goes stale when users replace that.
_NOT_OPTIONS = ("training", "name_or_path", "num_classes")


def options_of(module: nn.Module) -> dict[str, Any]:
    return {k: x for k, x in vars(module).items() if k[0] != "_" and k not in _NOT_OPTIONS}


def plain(value: Any) -> bool:
    """Whether this is None, a number, a string, or nested lists of them."""
    if isinstance(value, (list, tuple)):
        return all(map(plain, value))
    return value is None or isinstance(value, (int, float, str))


def tuples(value: Any) -> Any:
    return tuple(map(tuples, value)) if isinstance(value, (list, tuple)) else value


def with_python_numbers(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(with_python_numbers, value))
    return value.item() if isinstance(value, np.generic) else value


def encoded(value: Any) -> str | None:
    """The JSON for an option, or None if a file cannot hold it."""

    def tagged(x: Any) -> Any:
        if isinstance(x, np.generic):
            return x.item()
        kind = {Tensor: "tensor", np.ndarray: "array"}[type(x)]
        dtype = str(x.dtype).removeprefix("torch.")
        if dtype not in (*_DTYPES, "bfloat16") or np.prod(x.shape) > _LARGEST:
            raise TypeError
        return {kind: x.tolist(), "dtype": dtype}

    def has_dict(x: Any) -> bool:
        return any(map(has_dict, x)) if isinstance(x, (list, tuple)) else isinstance(x, dict)

    try:
        return None if has_dict(value) else json.dumps(value, default=tagged)
    except (KeyError, TypeError, ValueError, RuntimeError):  # the last for a tensor with no values
        return None


def decoded(data: Any) -> Any:
    """The option for which this JSON data stands. It raises if there is none."""
    if isinstance(data, list):
        return list(map(decoded, data))
    if not isinstance(data, dict):
        return data
    if data.keys() == {"array", "dtype"} and data["dtype"] in _DTYPES:
        return np.array(data["array"], data["dtype"])
    if data.keys() == {"tensor", "dtype"} and data["dtype"] in (*_DTYPES, "bfloat16"):
        return torch.tensor(data["tensor"], dtype=getattr(torch, data["dtype"]), device="cpu")
    raise ValueError("an option must be a number, a string, a list, an array or a tensor")
