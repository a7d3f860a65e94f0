"""The one error that the package raises for a model or a file that it cannot take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class ConversionError(ValueError):
    """A model or a checkpoint cannot be converted. The message lists every cause and its place."""


def refusal(summary: str, problems: Iterable[str], fix: str = "") -> ConversionError:
    lines = [summary, *(f"  - {problem}" for problem in dict.fromkeys(problems)), fix]
    return ConversionError("\n".join(lines).rstrip())


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def some(items: Sequence[str], limit: int = 4) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
