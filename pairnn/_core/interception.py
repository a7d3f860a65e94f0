"""How an operation learns that one of the modes of `pairnn._intercept` wants to be handed it."""

from __future__ import annotations

from typing import Any

from . import private

open_blocks: list[Any] = []
"""Each `Interceptor` that any thread has entered: an empty list is a quick no."""


def listening() -> list[Any]:
    """The interceptors that would be handed a call made now, on this thread."""
    if not open_blocks:
        return []
    return [mode for mode in private.function_modes() if mode in open_blocks]
