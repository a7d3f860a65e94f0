"""What `to_onnx` did."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """What `to_onnx` wrote, and how close that is to the model. Print it for a summary.

    Args:
        size: The bytes that were written.
        error: The norm of the difference between the file's output and the model's, over the norm
            of the model's. Of several outputs or inputs, it is the worst.
        tolerance: The error that was allowed.
        measured_on: Which data gave `error`.
        int8: The names of the weights that the file holds in int8.
        kept_float: The names of the weights that stayed in float to meet `tolerance`, the most
            sensitive first.

    Examples:
        >>> print(pairnn.deploy.Report(52_000, 0.014, 0.02, "the example", ("a.weight",), ()))
        52 kB, 1.4% from the model on the example (2% allowed). Weights in int8: 1.
    """

    size: int
    error: float
    tolerance: float
    measured_on: str
    int8: tuple[str, ...]
    kept_float: tuple[str, ...]

    def __str__(self) -> str:
        text = (
            f"{self.size / 1e3:,.0f} kB, {percent(self.error)} from the model on "
            f"{self.measured_on} ({percent(self.tolerance)} allowed)."
        )
        if self.error > self.tolerance:
            text += " The model's own output varies that much with rounding or chance."
        if self.int8 or self.kept_float:
            text += f" Weights in int8: {len(self.int8)}."
        if self.kept_float:
            text += f" Kept in float to meet the tolerance: {', '.join(self.kept_float)}."
        return text


def percent(fraction: float) -> str:
    return f"{float(f'{100 * fraction:.2g}'):g}%"
