"""Finding the stock operations in a model that silently mistreat pair tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core.trees import leaves, map_tensors
from ..._intercept import label
from .._activation import Split
from .._base import Layer, as_module
from ._findings import Finding, advise
from ._follower import Follower
from ._probe import could_be_pair

_CONSTRAINTS = {"SpectralNorm": ("spectral_norm",) * 2, "Orthogonal": ("orthogonal", "unitary")}


def _built_in_faults(path: str, layer: Layer) -> Iterator[Finding]:
    """Those that show in how a layer is put together, not in the tensors that pass through it."""
    chains = getattr(layer, "parametrizations", {}).values()
    for step in (*layer._forward_pre_hooks.values(), *(s for chain in chains for s in chain)):
        kind = type(step).__name__.lstrip("_")
        if type(step).__module__.startswith("torch.") and kind in _CONSTRAINTS:
            name, ours = _CONSTRAINTS[kind]
            problem = "it constrains the stored parts as a real matrix, not the complex weight"
            yield Finding(name, label(path, layer), "", problem, f"pairnn.nn.utils.{ours}")
    for inner in layer.modules() if isinstance(layer, Split) else ():
        if "Dropout" in type(inner).__name__:
            yield Finding("dropout", label(path, layer), "", *advise("dropout"))
        elif getattr(inner, "track_running_stats", False):
            problem = "both parts share one set of running statistics"
            fix = 'a pairnn norm with mode="split"'
            yield Finding("batch_norm", label(path, layer), "", problem, fix)


def _mark_inputs(
    follower: Follower, inputs: tuple[Any, ...], pair_input: bool | Sequence[bool]
) -> None:
    flags = pair_input if isinstance(pair_input, Sequence) else [pair_input] * len(inputs)
    if len(flags) != len(inputs):
        raise ValueError(
            f"audit: `pair_input` must be one flag, or one for each of the {len(inputs)} inputs, "
            f"but got {pair_input}."
        )
    for index, (value, is_pair) in enumerate(zip(inputs, flags, strict=True)):
        for x in leaves(value):
            if is_pair and x.is_floating_point() and not could_be_pair(x):
                raise ValueError(
                    f"audit: example[{index}] has shape {tuple(x.shape)}, so it is not a pair "
                    "tensor. If the model takes real values there, pass pair_input=False, or one "
                    "flag for each input, such as pair_input=(True, False)."
                )
            follower.mark(x, is_pair)


def audit(
    model: Callable[..., Any],
    example: Tensor | tuple[Any, ...],
    *,
    pair_input: bool | Sequence[bool] = True,
) -> list[Finding]:
    """Find the torch operations in a model that treat pair tensors wrongly without an error.

    It runs the model once and follows its pair tensors. Those are the inputs that `pair_input`
    names, the results of pairnn's operations, and the model's own tensors that are used as pairs. A
    torch operation on one of them is accepted in three cases:

    - Rotating the phase of its input rotates its output by the same angle, as in `x + y`.
    - It takes one of the two parts, or the magnitude.
    - It is an activation that is applied to each part, such as `torch.nn.ReLU`.

    It also reports a real factor or mask that fits the batch and channels, but that the pair axis
    shifts on to the next axes, as in `h * gain[:, :, None, None]`.

    Only the branches that this example takes are checked. If a wrong operation makes a later layer
    fail, the findings up to that point are returned. The model's buffers, the example and the
    random state are left as they were.

    Args:
        model: A module or a function.
        example: An input for the model, or a tuple of its positional arguments.
        pair_input: Whether the floating-point inputs are pair tensors: one flag for all of them, or
            one for each argument.

    Returns:
        A `Finding` for each wrong operation. The list is empty if none was found.

    Shape:
        Each input has the shape that the model takes. One that is a pair tensor must be `(*, 2)`.

    Examples:
        >>> model = torch.nn.Sequential(pnn.Linear(4, 4), torch.nn.Dropout())
        >>> for finding in pnn.utils.audit(model, torch.randn(3, 4, 2)):
        ...     print(finding.module, "->", finding.fix)
        1 (Dropout) -> pairnn.nn.Dropout (or Dropout1d, 2d, 3d)
    """
    model = as_module("audit", model)
    given = example if type(example) is tuple else (example,)
    inputs = map_tensors(lambda x: x.detach().clone(), given)
    follower = Follower(model)
    _mark_inputs(follower, inputs, pair_input)
    saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    tables = [(module._buffers, dict(module._buffers)) for module in model.modules()]
    accelerators = [x.device for x in leaves(inputs) if not x.is_cpu][:1]
    device_type = accelerators[0].type if accelerators else "cpu"
    with torch.no_grad(), torch.random.fork_rng(accelerators, device_type=device_type):
        try:
            with follower.following():
                model(*inputs)
        except (RuntimeError, TypeError, ValueError):
            follower.blame_refusal()
            if not follower.findings:
                raise
        finally:
            for buffer, old in saved:
                buffer.copy_(old)
            for table, entries in tables:  # a buffer may also be assigned anew
                table.update(entries)
    layers = [(path, m) for path, m in model.named_modules() if isinstance(m, Layer)]
    built_in = [finding for entry in layers for finding in _built_in_faults(*entry)]
    return list(dict.fromkeys([*built_in, *follower.findings]))
