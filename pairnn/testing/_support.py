"""What works on a device: the findings behind `pairnn doctor` and the docs' support table."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from .. import fft
from .._core.checks import FLOAT_DTYPES
from .._core.devices import full_precision
from ._compare import TOLERANCE, require
from ._record import Record
from ._registry import applicable_checks, check, dtypes_on

Status = Literal["works", "wrong", "error", "n/a"]
STATUSES: tuple[Status, ...] = ("works", "wrong", "error", "n/a")
DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in FLOAT_DTYPES}
LARGE_SIDE = 5999  # 7 x 857: one cuFFT release reused stale memory at prime factors above 127


@dataclass(frozen=True)
class Finding:
    """How one operation fared in one dtype. `detail` says what was wrong, or what was raised."""

    operation: str
    dtype: str
    status: Status
    detail: str = ""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _attempt(operation: str, dtype: str, trial: Callable[[], None]) -> Finding:
    try:
        with warnings.catch_warnings(), full_precision():
            warnings.simplefilter("ignore")
            trial()
    except AssertionError as failure:
        return Finding(operation, dtype, "wrong", first_line(failure))
    except Exception as error:
        return Finding(operation, dtype, "error", f"{type(error).__name__}: {first_line(error)}")
    return Finding(operation, dtype, "works")


def examine(record: Record, device: torch.device) -> list[Finding]:
    """Check a record's values and gradients in each dtype."""
    usable = [name for name in applicable_checks(record) if name not in record.gaps]
    names = [name for name in ("values", "gradients") if name in usable]
    return [
        _attempt(record.name, label, partial(check, record, *names, device=device, dtype=dtype))
        if names and dtype in dtypes_on(device, record.dtypes)
        else Finding(record.name, label, "n/a")
        for label, dtype in DTYPES.items()
    ]


def _require_close(what: str, actual: Tensor, expected: Tensor, factor: float = 1.0) -> None:
    """Compare with `factor * expected` in float64, by strips: whole copies would take gigabytes."""
    error = size = torch.zeros((), dtype=torch.float64, device="cpu")
    for x, y in zip(actual.split(64), expected.split(64), strict=True):
        y = factor * y.cpu().double()
        error, size = error + (x.cpu().double() - y).square().sum(), size + y.square().sum()
    relative = float((error / size).sqrt())
    require(relative <= TOLERANCE[torch.float32], f"{what} is off by {relative:.1e}")


def check_large_transform(device: torch.device, side: int) -> None:
    """A `side` x `side` transform of values near 1e12: twice in each norm, and back again."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(side, side, 2, generator=generator, dtype=torch.float32).mul_(1e12)
    exact = torch.view_as_real(torch.fft.fft2(torch.view_as_complex(x.double())))
    x = x.to(device)
    for norm, gain in (("backward", 1), ("ortho", 1 / side), ("forward", 1 / side**2)):
        # The sign alternates, so what the last run left in memory is never the right answer.
        for sign in (-1, 1):
            spectrum = fft.fft2(x.neg_(), norm=norm)
            _require_close(f"the transform with norm={norm!r}", spectrum, exact, sign * gain)
        _require_close(f"the round trip with norm={norm!r}", fft.ifft2(spectrum, norm=norm), x)


def examine_large(device: torch.device) -> list[Finding]:
    name = f"fft.fft2, {LARGE_SIDE} x {LARGE_SIDE}"
    return [_attempt(name, "float32", partial(check_large_transform, device, LARGE_SIDE))]


def as_table(findings: Sequence[Finding]) -> str:
    """One row for each operation, aligned for a terminal and valid as Markdown."""
    rows: dict[str, dict[str, str]] = {}
    for finding in findings:
        rows.setdefault(finding.operation, {})[finding.dtype] = finding.status
    cells = [["operation", *DTYPES]]
    cells += [[name, *(row.get(dtype, "") for dtype in DTYPES)] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
