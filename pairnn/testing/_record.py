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
    """A description of one operation for `check`: how to call it, and what it should give.

    Args:
        name: The name that error messages use. For pairnn's own operations it is the public name
            without `pairnn.`, such as `"nn.Conv2d"`.
        target: The function to test, or the class of the module.
        reference: An independent version that takes the same arguments, as complex128 and float64
            tensors. For a module, it first gets a float64 copy of that module, whose options and
            parameters it may read. Those parameters are still pair tensors, so convert them with
            `to_complex`. With `None`, the target's own float64 result is used, which tests that it
            is consistent but not that it is right.
        samples: The calls to try, made with `sample` or `built`. The slow checks, which compile or
            export, use only the first.
        covers: The other public names that these calls run, such as a layer's functional.
        symmetry: What happens to the complex outputs if all complex inputs are rotated by the same
            phase. They rotate too (`"equivariant"`), or they stay the same (`"invariant"`). In both
            cases real outputs stay the same.
        summary: A function from the outputs, as complex128 and float64 tensors, to the tensors that
            are compared. Use it for results that are not unique, such as eigenvectors.
        mixes_batch: Whether, in training mode, the output for one sample of a batch depends on the
            others.
        singular_at_zero: Whether an input of all zeros is a pole, or is not allowed.
        matrix_product: Whether it has matrix products that must run in the lower precision under
            autocast.
        returns_state: Whether it returns state for its next call, which is float32 at least.
        dtypes: The dtypes that it takes.
        tolerance: A factor on the error that is allowed in float16 and bfloat16, for long
            computations.
        gaps: The names of the checks that are known to fail, each with its reason. By default
            `check` skips them.

    Examples:
        >>> from pairnn.testing import BATCH, Record, built, check, pair
        >>> def reference(layer, z):
        ...     return z @ pairnn.to_complex(layer.weight).T
        >>> calls = [built(3, 4, bias=False)(pair(BATCH, 3))]
        >>> record = Record("Linear", pnn.Linear, reference, calls, symmetry="equivariant")
        >>> check(record, "values", "gradients", "symmetry")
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
    returns_state: bool = False
    dtypes: Sequence[torch.dtype] = FLOAT_DTYPES
    tolerance: float = 1.0
    gaps: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_counts("Record", **{"len(samples)": len(self.samples)})
        if isinstance(self.target, torch.nn.Module):
            raise TypeError(
                "Record: `target` must be a module's class, not an instance. "
                "Give the constructor's arguments to `built`."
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
