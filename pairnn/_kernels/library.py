"""Loads the compiled kernels, if they were built, and passes arguments to them."""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._core import private
from .._core.checks import check_choice
from . import build

_BORROWED = (  # in the order of `Borrowed` in csrc/runtime.cpp
    *("aoti_torch_empty_strided", "aoti_torch_get_data_ptr", "aoti_torch_delete_tensor_object"),
    *("aoti_torch_dtype_uint8", "aoti_torch_device_type_cpu"),
    *("torch_get_num_threads", "torch_parallel_for", "omp_get_max_threads", "GOMP_parallel"),
)
_NOT_BUILT = "they were not built. " + (
    "Install pairnn again with `pip install -v`, which shows why."
    if build.WINDOWS
    else "Install g++ or clang++, then install pairnn again."
)
_NUMBERS: dict[str, Any] = {
    "f": ctypes.c_float,
    "d": ctypes.c_double,
    "l": ctypes.c_int64,
    "q": ctypes.c_bool,
}
_POINTERS = {
    "F": torch.float32,
    "D": torch.float64,
    "L": torch.int64,
    "I": torch.int32,
    "B": torch.uint8,
    "Q": torch.bool,
}


class _Entry(ctypes.Structure):
    _fields_ = (("function", ctypes.c_void_p), ("signature", ctypes.c_char * 64))


def _open(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    # A search through torch's own module finds the very libraries that it is linked with. Windows
    # searches no further than the file that it is given, but knows a loaded one by its name.
    host = ctypes.CDLL("torch_cpu.dll" if build.WINDOWS else private.EXTENSION_FILE)
    found = [ctypes.cast(getattr(host, name, 0), ctypes.c_void_p) for name in _BORROWED]
    if not all(found[:5]):
        raise OSError("this build of torch lacks its stable C interface")
    library.pairnn_borrow((ctypes.c_void_p * len(found))(*found))
    return library


def _load(folder: Path) -> tuple[dict[str, ctypes.CDLL], str | None]:
    """The variants that can run here, the fastest first, and the reason if there is none."""
    capability, names = torch.backends.cpu.get_cpu_capability().lower(), list(build.VARIANTS)
    supported = names[names.index(capability if capability in names else "portable") :]
    if not any(folder.glob(f"*{build.SUFFIX}")):
        return {}, _NOT_BUILT
    paths = {name: folder / build.library_name(name) for name in supported}
    try:
        if loaded := {name: _open(path) for name, path in paths.items() if path.exists()}:
            return loaded, None
        reason = "they were built from other sources. Run `make kernels`, or install pairnn again."
    except OSError as error:
        reason = f"they do not load ({error}). Install pairnn again on this machine."
    warnings.warn(f"pairnn runs without its compiled kernels: {reason}", stacklevel=2)
    return {}, reason


_libraries, missing = _load(build.HERE)
"""`missing` is None, or says why there are no compiled kernels and what to do."""

variants = tuple(_libraries)
"""The instruction sets that are built and that this processor has, the fastest first."""

_chosen = list(variants[:1])
_watchers: list[list[str]] = []


@functools.cache
def mention_absence() -> None:
    """Say once that nothing was built, since pip hides the build's own warning."""
    if missing == _NOT_BUILT:
        warnings.warn(
            f"pairnn trains up to three times slower without its compiled kernels: {missing}",
            stacklevel=2,
        )


def current_variant() -> str:
    return _chosen[-1]


@contextmanager
def variant(name: str) -> Iterator[None]:
    """Run the kernels of one of `variants`, in the whole process. For tests and benchmarks."""
    check_choice("variant", "name", name, variants)
    _chosen.append(name)
    try:
        yield
    finally:
        _chosen.pop()


@contextmanager
def watch() -> Iterator[list[str]]:
    """A list that receives the name of each C++ function as it is called, on any thread."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def fresh(x: Tensor) -> Tensor:
    """`x`, a new and dense tensor that a kernel is about to fill, on huge pages if it is large."""
    if type(x) is Tensor and x.nbytes >= 4 << 20 and x.is_cpu and _libraries:
        hint = _libraries[_chosen[-1]].pairnn_prefer_huge_pages
        hint(ctypes.c_void_p(x.data_ptr()), ctypes.c_int64(x.nbytes))
    return x


def indices(*values: int) -> Any:
    """Sizes or strides, for a `const Index*` argument."""
    return (ctypes.c_int64 * len(values))(*values)


@functools.cache
def _function(variant: str, name: str) -> tuple[Any, list[torch.dtype | None]]:
    entry = _Entry.in_dll(_libraries[variant], f"pairnn_{name}")
    letters = entry.signature.decode()
    types = [_NUMBERS.get(letter, ctypes.c_void_p) for letter in letters]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *types)(entry.function)
    return function, [_POINTERS.get(letter) for letter in letters]


def call(name: str, *arguments: Any) -> None:
    """Run the C++ function that `EXPORT(name)` declares, with the GIL released.

    A tensor becomes a pointer and None a null one. Their dtypes and the number of arguments are
    checked here against the C++ signature; shapes and strides are the caller's to check.
    """
    function, dtypes = _function(_chosen[-1], name)
    values: list[Any] = []
    kept = []
    for value, dtype in zip(arguments, dtypes, strict=True):
        if isinstance(value, Tensor):
            if value.dtype is not dtype or not value.is_cpu:
                raise TypeError(
                    f"{name}: argument {len(values)} must be {dtype} on the CPU, "
                    f"but is {value.dtype} on {value.device}."
                )
            address = value.data_ptr()
            if not address and value.numel():  # autograd's zeros may have no memory behind them
                kept.append(value.clone())
                address = kept[-1].data_ptr()
            value = address
        values.append(value)
    for names in _watchers:
        names.append(name)
    torch.get_num_threads()  # the first such call on a thread gives OpenMP torch's count there
    if function(*values):
        raise MemoryError(f"{name}: there is not enough memory for the kernel's scratch space.")
