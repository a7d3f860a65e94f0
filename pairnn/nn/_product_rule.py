"""A complex layer made of two real ones."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from .._core.checks import check_pair
from .._core.layout import join
from .._core.operation import leaf
from .._core.types import Pair
from ._base import Layer


def _part(state: Any, index: int) -> Any:
    if isinstance(state, (tuple, list)):
        return tuple([_part(s, index) for s in state])
    check_pair("ProductRule", "hx", state)
    return state[..., index].contiguous()  # cuDNN refuses a strided state


def _joined(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor):
        return join(a, b)
    return tuple([_joined(x, y) for x, y in zip(a, b, strict=True)])


def _on_each_part(module: nn.Module, input: Pair, hx: Any) -> Any:
    results = [
        module(input[..., i]) if hx is None else module(input[..., i], _part(hx, i)) for i in (0, 1)
    ]
    return _joined(*results)


class ProductRule(Layer):
    """(f(a) - g(b)) + i (f(b) + g(a)) of a + ib, for real modules f = `real` and g = `imag`.

    For linear maps this is the product of a + ib and f + ig. DCCRN (Hu et al., arXiv:2008.00264)
    applies it to LSTMs. Each module is called twice, once for each part.

    If the modules return `(output, state)`, as `torch.nn.LSTM` and `GRU` do, so does this one. Its
    state is `(state of f, state of g)`, in which each tensor has gained a last axis of size 2 for
    the runs on a and on b. Pass it back as `hx` to go on with a stream.

    Examples:
        >>> rnn = pnn.ProductRule(torch.nn.LSTM(3, 5), torch.nn.LSTM(3, 5))
        >>> output, state = rnn(torch.randn(10, 4, 3, 2))
        >>> output, state = rnn(torch.randn(1, 4, 3, 2), state)
        >>> output.shape
        torch.Size([1, 4, 5, 2])
    """

    def __init__(self, real: nn.Module, imag: nn.Module) -> None:
        super().__init__()
        for name, module in (("real", real), ("imag", imag)):
            if not isinstance(module, nn.Module) or isinstance(module, Layer):
                raise TypeError(f"ProductRule: `{name}` must be a real module, but got {module!r}.")
            if isinstance(module, nn.RNNCellBase):
                raise TypeError(
                    f"ProductRule: `{name}` is {module!r}, which returns no output apart from its "
                    "state. Use torch.nn.LSTM, GRU or RNN, on sequences of one step if need be."
                )
        self.real, self.imag = real, imag

    @leaf
    def forward(self, input: Pair, hx: tuple[Any, Any] | None = None) -> Any:
        check_pair("ProductRule", "input", input)
        if hx is not None and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise TypeError("ProductRule: `hx` must be the state that an earlier call returned.")
        f = _on_each_part(self.real, input, None if hx is None else hx[0])
        g = _on_each_part(self.imag, input, None if hx is None else hx[1])
        state = None
        if isinstance(f, tuple):
            (f, f_state), (g, g_state) = f, g
            state = (f_state, g_state)
        if f.shape != g.shape:
            raise ValueError(
                "ProductRule: `real` and `imag` must give outputs of one shape, "
                f"but gave {tuple(f.shape[:-1])} and {tuple(g.shape[:-1])}."
            )
        output = join(f[..., 0] - g[..., 1], f[..., 1] + g[..., 0])
        return output if state is None else (output, state)
