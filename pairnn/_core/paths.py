"""The one place that decides whether an operation may leave its real formula for a fast path."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from . import private
from .checks import check_choice

BACKENDS = ("auto", "triton", "cpu", "composed", "formula")
"""From the fastest to the plainest. Choosing one leaves it and those after it."""

# One entry for each open block. They are shared by all threads on purpose: autograd runs an
# accelerator's backward pass, and so a checkpoint's recomputation, on a thread of its own.
_real_only_blocks: list[None] = []
_backend_blocks: list[int] = [0]
_PLAIN = frozenset((Tensor, torch.nn.Parameter, type(None)))
_WIDE = (torch.float32, torch.float64)


@contextmanager
def real_only() -> Iterator[None]:
    """Run a block of code in which pairnn creates no tensor of a complex dtype.

    Use it on devices and runtimes whose complex kernels are missing or slow. Only `linalg.eig`,
    `eigh`, `svd` and `qr` still use complex kernels inside it. The setting holds for the whole
    process, blocks may be nested, and `@pairnn.real_only()` works as a decorator.

    A backward pass is computed in the same way as its forward pass, wherever it is called. But
    checkpointed code runs its forward pass again during `backward()`, so for such code call
    `backward()` inside the block too.

    Examples:
        >>> with pairnn.real_only():
        ...     pairnn.mul(torch.tensor([0.0, 1.0]), torch.tensor([0.0, 1.0]))
        tensor([-1.,  0.])
    """
    _real_only_blocks.append(None)
    try:
        yield
    finally:
        _real_only_blocks.pop()


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose how operations are computed inside a block of code.

    Use it in a test or a benchmark, or to find out where a difference comes from. The back ends are
    listed below. An operation that the chosen one lacks uses the next one in the list.

    - `"auto"` is the default. It takes the best one that can run here.
    - `"triton"` is pairnn's kernels for CUDA tensors. They also take CPU tensors if Python was
      started with `TRITON_INTERPRET=1`.
    - `"cpu"` is pairnn's compiled C++ kernels.
    - `"composed"` is stock torch calls with hand-written backward passes.
    - `"formula"` is the plain formulas in real arithmetic, which the others are tested against.

    The setting holds for the whole process. A backward pass uses the back end of its forward pass,
    wherever it is called.

    Args:
        name: The name of the back end.

    Examples:
        >>> with pairnn.backend("formula"):
        ...     pairnn.abs(torch.tensor([3.0, 4.0]))
        tensor(5.)
    """
    check_choice("backend", "name", name, BACKENDS)
    _backend_blocks.append(BACKENDS.index(name))
    try:
        yield
    finally:
        _backend_blocks.pop()


def allows(name: str) -> bool:
    """Whether the innermost `backend` block leaves this back end to choose from."""
    return _backend_blocks[-1] <= BACKENDS.index(name)


def is_forced(name: str) -> bool:
    """Whether the innermost `backend` block names this very back end."""
    return BACKENDS[_backend_blocks[-1]] == name


def is_real_only() -> bool:
    return len(_real_only_blocks) > 0


def is_tracing() -> bool:
    """Whether a compiler or an exporter is recording the call."""
    return torch.compiler.is_compiling() or private.is_jit_tracing()


def is_onnx_export() -> bool:
    """Whether the graph being traced is for ONNX, which lacks some of torch's operators."""
    return is_tracing() and torch.onnx.is_in_onnx_export()


@private.constant_to_compiler  # traced by the Dynamo of torch 2.9, the answer would always be yes
def _is_exporting() -> bool:
    return torch.compiler.is_exporting()


def is_compile() -> bool:
    """Whether `torch.compile` is tracing: not for an export, nor under `torch.func`."""
    return torch.compiler.is_compiling() and not _is_exporting() and not private.in_transform()


def is_cpu_compile(x: Tensor) -> bool:
    return is_compile() and x.is_cpu


def is_eager(*tensors: Tensor | None) -> bool:
    """Whether a fast path is legal: plain tensors, and nothing tracing or transforming the call."""
    if is_tracing() or private.in_transform() or private.in_forward_ad():
        return False
    return _PLAIN.issuperset(map(type, tensors))


def learns(*tensors: Tensor | None) -> bool:
    """Whether autograd records a call on these tensors."""
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def is_plain_backward(grad: Tensor) -> bool:
    """Whether a hand-written backward pass is legal: it is neither differentiated nor batched."""
    return not torch.is_grad_enabled() and is_eager(grad) and not private.is_batched_gradient(grad)


def use_complex_kernel(*tensors: Tensor | None) -> bool:
    """Whether torch's complex kernel may stand in for a real formula on these tensors.

    Autocast ignores complex tensors, so a matrix product also asks `autocast_enabled`.
    """
    if _real_only_blocks or not allows("composed") or not is_eager(*tensors):
        return False
    for x in tensors:
        if x is not None and not (x.dtype in _WIDE and (x.is_cpu or x.is_cuda)):
            return False
    return True


def use_composed(*tensors: Tensor | None) -> bool:
    """Whether a hand-written pass of stock calls, which works in place, may stand in for a formula.

    Selective checkpointing keeps the results of such calls, and refuses one that has changed.
    """
    return use_complex_kernel(*tensors) and not private.in_selective_checkpoint()
