"""Activations. Each keeps the shape of its input; z = r u, with r = |z| and u = sgn z."""

from __future__ import annotations

import torch
from torch import nn

from .._core.checks import check_counts, check_module, check_positive
from .._core.types import Device, Pair
from .._tensor.elementary import sigmoid, tanh
from ._base import Layer
from .functional import _activation as F


class Split(Layer):
    """f(Re z) + i f(Im z): a real module applied to each part.

    Each part has the logical shape, and f may change it. The module is called once for each part.
    So a dropout would draw two masks, and a batch norm would mix both parts' running statistics:
    use `Dropout`, and a norm with `mode="split"`.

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
    """f(r) u: a real module applied to the magnitude, with the phase kept.

    Here r = |z| and u = sgn z. The shape is kept. It is phase-equivariant. Zero has no phase: it
    stays zero, with gradient 0.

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
    """relu(Re z) + i relu(Im z) (Trabelsi et al., arXiv:1705.09792). The gradient at 0 is 0.

    The shape is kept.
    """

    _options = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Pair) -> Pair:
        return F.crelu(input, self.inplace)


class _PerChannel(Layer):
    """An activation with one parameter for all channels, or one for each along `dim`."""

    _options = ("num_parameters", "dim")

    def __init__(self, num_parameters: int, init: float, dim: int) -> None:
        super().__init__()
        check_counts(type(self).__name__, num_parameters=num_parameters)
        self.num_parameters, self.init, self.dim = num_parameters, init, dim

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.constant_(parameter, self.init)


class CPReLU(_PerChannel):
    """prelu(Re z) + i prelu(Im z), with a learned slope for each part.

    The shape is kept. `weight` is `(num_parameters, 2)`: one pair of slopes in all, or one for each
    channel.
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = 1,
    ) -> None:
        super().__init__(num_parameters, init, dim)
        self.weight = self._parameter(num_parameters, 2, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        return F.cprelu(input, self.weight, self.dim)


class ModReLU(_PerChannel):
    """relu(r + b) u, with a learned b (Arjovsky et al., arXiv:1511.06464). Phase-equivariant.

    Here r = |z| and u = sgn z. The shape is kept. `bias` is `(num_parameters,)`: one b in all, or
    one for each channel along `dim`. At the default `init` the layer starts as the identity. Zero
    stays zero, with gradient 0, whatever b is.

    Examples:
        >>> pnn.ModReLU(init=-2.5)(torch.tensor([3.0, 4.0])).detach()
        tensor([1.5000, 2.0000])
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dim: int = 1,
    ) -> None:
        super().__init__(num_parameters, init, dim)
        self.bias = self._parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Pair) -> Pair:
        return F.modrelu(input, self.bias, self.dim)


class ZReLU(Layer):
    """z where 0 <= arg z <= pi/2 (zero included), and 0 elsewhere (Guberman, arXiv:1602.09046).

    The shape is kept.
    """

    def forward(self, input: Pair) -> Pair:
        return F.zrelu(input)


class Cardioid(Layer):
    """(1 + cos arg z) z / 2 (Virtue et al., arXiv:1707.00070). At zero it acts as z / 2.

    The shape is kept.
    """

    def forward(self, input: Pair) -> Pair:
        return F.cardioid(input)


class SigLog(Layer):
    """z / (c + r / k) (Georgiou and Koutsougeras, 1992). Phase-equivariant, and bounded by k.

    Here r = |z|. The shape is kept.
    """

    _options = ("c", "k")

    def __init__(self, c: float = 1.0, k: float = 1.0) -> None:
        super().__init__()
        check_positive("SigLog", c=c, k=k)
        self.c, self.k = c, k

    def forward(self, input: Pair) -> Pair:
        return F.siglog(input, self.c, self.k)


class Tanh(Layer):
    """The holomorphic tanh z, which has poles at i pi (n + 1/2).

    The shape is kept. For a bounded activation, use `Split(nn.Tanh())` or `Polar(nn.Tanh())`.
    """

    def forward(self, input: Pair) -> Pair:
        return tanh(input)


class Sigmoid(Layer):
    """The holomorphic 1 / (1 + e^-z), which has poles at i pi (2n + 1). The shape is kept."""

    def forward(self, input: Pair) -> Pair:
        return sigmoid(input)


class MagnitudeSoftmax(Layer):
    """softmax(r) u along `dim`: magnitudes that sum to 1, with the phases kept.

    Here r = |z| and u = sgn z. The shape is kept. A zero has no phase. It takes its share of the
    softmax but stays zero, with gradient 0.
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
    """bound tanh(r) u: a network's output as a complex ratio mask (Choi et al., arXiv:1903.03107).

    Here r = |z| and u = sgn z. The shape is kept. Apply the mask with `pairnn.mul(mask,
    spectrogram)`. At zero the slope is `bound`.
    """

    _options = ("bound",)

    def __init__(self, bound: float = 1.0) -> None:
        super().__init__()
        check_positive("RatioMask", bound=bound)
        self.bound = bound

    def forward(self, input: Pair) -> Pair:
        return F.ratio_mask(input, self.bound)
