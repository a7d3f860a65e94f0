"""Checkpoints of other complex-valued libraries.

All of them keep weights in torch's shapes, unconjugated, and their batch norms compute
W V^(-1/2) (z - mean) + b. They differ in keys, in layout, and in what their bias comes to.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ... import nn as pnn
from ..._core.checks import check_choice, check_module
from ..._core.types import Pair
from ..._tensor.boundary import from_complex
from ...nn._batch_norm import _RunningNorm
from .._errors import ConversionError, refusal
from .._tree import named_state, place
from . import asteroid
from .state_files import unusable

SOURCES = (
    *("torch", "complextorch", "torchcvnn", "cplxmodule", "complexPyTorch", "torchcomplex"),
    "asteroid",
)
Names = tuple[str, str]
"""What a checkpoint calls the two real layers that stand for a complex one."""

_PAIRS: dict[str, list[Names]] = {
    "complexPyTorch": [("bn_r", "bn_i")],
    "complextorch": [("bn_r", "bn_i")],
    "asteroid": [asteroid.PAIR],
}
_BY_HAND = "hand-written"

_CONVOLUTIONS = pnn.Conv1d, pnn.Conv2d, pnn.Conv3d
_TRANSPOSED = pnn.ConvTranspose1d, pnn.ConvTranspose2d, pnn.ConvTranspose3d
_BATCH_NORMS = pnn.BatchNorm1d, pnn.BatchNorm2d, pnn.BatchNorm3d, pnn.SyncBatchNorm


def load_foreign(
    model: nn.Module, state_dict: Mapping[str, Any], source: str | Names | Sequence[Names]
) -> None:
    """Fill a pair model from a checkpoint of the same architecture that another library saved.

    Linear layers, convolutions and batch norms then give that library's outputs in eval mode. A
    norm needs the source's `eps`, and `"whiten"` mode, or `"split"` for one that the source calls
    naive. Real submodules and free parameters are copied.

    If each complex layer was written by hand as two real ones, f and g, give their names. A linear
    layer or a convolution is then taken to compute `(f(a) - g(b)) + i (f(b) + g(a))` of a + ib, as
    a `ProductRule` does, and a batch norm or a PReLU to compute `f(a) + i g(b)`.

    torchcvnn divides a batch's covariance by n - 1, and no weight can make up for that. So each
    norm without running statistics is changed, in place, into a subclass that does likewise.

    Args:
        model: A model of pairnn's layers, under the names that the checkpoint uses.
        state_dict: The checkpoint.
        source: `"torch"`, `"complextorch"`, `"torchcvnn"`, `"cplxmodule"`, `"complexPyTorch"` or
            `"torchcomplex"`. It cannot be detected: torchcomplex has torch's keys but another bias.
            `"asteroid"` fills a `models.DCCRN` or `models.DCUNet`, from a state dict or from the
            whole checkpoint that holds it. For hand-written layers, give two names, such as
            `("real_conv", "imag_conv")`, or a list of such pairs.

    Shape:
        The checkpoint's tensors have the shapes that `source` gives them.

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
    if isinstance(source, str):
        check_choice("load_foreign", "source", source, SOURCES)
        pairs = _PAIRS.get(source, [])
    else:
        source, pairs = _BY_HAND, _checked_pairs(source)
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"load_foreign: `state_dict` must be a dict of tensors, but got "
            f"{type(state_dict).__name__}. Read a file with torch.load(path, weights_only=True)."
        )
    state, stored = dict[str, Tensor](), model.state_dict()
    if source == "asteroid":
        state_dict = asteroid.layers_of(model, state_dict)
        state = {key: stored.pop(key) for key in asteroid.FIXED}
    reader = _Reader(state_dict, pairs)
    for name, module in model.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        own = {k: x for k, x in named_state(module, False).items() if prefix + k in stored}
        if not own and not isinstance(module, _BATCH_NORMS):
            continue
        if source == "asteroid":
            reader.prefix = f"{asteroid.their_name(model, name)}."
        else:
            reader.prefix = _their_prefix(reader, model, name) if source == _BY_HAND else prefix
        try:
            values = _layer(reader, module, own, source)
        except ConversionError as error:
            reader.problems.append(f"{place(name, module)}: {error}")
            values = {}
        state |= {prefix + key: value for key, value in values.items()}
    unexpected = [f"unexpected key {key}" for key in state_dict if key not in reader.used]
    if reader.problems or unexpected:
        raise refusal(
            f"load_foreign: this {source} checkpoint does not fit the model. Nothing was changed.",
            [*reader.problems, *unexpected],
        )
    model.load_state_dict(state)
    for module in model.modules():
        for plain, unbiased in _UNBIASED.items():
            if type(module) in (plain, unbiased) and not module.track_running_stats:
                module.__class__ = unbiased if source == "torchcvnn" else plain


def _checked_pairs(source: Any) -> list[Names]:
    def is_pair(names: Any) -> bool:
        two = isinstance(names, (tuple, list)) and len(names) == 2
        return two and all(isinstance(name, str) for name in names) and names[0] != names[1]

    pairs = [source] if is_pair(source) else source
    if not isinstance(pairs, (tuple, list)) or not pairs or not all(map(is_pair, pairs)):
        raise ValueError(
            f"load_foreign: `source` must be one of {SOURCES}, or two different names such as "
            f'("real_conv", "imag_conv"), or a list of such pairs, but got {source!r}.'
        )
    return [(re, im) for re, im in pairs]


def _their_prefix(read: _Reader, model: nn.Module, name: str) -> str:
    """A module's prefix, with the author's names for the two halves of each `ProductRule`."""
    read.prefix = ""
    for child in filter(None, name.split(".")):
        halves = isinstance(model, pnn.ProductRule)
        read.prefix += f"{read.pair()[child == 'imag'] if halves else child}."
        model = model.get_submodule(child)
    return read.prefix


class _Unbiased(_RunningNorm):
    """A batch norm whose covariance is the sum of n products over n - 1."""

    def _normalise(self, input: Pair) -> Pair:
        # Stretching the input gives that covariance. The deviations must then shrink back.
        wide = torch.promote_types(input.dtype, torch.float32)
        n = input.new_full((), input.numel() // (2 * self.num_features), dtype=wide)
        stretch = (1 + 1 / (n - 1).clamp_min(1)).sqrt()
        output = super()._normalise(input * stretch)
        bias = 0 if self.bias is None else self.bias.view(-1, *[1] * (input.ndim - 3), 2)
        return (output / stretch + bias * (1 - 1 / stretch)).to(output.dtype)


class UnbiasedBatchNorm1d(_Unbiased, pnn.BatchNorm1d):
    pass


class UnbiasedBatchNorm2d(_Unbiased, pnn.BatchNorm2d):
    pass


_UNBIASED: dict[Any, Any] = {
    pnn.BatchNorm1d: UnbiasedBatchNorm1d,
    pnn.BatchNorm2d: UnbiasedBatchNorm2d,
}


class _Reader:
    """Hands out the tensors under `prefix` in float64, and notes what is wrong with them."""

    def __init__(self, state: Mapping[str, Tensor], pairs: list[Names]) -> None:
        self.state, self.pairs, self.prefix = state, pairs, ""
        self.used: set[str] = set()
        self.problems: list[str] = []

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.state

    def pairs_here(self) -> list[Names]:
        return [
            (re, im)
            for re, im in self.pairs
            if any(str(key).startswith(f"{self.prefix}{re}.") for key in self.state)
        ]

    def pair(self) -> Names:
        """The names of the two real layers here. If there are none, the first are reported."""
        return (self.pairs_here() or self.pairs)[0]

    def halves(self, name: str, *shape: int) -> Tensor:
        re, im = self.pair()
        return self.parts(f"{re}.{name}", f"{im}.{name}", *shape)

    def _take(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        key, is_complex = self.prefix + name, dtype.is_complex
        value = self.state.get(key)
        self.used.add(key)
        if not isinstance(value, Tensor):
            self.problems.append(f"missing key {key}")
        elif fault := unusable(value, as_weight=dtype is not torch.int64):
            self.problems.append(f"{key} {fault}")
        elif value.shape != shape or value.is_complex() != is_complex:
            self.problems.append(
                f"{key} is {value.dtype} of shape {tuple(value.shape)}, but should be "
                f"{'complex' if is_complex else 'real'} of shape {shape}"
            )
        else:
            return value.detach().cpu().to(dtype)
        return torch.full(shape, 0 if dtype is torch.int64 else torch.nan, dtype=dtype)

    def real(self, name: str, *shape: int) -> Tensor:
        return self._take(name, shape, torch.float64)

    def integers(self, name: str, *shape: int) -> Tensor:
        return self._take(name, shape, torch.int64)

    def complex(self, name: str, *shape: int) -> Tensor:
        return self._take(name, shape, torch.complex128)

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
    if isinstance(layer, pnn.CPReLU) and source in (_BY_HAND, "asteroid"):
        return {"weight": from_complex(read.halves("weight", layer.num_parameters))}
    native = source in ("torch", "torchcvnn") and isinstance(layer, (pnn.Embedding, pnn.Bilinear))
    if type(layer).__module__.startswith("pairnn.") and not native:
        raise ConversionError(f"there is no rule for this layer from {source}")
    values = {}
    for name, x in own.items():
        given = read.state.get(read.prefix + name)
        if x.shape[-1:] == (2,) and isinstance(given, Tensor) and given.is_complex():
            values[name] = from_complex(read.complex(name, *x.shape[:-1]))
        else:
            values[name] = (read.real if x.is_floating_point() else read.integers)(name, *x.shape)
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
    if source in (_BY_HAND, "asteroid"):
        return twice * read.halves(name, *shape)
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
    if not own:
        raise ConversionError("has neither weights nor statistics to carry a factor of sqrt 2")
    naive = _is_naive(read, source)
    if layer.mode != (mode := "split" if naive else "whiten"):
        does = "normalises each part" if naive else "whitens"
        raise ConversionError(f'the checkpoint {does}; build it with mode="{mode}"')
    unbiased = source == "torchcvnn" and not layer.track_running_stats
    if unbiased and type(layer) not in (*_UNBIASED, *_UNBIASED.values()):
        raise ConversionError("without running statistics, it must be BatchNorm1d or BatchNorm2d")
    if unbiased and layer.crelu:
        raise ConversionError("without running statistics, it must be built with crelu=False")
    entry = _naive_entry if naive else _whitening_entry
    values = {name: entry(read, name, layer, source) for name in own}
    if "weight" in own:
        values["weight"] = values["weight"] * 2**0.5  # pairnn's gain includes 1 / sqrt 2
    elif "running_var" in own:  # only the variance is left to carry the factor
        floor = layer.eps * (1 if naive else torch.eye(2, dtype=torch.float64))
        variance = values["running_var"] = (values["running_var"] - floor) / 2
        if ((variance if naive else torch.linalg.eigvalsh(variance.nan_to_num())) < 0).any():
            raise ConversionError("has no weight, and a variance too near eps to rescale")
    return values


def _is_naive(read: _Reader, source: str) -> bool:
    """Whether the checkpoint has a real batch norm for each part here."""
    if source != "torchcomplex":
        return source in (_BY_HAND, "asteroid") or bool(read.pairs_here())
    matrices = [read.state.get(read.prefix + name) for name in ("weight", "running_var")]
    return "weight.0" in read or any(isinstance(x, Tensor) and x.ndim < 3 for x in matrices)


def _naive_entry(read: _Reader, name: str, layer: _RunningNorm, source: str) -> Tensor:
    channels = layer.num_features
    if name == "num_batches_tracked":
        keys = [name] if source == "torchcomplex" else [f"{half}.{name}" for half in read.pair()]
        return torch.stack([read.integers(key) for key in keys]).max()
    if source != "torchcomplex":
        return from_complex(read.halves(name, channels))
    if name.startswith("running"):
        return read.real(name, 2, channels).T
    if f"{name}.0" in read:  # complex_weights=False
        return from_complex(read.parts(f"{name}.0", f"{name}.1", channels))
    return from_complex(read.complex(name, channels))


def _whitening_entry(read: _Reader, name: str, layer: _RunningNorm, source: str) -> Tensor:
    channels, is_matrix = layer.num_features, name in ("weight", "running_var")
    if name == "num_batches_tracked":
        return read.integers(name)
    if source == "torchcvnn":
        if is_matrix:
            return read.real(name, channels, 2, 2)
        return from_complex(read.complex(name, channels))
    if source == "complexPyTorch":
        if is_matrix:
            packed = read.real(name.replace("_var", "_covar"), channels, 3)  # rr, ii, ri
            return packed[:, [0, 2, 2, 1]].unflatten(1, (2, 2))
        if name == "bias":
            return read.real(name, channels, 2)
        return from_complex(read.complex(name, channels))
    if not is_matrix:
        return read.real(name, 2, channels).T
    included = layer.eps if name == "running_var" else 0  # these three store V + eps I
    return read.real(name, 2, 2, channels).movedim(2, 0) - included * torch.eye(2).double()
