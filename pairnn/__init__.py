"""Complex-valued neural network layers for PyTorch, on plain float tensors.

A pair tensor is a floating-point tensor whose last axis has size 2: real, imaginary. Every
function here does to it what the torch function of the same name does to a complex tensor.
"""

from . import nn
from ._core.paths import real_only
from ._tensor.arithmetic import conj, mul, scale
from ._tensor.boundary import (
    complex,
    from_channels,
    from_complex,
    from_real,
    imag,
    polar,
    real,
    to_channels,
    to_complex,
)
from ._tensor.modulus import abs, angle, sgn
from ._tensor.shape import cat, flatten

__version__ = "0.1.0"

__all__ = [
    "abs",
    "angle",
    "cat",
    "complex",
    "conj",
    "flatten",
    "from_channels",
    "from_complex",
    "from_real",
    "imag",
    "mul",
    "nn",
    "polar",
    "real",
    "real_only",
    "scale",
    "sgn",
    "to_channels",
    "to_complex",
]
