"""How a call that reads across time is made on one chunk.

A rule takes the call's own arguments, with a `Signal` for each tensor that has a time axis. It
returns the result and its lead, and its rows if they change, or `NotImplemented` if this call
leaves time alone after all.
"""

from . import filters, recurrences, shifts
from .attention import Block
from .base import RULES, Context
from .transforms import support_of

__all__ = ["RULES", "Block", "Context", "filters", "recurrences", "shifts", "support_of"]
