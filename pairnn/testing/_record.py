"""What the table knows about one operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import torch

from .._core.checks import FLOAT_DTYPES, check_choice, check_counts
from ._samples import Sample


@dataclass(frozen=True)
class Record:
    """One operation: how to call it, what it should give, and its properties.

    Attributes:
        name: In the table, the public name below `pairnn`, such as `"nn.Conv2d"`.
        target: The function, or the module's class.
        reference: An independent version on complex128 and float64 tensors, with the same
            arguments. For a module, a float64 copy of it comes first, whose options and
            parameters the reference may read; those are still pairs, for `to_complex`. With `None`
            the operation's own float64 result stands in, which tests consistency but not the
            formula.
        samples: The calls to try. The costly checks (compilers, exporters) take only the first.
        covers: Other public names that the samples run, such as a module's functional.
        symmetry: What turning all pair inputs by one phase does to the pair outputs: they turn
            with it (`"equivariant"`) or stay (`"invariant"`). Real outputs stay in both cases.
        summary: Maps the outputs, as complex128 and float64 tensors, to the tensors that are
            compared. For results that are not unique, such as eigenvectors.
        mixes_batch: In training mode, one sample's output depends on the others.
        singular_at_zero: All-zero input is a pole, or outside the domain.
        matrix_product: Under autocast, its matrix products must run in the lower precision.
        dtypes: The dtypes that it takes.
        tolerance: A factor on the allowed error in float16 and bfloat16, for long computations.
        gaps: Checks that are known to fail, each with its reason.
    """

    name: str
    target: Callable[..., Any]
    reference: Callable[..., Any] | None
    samples: Sequence[Sample]
    _: KW_ONLY
    covers: Sequence[str] = ()
    symmetry: Literal["equivariant", "invariant"] | None = None
    summary: Callable[..., Any] | None = None
    mixes_batch: bool = False
    singular_at_zero: bool = False
    matrix_product: bool = False
    dtypes: Sequence[torch.dtype] = FLOAT_DTYPES
    tolerance: float = 1.0
    gaps: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_counts("Record", **{"len(samples)": len(self.samples)})
        if isinstance(self.target, torch.nn.Module):
            raise TypeError(
                "Record: `target` must be a module's class, not an instance. "
                "Give its arguments to `built`."
            )
        if not all(isinstance(sample, Sample) for sample in self.samples):
            raise TypeError(
                "Record: each of `samples` must be sample(...) for a function, or for a module "
                "built(...)(...), with the constructor's arguments and then the call's."
            )
        check_choice("Record", "symmetry", self.symmetry, (None, "equivariant", "invariant"))

    @property
    def is_module(self) -> bool:
        """Whether `target` is a module's class."""
        return isinstance(self.target, type)
