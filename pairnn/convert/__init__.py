"""Bring other models in: real ones, complex-dtype ones, and other libraries' checkpoints."""

from ._complexify import complexify
from ._errors import ConversionError
from ._foreign import load_foreign
from ._native import from_native, to_native
from ._store import load, save

__all__ = [
    "ConversionError",
    "complexify",
    "from_native",
    "load",
    "load_foreign",
    "save",
    "to_native",
]
