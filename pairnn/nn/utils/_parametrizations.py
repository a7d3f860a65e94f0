"""Constraints on a complex weight, through `torch.nn.utils.parametrize`."""

from __future__ import annotations

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import parametrize

from ..._core.checks import check_counts, check_range
from ..._core.dims import resolve_dim
from ..._core.layout import block_weight
from ..._core.precision import no_autocast, widen
from ..._core.types import Pair, RealTensor
from ..._tensor.arithmetic import conj, mul
from ..._tensor.modulus import magnitude
from .._base import Layer
from .._conv import _ConvTranspose
from ..init import _check_weight, _orthonormalised

M = TypeVar("M", bound=nn.Module)

_REAL_LAYERS = (
    nn.Bilinear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)


def _weight_of(op: str, module: nn.Module, name: str) -> Pair:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{op}: {type(module).__name__} has no parameter or buffer {name!r}.")
    if isinstance(module, _REAL_LAYERS):
        # A last size of 2 would pass for a pair axis.
        raise TypeError(
            f"{op}: torch's {type(module).__name__} has a real weight. "
            "Use torch.nn.utils.parametrizations for it."
        )
    _check_weight(op, weight, name)
    return weight


class _SpectralNorm(Layer):
    _options = ("n_power_iterations", "dim", "eps")
    _u: Pair
    _v: Pair

    def __init__(self, weight: Pair, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        matrix = self._matrix(weight.detach())
        for name, size in zip(("_u", "_v"), matrix.shape, strict=True):
            start = normalize(matrix.new_empty(size).normal_(), dim=0)
            self.register_buffer(name, start.to(weight.dtype).view(-1, 2))
        with no_autocast(weight):
            self._iterate(matrix, 15)

    def _matrix(self, weight: Pair) -> RealTensor:
        # The real block matrix has the complex singular values, and its transpose is the adjoint.
        return block_weight(widen(weight).movedim(self.dim, 0).flatten(1, -2))

    def _iterate(self, matrix: RealTensor, count: int) -> None:
        def unit(x: RealTensor, previous: RealTensor) -> RealTensor:
            # A zero vector could never recover once the weight has left zero.
            norm = torch.linalg.vector_norm(x)
            return torch.where(norm > self.eps, x / norm, previous)

        u, v = widen(self._u).flatten(), widen(self._v).flatten()
        for _ in range(count):
            u = unit(matrix @ v, u)
            v = unit(u @ matrix, v)
        self._u.copy_(u.view_as(self._u))
        self._v.copy_(v.view_as(self._v))

    def forward(self, weight: Pair) -> Pair:
        matrix = self._matrix(weight)
        with no_autocast(weight):
            if self.training:
                self._iterate(matrix.detach(), self.n_power_iterations)
            # New tensors, since a second forward pass may update the buffers before this one's
            # backward. Weight averaging may also have shortened them.
            u, v = (normalize(x.flatten().to(matrix.dtype), dim=0) for x in (self._u, self._v))
            # |u^H W v|: if the weight has turned since u and v were found, so has this product.
            sigma = magnitude(mul(conj(u.view(-1, 2)), (matrix @ v).view(-1, 2)).sum(0))
        return (widen(weight) / torch.where(sigma > self.eps, sigma, 1)).to(weight.dtype)

    def right_inverse(self, weight: Pair) -> Pair:
        return weight


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a pair weight by its largest complex singular value, and return the module.

    torch's own version takes the parts for separate columns, and can leave that value at 1.41. As
    there, the value is estimated by power iteration, which advances whenever the weight is read in
    training mode.

    Args:
        module: The layer to change, in place.
        name: Its weight.
        n_power_iterations: The steps that each reading takes.
        eps: A weight whose singular value is smaller than this is left as it is.
        dim: The logical axis of the matrix's rows; the others are flattened into columns. By
            default that of the outputs: 1 for a transposed convolution, otherwise 0.

    Examples:
        >>> layer = pnn.utils.spectral_norm(pnn.Linear(5, 3), n_power_iterations=50)
        >>> round(torch.linalg.matrix_norm(pairnn.to_complex(layer.weight), 2).item(), 3)
        1.0
    """
    weight = _weight_of("spectral_norm", module, name)
    check_counts("spectral_norm", n_power_iterations=n_power_iterations)
    check_range("spectral_norm", "eps", eps, 0)
    if dim is None:
        dim = 1 if isinstance(module, _ConvTranspose) else 0
    dim = resolve_dim("spectral_norm", dim, weight.ndim - 1)
    parametrize.register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, dim, eps)
    )
    return module


class _Unitary(Layer):
    def forward(self, weight: Pair) -> Pair:
        return _orthonormalised(weight)

    def right_inverse(self, weight: Pair) -> Pair:
        # Starting from a unitary matrix keeps the QR decomposition well conditioned.
        return _orthonormalised(weight)


def unitary(module: M, name: str = "weight") -> M:
    """Keep a pair weight (semi-)unitary under any optimizer, and return the module.

    Axes after the first are flattened into columns. The rows or the columns, whichever are fewer,
    stay orthonormal: the weight is the Q of a free parameter's QR decomposition, which weight
    decay does not change. A weight that is unitary already, or a unitary one assigned later, is
    kept; any other is orthonormalised. ONNX has no QR, so before exporting call
    `torch.nn.utils.parametrize.remove_parametrizations`.

    Args:
        module: The layer to change, in place.
        name: Its weight.

    Examples:
        >>> layer, z = pnn.utils.unitary(pnn.Linear(3, 5, bias=False)), torch.randn(3, 2)
        >>> torch.allclose(layer(z).norm(), z.norm())
        True
    """
    _weight_of("unitary", module, name)
    parametrize.register_parametrization(module, name, _Unitary())
    return module
