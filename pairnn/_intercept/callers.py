"""Whose code made a call."""

from __future__ import annotations

import sys
import traceback
from types import FrameType


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def callers(error: BaseException | None = None) -> list[tuple[FrameType, int]]:
    """The frames that led here, or to `error`, each with its line. The innermost comes first."""
    if error is None:
        return list(traceback.walk_stack(sys._getframe(1)))
    return list(traceback.walk_tb(error.__traceback__))[::-1]


def source_line(error: BaseException | None = None) -> str:
    """The nearest `file:line` outside torch and pairnn. It is empty if there is none."""
    for frame, line in callers(error):
        if package_of(frame) not in ("torch", "pairnn", "contextlib"):
            return f"{frame.f_code.co_filename}:{line}"
    return ""
