"""The one place where a Triton kernel starts, and what happens if it cannot."""

from __future__ import annotations

import os
import shutil
import sysconfig
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core.private import untraced

on_trial = False
"""Whether a family is being tried. All threads share it, since autograd has threads of its own."""

lacks_tools = False
"""Whether the user has been told that Triton can build nothing here."""

_logs: list[list[str]] = []
_broken: set[Hashable] = set()


class LaunchError(RuntimeError):
    """A kernel did not start, and has written nothing."""


class attempt:
    """Leave the block if a kernel in it cannot start, for the slower way that follows.

    It is `contextlib.suppress(LaunchError)`, which `torch.compile` cannot trace.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        return kind is LaunchError


@contextmanager
def launches() -> Iterator[list[str]]:
    """The names of the Triton kernels that start inside the block, on any thread, in order.

    A family's first use also runs its trials, so count the second.
    """
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


def is_passing(error: BaseException) -> bool:
    """Whether memory ran out. torch, cuBLAS and Triton each say so in their own way."""
    words = "out of memory", "ALLOC_FAILED", "allocate memory"
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _missing_tool() -> str | None:
    """Triton builds its launchers in C when it runs, and looks for these."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"a C compiler ({' or '.join(compilers)})"
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return None if header.is_file() else "Python.h"


def warn(what: str, error: BaseException) -> None:
    """Say that stock operations take over. A missing tool is named once for all kernels."""
    global lacks_tools
    tool = None if isinstance(error, ArithmeticError) else _missing_tool()
    if tool is None:
        text = (
            f"pairnn's Triton {what}, so slower stock operations run instead. Please report this. "
            f"{type(error).__name__}: {error}"
        )
    elif lacks_tools:
        return
    else:
        lacks_tools = True
        text = (
            f"Triton needs {tool} and cannot find it, so pairnn runs slower stock operations on "
            "the GPU. Install a C compiler and Python's headers, as with `apt install gcc "
            "python3-dev`. The variable CC can name the compiler."
        )
    warnings.warn(text, RuntimeWarning, stacklevel=2)


def disguised(number: int) -> int:
    """Never 1 or a multiple of 16, for each of which Triton would compile a kernel again.

    Its `do_not_specialize` does not reach into tuples. In a kernel, `tiles.size` undoes this.
    """
    return 4 * number + 2


def _argument(x: Any) -> Any:
    if not hasattr(x, "_fields"):
        return x
    return x._make([disguised(field) if type(field) is int else field for field in x])


def _variant(x: Any) -> Hashable:
    """What of an argument goes into the compiled code."""
    if isinstance(x, tuple):
        return tuple(map(_variant, x))
    if isinstance(x, Tensor):
        return x.dtype, x.device
    return type(x).__name__ if type(x) in (int, float) else repr(x)


def launch(kernel: Any, grid: int | tuple[int, ...], first: Tensor, *args: Any, **kw: Any) -> None:
    """Start `kernel(first, *args, **kw)` on the device of `first`, or raise `LaunchError`.

    The integers in a named tuple arrive `disguised`.
    """
    name, arguments = kernel.__name__, (first, *map(_argument, args))
    grid = (grid,) if isinstance(grid, int) else grid
    cause = None
    if on_trial or not _broken or (kernel, _variant(arguments)) not in _broken:
        try:
            start(kernel, grid, *arguments, enable_fp_fusion=True, **kw)
        except Exception as error:
            if on_trial:
                raise
            cause = error
        else:
            for log in _logs:
                log.append(name)
            return
    # Only this variant is given up, so a checkpoint recomputes each layer in the way that it ran.
    if cause is not None and not is_passing(cause):
        _broken.add((kernel, _variant(arguments)))
        warn(f"kernel {name} could not be compiled or started", cause)
    raise LaunchError(
        f"pairnn's Triton kernel {name} could not be compiled or started. A compiled graph cannot "
        'go round it, so compile the model inside `with pairnn.backend("composed"):`.'
    ) from cause


def start(kernel: Any, grid: tuple[int, ...], first: Tensor, *args: Any, **kw: Any) -> None:
    if first.is_cuda:
        with torch.cuda.device(first.device):
            kernel[grid](first, *args, **kw)
    else:  # The interpreter's own torch calls and NumPy's warnings are no part of the kernel.
        with untraced(), np.errstate(all="ignore"):
            kernel[grid](first, *args, **kw)
