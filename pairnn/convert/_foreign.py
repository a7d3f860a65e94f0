"""Checkpoints of other complex-valued libraries.

All of them keep weights in torch's shapes, unconjugated, and their batch norms compute
W V^(-1/2) (z - mean) + b. They differ in keys, in layout, and in what their bias comes to.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from .. import nn as pnn
from .._core.checks import check_choice, check_module
from .._tensor.boundary import from_complex
from ..nn._batch_norm import _RunningNorm
from ._errors import ConversionError, refusal
from ._tree import named_state, place

SOURCES = ("torch", "complextorch", "torchcvnn", "cplxmodule", "complexPyTorch", "torchcomplex")

_CONVOLUTIONS = pnn.Conv1d, pnn.Conv2d, pnn.Conv3d
_TRANSPOSED = pnn.ConvTranspose1d, pnn.ConvTranspose2d, pnn.ConvTranspose3d
_BATCH_NORMS = pnn.BatchNorm1d, pnn.BatchNorm2d, pnn.BatchNorm3d, pnn.SyncBatchNorm


def load_foreign(model: nn.Module, state_dict: Mapping[str, Tensor], source: str) -> None:
    """Fill a pair model from a checkpoint of the same architecture that another library saved.

    `source` is `"torch"`, `"complextorch"`, `"torchcvnn"`, `"cplxmodule"`, `"complexPyTorch"` or
    `"torchcomplex"`. It cannot be detected: torchcomplex has torch's keys but another bias.

    Linear layers, convolutions and batch norms (in `"whiten"` mode, with the same `eps`) then give
    that library's outputs in eval mode. Real submodules and free parameters are copied.

    Raises:
        ConversionError: With every missing, unexpected or misshapen key. The model is unchanged.

    Examples:
        >>> from pairnn.convert import load_foreign
        >>> model = pnn.Linear(1, 1, bias=False)
        >>> load_foreign(model, {"linear.weight": torch.tensor([[1 + 2j]])}, "complextorch")
        >>> model.weight.detach()
        tensor([[[1., 2.]]])
    """
    check_module("load_foreign", model=model)
    check_choice("load_foreign", "source", source, SOURCES)
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"load_foreign: `state_dict` must be a dict of tensors, but got "
            f"{type(state_dict).__name__}. Read a file with torch.load(path, weights_only=True)."
        )
    reader, state, stored = _Reader(state_dict), dict[str, Tensor](), model.state_dict()
    for name, module in model.named_modules(remove_duplicate=False):
        reader.prefix = f"{name}." if name else ""
        own = {k: x for k, x in named_state(module, False).items() if reader.prefix + k in stored}
        if not own and not isinstance(module, _BATCH_NORMS):
            continue
        try:
            values = _layer(reader, module, own, source)
        except ConversionError as error:
            reader.problems.append(f"{place(name, module)}: {error}")
            values = {}
        state |= {reader.prefix + key: value for key, value in values.items()}
    unexpected = [f"unexpected key {key}" for key in state_dict if key not in reader.used]
    if reader.problems or unexpected:
        raise refusal(
            f"load_foreign: this is not a {source} checkpoint of the model. Nothing was changed.",
            [*reader.problems, *unexpected],
        )
    model.load_state_dict(state)


class _Reader:
    """Hands out the tensors under `prefix` in float64, and notes what is wrong with them."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.state, self.prefix = state, ""
        self.used: set[str] = set()
        self.problems: list[str] = []

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.state

    def _take(self, name: str, shape: tuple[int, ...], is_complex: bool) -> Tensor:
        key, dtype = self.prefix + name, torch.complex128 if is_complex else torch.float64
        value = self.state.get(key)
        self.used.add(key)
        if not isinstance(value, Tensor):
            self.problems.append(f"missing key {key}")
        elif value.shape != shape or value.is_complex() != is_complex:
            self.problems.append(
                f"{key} is {value.dtype} of shape {tuple(value.shape)}, but should be "
                f"{'complex' if is_complex else 'real'} of shape {shape}"
            )
        else:
            return value.detach().cpu().to(dtype)
        return torch.full(shape, torch.nan, dtype=dtype)

    def real(self, name: str, *shape: int) -> Tensor:
        return self._take(name, shape, False)

    def complex(self, name: str, *shape: int) -> Tensor:
        return self._take(name, shape, True)

    def parts(self, re: str, im: str, *shape: int) -> Tensor:
        return torch.complex(self.real(re, *shape), self.real(im, *shape))


def _layer(
    read: _Reader, layer: nn.Module, own: dict[str, Tensor], source: str
) -> dict[str, Tensor]:
    if isinstance(layer, (pnn.Linear, *_CONVOLUTIONS, *_TRANSPOSED)):
        return {
            name: from_complex(_linear(read, layer, name, tuple(x.shape[:-1]), source))
            for name, x in own.items()
        }
    if isinstance(layer, _BATCH_NORMS) and source != "torch":
        return _batch_norm(read, layer, own, source)
    native = source in ("torch", "torchcvnn") and isinstance(layer, (pnn.Embedding, pnn.Bilinear))
    if type(layer).__module__.startswith("pairnn.") and not native:
        raise ConversionError(f"there is no rule for this layer from {source}")
    values = {}
    for name, x in own.items():
        given = read.state.get(read.prefix + name)
        if x.shape[-1:] == (2,) and isinstance(given, Tensor) and given.is_complex():
            values[name] = from_complex(read.complex(name, *x.shape[:-1]))
        else:
            values[name] = read.real(name, *x.shape)
    return values


def _linear(
    read: _Reader, layer: nn.Module, name: str, shape: tuple[int, ...], source: str
) -> Tensor:
    """The complex `weight`, or the `bias` that is in effect."""
    kind = isinstance(layer, _CONVOLUTIONS) + 2 * isinstance(layer, _TRANSPOSED)
    # Four real products that each add a bias add (b_re - b_im) + i (b_re + b_im) in all.
    twice = 1 + 1j if name == "bias" else 1
    if source == "complextorch":
        return read.complex(f"{('linear', 'conv', 'conv_transposed')[kind]}.{name}", *shape)
    if source == "cplxmodule":
        return read.parts(f"{name}.real", f"{name}.imag", *shape)
    if source == "complexPyTorch":
        child = ("fc", "conv", "conv_tran")[kind]
        return twice * read.parts(f"{child}_r.{name}", f"{child}_i.{name}", *shape)
    if source == "torchcomplex":
        if f"{name}.0" in read:  # complex_weights=False
            return twice * read.parts(f"{name}.0", f"{name}.1", *shape)
        return twice * read.complex(name, *shape)
    if source == "torchcvnn" and f"m_real.{name}" in read:  # its own ConvTranspose2d
        return twice * read.parts(f"m_real.{name}", f"m_imag.{name}", *shape)
    return read.complex(name, *shape)


def _batch_norm(
    read: _Reader, layer: _RunningNorm, own: dict[str, Tensor], source: str
) -> dict[str, Tensor]:
    if layer.mode != "whiten":
        raise ConversionError(f'{source} whitens; build it with mode="whiten"')
    if not own:
        raise ConversionError("has neither weights nor statistics to carry a factor of sqrt 2")
    channels, parts_first = layer.num_features, source not in ("torchcvnn", "complexPyTorch")

    def vector(name: str) -> Tensor:
        if parts_first:
            return read.real(name, 2, channels).T
        if (source, name) == ("complexPyTorch", "bias"):
            return read.real(name, channels, 2)
        return from_complex(read.complex(name, channels))

    def matrix(name: str) -> Tensor:
        if parts_first:
            return read.real(name, 2, 2, channels).movedim(2, 0)
        if source == "torchcvnn":
            return read.real(name, channels, 2, 2)
        packed = read.real(name.replace("_var", "_covar"), channels, 3)  # rr, ii, ri
        return packed[:, [0, 2, 2, 1]].unflatten(1, (2, 2))

    values: dict[str, Tensor] = {
        name: vector(name) for name in ("bias", "running_mean") if name in own
    }
    if "weight" in own:
        values["weight"] = matrix("weight") * 2**0.5  # pairnn's whitening includes 1 / sqrt 2
    if "running_var" in own:
        floor = layer.eps * torch.eye(2, dtype=torch.float64)
        variance = matrix("running_var") + (0 if parts_first else floor)  # as it is used
        if "weight" not in own:  # only the variance is left to carry the factor
            variance = variance / 2
            if (torch.linalg.det(variance - floor) < 0).any() or (
                variance[:, 0, 0] < layer.eps
            ).any():
                raise ConversionError("has no weight, and a variance too near eps to rescale")
        values["running_var"] = variance - floor
        values["num_batches_tracked"] = read.real("num_batches_tracked")
    return values
