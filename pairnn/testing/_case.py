"""A sample made concrete: tensors, a module to call them with, and the reference beside it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._core.trees import leaves, map_leaves
from ._record import Record
from ._samples import BATCH, DEVICE, DTYPE, Input, Sample

BATCH_SIZE = 3


def tensors_in(result: Any) -> list[Tensor]:
    """A call's result as a flat list. Python numbers become tensors."""
    return [torch.as_tensor(leaf) for leaf in leaves(result, (Tensor, bool, int, float))]


def inputs_of(sample: Sample) -> list[Input]:
    """The sample's random tensor arguments, in order."""
    return leaves((sample.args, sample.kwargs), Input)


def has_batch(sample: Sample) -> bool:
    return any(BATCH in spec.shape for spec in inputs_of(sample))


@dataclass(frozen=True)
class _Slot:
    index: int


class Call(nn.Module):
    """A function or module with every argument fixed but the tensors, which come as one list."""

    def __init__(self, target: Callable[..., Any], template: Any) -> None:
        super().__init__()
        self.target = target
        self.template = template

    def forward(self, tensors: Sequence[Tensor]) -> Any:
        args, kwargs = map_leaves(
            lambda x: tensors[x.index] if isinstance(x, _Slot) else x, self.template
        )
        return self.target(*args, **kwargs)


def _template(sample: Sample, dtype: torch.dtype, device: torch.device) -> tuple[Any, list[Any]]:
    """The arguments with a slot for each tensor, and what was in the slots."""
    taken: list[Input | Tensor] = []

    def place(value: Any) -> Any:
        if isinstance(value, (Input, Tensor)):
            taken.append(value)
            return _Slot(len(taken) - 1)
        return dtype if value is DTYPE else device if value is DEVICE else value

    return map_leaves(place, (sample.args, sample.kwargs)), taken


class Case:
    """One sample in one dtype on one device. The same sample always draws the same values."""

    def __init__(
        self,
        record: Record,
        sample: Sample,
        device: torch.device,
        dtype: torch.dtype,
        batch: int = BATCH_SIZE,
    ) -> None:
        self.record, self.sample, self.device, self.dtype = record, sample, device, dtype
        template, self._specs = _template(sample, dtype, device)
        self.kinds = [s.kind if isinstance(s, Input) else "constant" for s in self._specs]
        self.batch_axes = [
            s.shape.index(BATCH) if isinstance(s, Input) and BATCH in s.shape else None
            for s in self._specs
        ]
        torch.manual_seed(0)
        self.call = Call(self.build() if record.is_module else record.target, template)
        with torch.no_grad():
            # Fresh parameters hide faults: identity weights, zero biases, equal slopes.
            for p in self.call.parameters():
                p.add_(0.3 * torch.randn_like(p) * (p.square().mean().sqrt() if p.any() else 1))
            self.call.to(device, dtype)
            if not sample.training and any(True for _ in self.call.buffers()):
                self.call(self._draw(BATCH_SIZE))
        self.call.train(sample.training)
        self.inputs = self._draw(batch)

    def build(self) -> nn.Module:
        """A newly constructed module."""
        args, kwargs = copy.deepcopy((self.sample.init_args, self.sample.init_kwargs))
        return self.record.target(*args, **kwargs)

    def _draw(self, batch: int) -> list[Tensor]:
        tensors = []
        for spec, kind in zip(self._specs, self.kinds, strict=True):
            x = spec.draw(batch) if isinstance(spec, Input) else spec
            if kind == "pair":
                x = torch.stack((x.real, x.imag), dim=-1)
            if x.is_complex():
                x = x.to(self.dtype.to_complex())
            elif x.is_floating_point():
                x = x.to(self.dtype)
            x = x.to(self.device).clone(memory_format=torch.contiguous_format)
            tensors.append(x.requires_grad_(kind != "constant"))
        return tensors

    def on_meta(self) -> Case:
        """A copy on the `meta` device."""
        ghost, device = copy.copy(self), torch.device("meta")
        ghost.call = copy.deepcopy(self.call).to(device)
        ghost.call.template = _template(self.sample, self.dtype, device)[0]
        ghost.inputs = [x.detach().to(device).requires_grad_(x.requires_grad) for x in self.inputs]
        return ghost

    def __call__(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
        return tensors_in(self.call(self.inputs if inputs is None else inputs))

    def variables(self, inputs: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Everything that takes a gradient: inputs, then parameters."""
        tensors = [*(self.inputs if inputs is None else inputs), *self.call.parameters()]
        return [x for x in tensors if x.requires_grad]

    def reference(
        self, inputs: Sequence[Tensor] | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The reference's outputs for the same (rounded) values, and its own `variables`."""
        cpu = torch.device("cpu")
        twin = copy.deepcopy(self.call).to(cpu).to(torch.float64)  # MPS cannot do both at once
        exact = [
            to_double(x.detach()).clone().requires_grad_(x.requires_grad)
            for x in (self.inputs if inputs is None else inputs)
        ]
        variables = [x for x in (*exact, *twin.parameters()) if x.requires_grad]
        reference = self.record.reference
        if reference is None:
            twin.template = _template(self.sample, torch.float64, cpu)[0]
            return tensors_in(twin(exact)), variables
        first = (twin.target,) if self.record.is_module else ()
        template = _template(self.sample, torch.complex128, cpu)[0]
        native = [
            torch.complex(*x.unbind(-1)) if kind == "pair" else x
            for x, kind in zip(exact, self.kinds, strict=True)
        ]
        return tensors_in(
            Call(lambda *a, **k: reference(*first, *a, **k), template)(native)
        ), variables


def to_double(x: Tensor) -> Tensor:
    """`x` on the CPU, in float64 or complex128 unless it holds integers or booleans."""
    x = x if x.is_meta else x.cpu()
    return x.to(torch.complex128) if x.is_complex() else x.double() if x.is_floating_point() else x
