"""Bring other models in: real ones, complex-dtype ones, and other libraries' checkpoints."""

from ._complexify.api import complexify
from ._errors import ConversionError
from ._files.store import load, save
from ._native.from_native import from_native
from ._native.to_native import to_native
from ._sources.foreign import load_foreign

__all__ = [
    "ConversionError",
    "complexify",
    "from_native",
    "load",
    "load_foreign",
    "save",
    "to_native",
]
