"""What the tools that run other people's code share."""

from .._core.interception import listening
from .callers import callers, package_of, source_line
from .mode import Interceptor, name_of
from .modules import RunningModules, label
from .patches import Patch, Patches

__all__ = [
    "Interceptor",
    "Patch",
    "Patches",
    "RunningModules",
    "callers",
    "label",
    "listening",
    "name_of",
    "package_of",
    "source_line",
]
