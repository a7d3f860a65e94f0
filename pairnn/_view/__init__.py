"""What torch's operations do to a `pairnn.Complex`: the rules, and the code that picks one."""

from .._core.view import Complex
from . import algebra, creation, moves, pointwise, protocol, reductions, signals
from .routing import OnPairs, route

Complex._route = staticmethod(route)

__all__ = [
    "OnPairs",
    "algebra",
    "creation",
    "moves",
    "pointwise",
    "protocol",
    "reductions",
    "signals",
]
