"""Linear maps of the last axis, of indices, and of each channel."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._core.checks import check_choice, check_counts, check_pair, check_range, check_rank
from .._core.types import Device, Pair
from . import init
from ._base import Layer
from .functional._linear import bilinear, embedding, linear, phase_shift, scale


class Linear(Layer):
    """y = x W^T + b, with no conjugation: `(*, in_features, 2)` to `(*, out_features, 2)`.

    `weight` is `(out_features, in_features, 2)` and `bias` is `(out_features, 2)`. They start with
    E|w|^2 = 1 / (3 in_features), the power gain of torch's real layer.

    Examples:
        >>> pnn.Linear(8, 3)(torch.randn(5, 8, 2)).shape
        torch.Size([5, 3, 2])
    """

    _options = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts("Linear", in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = self._parameter(out_features, in_features, 2, device=device, dtype=dtype)
        self.bias = self._parameter(out_features, 2, device=device, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._default_(self.weight, self.bias)

    def forward(self, input: Pair) -> Pair:
        return linear(input, self.weight, self.bias)


class Bilinear(Layer):
    """y_k = x1^T W_k x2 + b_k: `(*, in1_features, 2)` and `(*, in2_features, 2)` to `(*, out, 2)`.

    `weight` is `(out_features, in1_features, in2_features, 2)`. As in torch's real layer, it starts
    with E|w|^2 = 1 / (3 in1_features). Pass `pairnn.conj(x1)` for a Hermitian form.
    """

    _options = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts(
            "Bilinear",
            in1_features=in1_features,
            in2_features=in2_features,
            out_features=out_features,
        )
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = self._parameter(
            out_features, in1_features, in2_features, 2, device=device, dtype=dtype
        )
        self.bias = self._parameter(out_features, 2, device=device, dtype=dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (2 * self.in1_features) ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Pair, input2: Pair) -> Pair:
        return bilinear(input1, input2, self.weight, self.bias)


class Embedding(Layer):
    """A table of complex vectors: indices `(*)` to `(*, embedding_dim, 2)`.

    `weight` is `(num_embeddings, embedding_dim, 2)` and starts with E|w|^2 = 1. The options are
    torch's; `max_norm` bounds the norm of the magnitudes.
    """

    _options = ("num_embeddings", "embedding_dim", "padding_idx", "max_norm", "sparse")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_counts("Embedding", num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        if padding_idx is not None:
            check_range(
                "Embedding", "padding_idx", padding_idx, -num_embeddings, num_embeddings - 1
            )
            padding_idx %= num_embeddings
        if max_norm is not None:
            check_range("Embedding", "max_norm", max_norm, 0)
        if sparse:
            check_choice("sparse Embedding", "scale_grad_by_freq", scale_grad_by_freq, (False,))
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = self._parameter(num_embeddings, embedding_dim, 2, device=device, dtype=dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Pair,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Embedding:
        """A table that starts as a copy of `embeddings`, `(num_embeddings, embedding_dim, 2)`."""
        check_pair("Embedding.from_pretrained", "embeddings", embeddings)
        check_rank("Embedding.from_pretrained", embeddings, (2,), "embeddings")
        rows, features, _ = embeddings.shape
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        table = cls(rows, features, *options, device="meta")
        table.weight = nn.Parameter(embeddings.detach().clone(), requires_grad=not freeze)
        return table

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.5**0.5)
        if self.padding_idx is not None:
            nn.init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Pair:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embedding(input, self.weight, *options, self.sparse)


class PhaseShift(Layer):
    """z e^(i t), with a learned angle t for each channel along `dim`. The shape is kept.

    `weight` holds the angles, `(num_features,)`, and starts at 0.
    """

    _options = ("num_features", "dim")

    def __init__(
        self,
        num_features: int,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = 1,
    ) -> None:
        super().__init__()
        check_counts("PhaseShift", num_features=num_features)
        self.num_features, self.dim = num_features, dim
        self.weight = self._parameter(num_features, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, input: Pair) -> Pair:
        return phase_shift(input, self.weight, self.dim)


class Scale(Layer):
    """w z, with a learned complex gain w for each channel along `dim`. The shape is kept.

    `weight` is `(num_features, 2)` and starts at `init`.
    """

    _options = ("num_features", "dim")

    def __init__(
        self,
        num_features: int,
        init: complex = 1.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = 1,
    ) -> None:
        super().__init__()
        check_counts("Scale", num_features=num_features)
        self.num_features, self.init, self.dim = num_features, init, dim
        self.weight = self._parameter(num_features, 2, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Pair) -> Pair:
        return scale(input, self.weight, self.dim)
