"""The files of `torch.save`, read without importing or calling anything that they name.

`torch.load(weights_only=True)` refuses a whole checkpoint for one `Namespace` or `defaultdict`
beside the weights, and from torch 2.16 every file from before the zip format. Here a tensor is made
from the file's bytes, and any other name in the pickle stands for `_Inert`.
"""

from __future__ import annotations

import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from .._errors import ConversionError

_MAGIC = 0x1950A86A20F9469CFC6C
"""The first pickle in a file from before the zip format."""
_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "BoolStorage": torch.bool,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "QInt32Storage": torch.int32,
}
_DTYPES = {name: x for name, x in vars(torch).items() if isinstance(x, torch.dtype)}


class _Inert(dict[Any, Any]):
    """Takes whatever a pickle does to an object, and keeps only the items of a mapping."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> _Inert:
        return _Inert()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    __setstate__ = append = extend = add = __init__


class _Storage(NamedTuple):
    data: Tensor
    """Its bytes."""
    dtype: torch.dtype


def _not_dense(*args: Any) -> Tensor:
    """Stands for a tensor that is sparse, quantised or the like, which no model can be given."""
    return torch.empty(0, device="meta")


def _tensor(storage: _Storage, offset: int, size: Any, stride: Any, *rest: Any) -> Tensor:
    """`rest` may hold a dtype that no storage class has, and the flags of a lazy negation."""
    if any(isinstance(x, dict) and x.get("neg") for x in rest):
        return _not_dense()
    dtype = next((x for x in rest if isinstance(x, torch.dtype)), storage.dtype)
    return storage.data.view(dtype).as_strided(size, stride, offset)  # torch checks the bounds


def _inner(data: Tensor, *rest: Any) -> Tensor:
    return data


_MAKERS: dict[str, Callable[..., Any]] = {
    "_rebuild_tensor": _tensor,
    "_rebuild_tensor_v2": _tensor,
    "_rebuild_tensor_v3": _tensor,
    "_rebuild_parameter": _inner,
    "_rebuild_parameter_with_state": _inner,
    "_rebuild_device_tensor_from_cpu_tensor": _inner,
    "_rebuild_from_type_v2": lambda make, kind, args, state: make(*args),
}


class _Unpickler(pickle.Unpickler):
    """`fetch` gives the bytes of a storage, from its key and their number."""

    def __init__(self, file: IO[bytes], fetch: Callable[[str, int], Tensor]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 pickled NumPy's bytes as text
        self.fetch = fetch
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda", "torch.storage") and name.endswith("Storage"):
            return _STORAGES.get(name, torch.uint8)
        if module in ("torch._utils", "torch._tensor") and name.startswith("_rebuild_"):
            # A new function each time, since a pickle can set the attributes of what it is given.
            return lambda *args: _MAKERS.get(name, _not_dense)(*args)
        return _DTYPES.get(name, _Inert) if module == "torch" else _Inert

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":  # the source code of a module's class
            return _Inert
        _, dtype, key, _, count, *view = saved
        if any(view):
            raise ConversionError("its tensors are views of storages, as before torch 0.4.")
        if key not in self.storages:
            self.storages[key] = _Storage(self.fetch(key, count * dtype.itemsize), dtype)
        return _Storage(self.storages[key].data, dtype)


def _fill(data: Tensor, file: Any) -> Tensor:
    if file.readinto(data.numpy()) != len(data):
        raise EOFError
    return data


class _Memory:
    """Hands out no more bytes than the file holds, whatever sizes it claims."""

    def __init__(self, left: int) -> None:
        self.left = left

    def take(self, key: str, size: int) -> Tensor:
        self.left -= size
        if self.left < 0:
            raise EOFError
        return torch.zeros(size, dtype=torch.uint8, device="cpu")


def _read_zipped(archive: zipfile.ZipFile) -> Any:
    records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
    memory = _Memory(sum(info.file_size for info in records.values()))
    for info in records.values():
        if info.CRC == 0:  # torch may be told to write no checksums
            del info.CRC
    if "byteorder" in records and archive.read(records["byteorder"]) == b"big":
        raise ConversionError("it was written on a big-endian machine.")

    def fetch(key: str, size: int) -> Tensor:
        with archive.open(records[f"data/{key}"]) as record:
            return _fill(memory.take(key, size), record)

    with archive.open(records["data.pkl"]) as file:
        return _Unpickler(file, fetch).load()


def _read_unzipped(file: IO[bytes]) -> Any:
    """Five pickles, and then each storage after the number of its elements."""
    memory = _Memory(os.fstat(file.fileno()).st_size)

    def next_pickle() -> Any:
        return _Unpickler(file, memory.take).load()

    if next_pickle() != _MAGIC:
        raise pickle.UnpicklingError
    next_pickle(), next_pickle()  # the format's version, and facts about the machine
    content = _Unpickler(file, memory.take)
    result, order = content.load(), next_pickle()
    if sorted(order) != sorted(content.storages):
        raise pickle.UnpicklingError
    for data, dtype in map(content.storages.__getitem__, order):
        if int.from_bytes(file.read(8), "little") * dtype.itemsize != len(data):
            raise pickle.UnpicklingError
        _fill(data, file)
    return result


def read_pickled(file: IO[bytes]) -> Any:
    """The dicts, lists and tensors in a file. Any other object comes out as an empty dict.

    A damaged file can raise nearly anything. A `ConversionError` means a sound one of a rare kind.
    """
    start = file.read(262)
    file.seek(0)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            return _read_zipped(archive)
    if start[257:] == b"ustar":
        raise ConversionError("it is a tar archive, as the first releases of torch wrote.")
    return _read_unzipped(file)
