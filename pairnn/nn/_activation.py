"""Activations. Each keeps the shape of its input; z = r u, with r = |z| and u = sgn z."""

from __future__ import annotations

import torch
from torch import nn

from .._core.checks import check_counts, check_module, check_positive
from .._core.types import Device, Pair
from .._tensor.elementary import sigmoid, tanh
from ._base import Layer
from ._per_channel import PerChannel
from .functional import _activation as F


class Split(Layer):
    """Apply a real activation to the real and the imaginary part separately.

    It computes `f(Re z) + i f(Im z)`. Each part has the logical shape, and f may change it. The
    module acts once on each part. So a dropout would draw two masks, and a batch norm would mix
    both parts' running statistics: use `Dropout`, and a norm with `mode="split"`.

    Args:
        module: The real module f.

    Shape:
        `(*, 2)` to `(*, 2)`, unless the real activation changes the shape.

    Examples:
        >>> pnn.Split(torch.nn.Hardtanh())(torch.tensor([3.0, -0.5]))
        tensor([ 1.0000, -0.5000])
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        check_module("Split", module=module)
        self.module = module

    def forward(self, input: Pair) -> Pair:
        return F.split(input, self.module)


class Polar(Layer):
    """Apply a real activation to each value's magnitude, and keep its phase.

    It computes `f(|z|) * z / |z|`, so turning the input's phase turns the output's by as much. Zero
    has no phase: it stays zero, with gradient 0.

    Args:
        module: The real module f.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.Polar(torch.nn.Hardtanh())(torch.tensor([3.0, 4.0]))
        tensor([0.6000, 0.8000])
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        check_module("Polar", module=module)
        self.module = module

    def forward(self, input: Pair) -> Pair:
        return F.polar(input, self.module)


class CReLU(Layer):
    """Apply ReLU to the real and the imaginary part.

    It computes `relu(Re z) + i relu(Im z)` (Trabelsi et al., arXiv:1705.09792). The gradient at 0
    is 0.

    Args:
        inplace: Whether to overwrite the input.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.CReLU()(torch.tensor([3.0, -4.0]))
        tensor([3., 0.])
    """

    _options = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Pair) -> Pair:
        return F.crelu(input, self.inplace)


class _Learned(PerChannel):
    """An activation with one parameter for all channels, or one for each along `dim`."""

    _options = ("num_parameters", "dim")

    def __init__(self, num_parameters: int, init: float, dim: int | None) -> None:
        super().__init__(dim)
        check_counts(type(self).__name__, num_parameters=num_parameters)
        self.num_parameters, self.init = num_parameters, init

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.constant_(parameter, self.init)


class CPReLU(_Learned):
    """Apply a leaky ReLU with learned slopes to the real and the imaginary part.

    It computes `prelu(Re z) + i prelu(Im z)`, where each part has its own slope below zero.

    Args:
        num_parameters: How many pairs of slopes there are: 1, or one for each channel.
        init: The first value of each slope.
        device, dtype: Where the parameters live, and the dtype of their parts.
        dim: The logical axis of the channels. If it is left out, it is 1, as in `(N, C, H, W, 2)`.
            **Pass `dim=-1` for `(N, T, C, 2)`**, which is what `Linear`, recurrent layers and
            attention give. Without `dim`, a sequence with as many steps as channels draws a
            warning.

    Shape:
        `(*, 2)` to `(*, 2)`. `weight` is `(num_parameters, 2)`.

    Examples:
        >>> pnn.CPReLU()(torch.tensor([3.0, -4.0])).detach()
        tensor([ 3., -1.])
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int | None = None,
    ) -> None:
        super().__init__(num_parameters, init, dim)
        self.weight = self._parameter(num_parameters, 2, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        return F.cprelu(input, self.weight, self._stated_dim)


class ModReLU(_Learned):
    """Shrink each value's magnitude and keep its phase.

    It computes `relu(|z| + b) * z / |z|`, where b is learned (Arjovsky et al., arXiv:1511.06464).
    Zero stays zero, with gradient 0, whatever b is.

    Args:
        num_parameters: How many values of b there are: 1, or one for each channel.
        init: The first value of b. At 0 the layer starts as the identity.
        device, dtype: Where the parameters live, and the dtype of their parts.
        dim: The logical axis of the channels. If it is left out, it is 1, as in `(N, C, H, W, 2)`.
            **Pass `dim=-1` for `(N, T, C, 2)`**, which is what `Linear`, recurrent layers and
            attention give. Without `dim`, a sequence with as many steps as channels draws a
            warning.

    Shape:
        `(*, 2)` to `(*, 2)`. `bias` is `(num_parameters,)`.

    Examples:
        >>> pnn.ModReLU(init=-2.5)(torch.tensor([3.0, 4.0])).detach()
        tensor([1.5000, 2.0000])
        >>> pnn.ModReLU(8, dim=-1)(pnn.Linear(3, 8)(torch.randn(4, 100, 3, 2))).shape
        torch.Size([4, 100, 8, 2])
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int | None = None,
    ) -> None:
        super().__init__(num_parameters, init, dim)
        self.bias = self._parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        return F.modrelu(input, self.bias, self._stated_dim)


class ZReLU(Layer):
    """Keep the values in the first quadrant, and zero the others.

    It gives z where `0 <= arg z <= pi / 2` (Guberman, arXiv:1602.09046). The quadrant includes its
    edges and zero, where the gradient is that of z.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.ZReLU()(torch.tensor([[3.0, 4.0], [3.0, -4.0]]))
        tensor([[3., 4.],
                [0., 0.]])
    """

    def forward(self, input: Pair) -> Pair:
        return F.zrelu(input)


class Cardioid(Layer):
    """Shrink each value by how far its phase is from zero, and keep the phase.

    It computes `(1 + cos(arg z)) * z / 2` (Virtue et al., arXiv:1707.00070), which is ReLU on the
    real axis. At zero it acts as `z / 2`.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.Cardioid()(torch.tensor([3.0, 4.0]))
        tensor([2.4000, 3.2000])
    """

    def forward(self, input: Pair) -> Pair:
        return F.cardioid(input)


class SigLog(Layer):
    """Squash each value's magnitude, and keep its phase.

    It computes `z / (c + |z| / k)` (Georgiou and Koutsougeras, 1992).

    Args:
        c: The slope at zero is 1 / c.
        k: The magnitude that the output approaches.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.SigLog()(torch.tensor([3.0, 4.0]))
        tensor([0.5000, 0.6667])
    """

    _options = ("c", "k")

    def __init__(self, c: float = 1.0, k: float = 1.0) -> None:
        super().__init__()
        check_positive("SigLog", c=c, k=k)
        self.c, self.k = c, k

    def forward(self, input: Pair) -> Pair:
        return F.siglog(input, self.c, self.k)


class Tanh(Layer):
    """Apply the complex hyperbolic tangent, which is unbounded.

    It has poles at `i pi (n + 1/2)`. For a bounded activation, use `Split(nn.Tanh())` or
    `Polar(nn.Tanh())`.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.Tanh()(torch.tensor([0.0, 1.0]))
        tensor([0.0000, 1.5574])
    """

    def forward(self, input: Pair) -> Pair:
        return tanh(input)


class Sigmoid(Layer):
    """Apply the complex logistic function, which is unbounded.

    It computes `1 / (1 + exp(-z))`, which has poles at `i pi (2n + 1)`.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.Sigmoid()(torch.tensor([0.0, 1.0]))
        tensor([0.5000, 0.2732])
    """

    def forward(self, input: Pair) -> Pair:
        return sigmoid(input)


class MagnitudeSoftmax(Layer):
    """Apply softmax to the magnitudes, and keep the phases.

    It computes `softmax(|z|) * z / |z|`. A zero has no phase: it takes its share of the softmax but
    stays zero, with gradient 0.

    Args:
        dim: The logical axis along which the magnitudes sum to 1.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.MagnitudeSoftmax(0)(torch.tensor([[3.0, 4.0], [3.0, -4.0]]))
        tensor([[ 0.3000,  0.4000],
                [ 0.3000, -0.4000]])
    """

    _options = ("dim",)

    def __init__(self, dim: int) -> None:
        super().__init__()
        if not isinstance(dim, int):
            raise TypeError(f"MagnitudeSoftmax: `dim` must be an integer, but got {dim!r}.")
        self.dim = dim

    def forward(self, input: Pair) -> Pair:
        return F.magnitude_softmax(input, self.dim)


class RatioMask(Layer):
    """Turn a network's output into a bounded complex mask for a spectrogram.

    It computes `bound * tanh(|z|) * z / |z|` (Choi et al., arXiv:1903.03107). Apply the mask with
    `pairnn.mul(mask, spectrogram)`. The slope at zero is the true one, so a network that starts at
    zero can leave it.

    Args:
        bound: The magnitude that the mask approaches, and its slope at zero.

    Shape:
        `(*, 2)` to `(*, 2)`.

    Examples:
        >>> pnn.RatioMask()(torch.tensor([3.0, 4.0]))
        tensor([0.5999, 0.7999])
    """

    _options = ("bound",)

    def __init__(self, bound: float = 1.0) -> None:
        super().__init__()
        check_positive("RatioMask", bound=bound)
        self.bound = bound

    def forward(self, input: Pair) -> Pair:
        return F.ratio_mask(input, self.bound)
