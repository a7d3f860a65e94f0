"""Annotations by which your own code says which of its tensors are pairs.

A converted model reads them on the layers that you put into it, and on its own methods.
"""

from ._core.types import Pair, RealTensor

__all__ = ["Pair", "RealTensor"]
