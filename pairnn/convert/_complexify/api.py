"""From a real model to a complex one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.checks import check_choice, check_module
from ..._core.trees import held
from .._errors import ConversionError, some
from .._example import Example, same_draws
from .._runtime.record import records, set_examples
from .._tree import named_state
from .build import lift, set_readout
from .check import Check
from .mode import check_announced
from .module import READOUTS
from .rules.mixing import mixing_rules

IMAG_CHOICES = ("zeros", "noise")
NOISE = 0.01
"""The size of the imaginary parts that `imag="noise"` draws, relative to the real ones."""


def complexify(
    model: nn.Module,
    example: Tensor | tuple[Tensor, ...],
    *,
    imag: str = "zeros",
    readout: str | None = "real",
    rules: Mapping[Any, Any] | None = None,
    example_kwargs: Mapping[str, Any] | None = None,
    mix_parts: bool = False,
) -> nn.Module:
    """A complex model that on `from_real(x)` starts with the outputs of the real `model` on `x`.

    The result runs the original's own code, and has its methods, attributes, parameter names,
    modes, and tied and frozen weights. The original and the random generators are untouched.

    Before it returns, both models run on `example` in float64, and must agree within 1e-9 at the
    output and at every submodule. The model's own float32 constants and casts are widened for this,
    and a constant example has noise added. The check runs in eval mode, and in training mode too
    if the original makes other calls there.

    Args:
        model: A real model.
        example: A real input, or a tuple of them. Its ranks say which arguments of later calls
            are pairs. Its sizes are not built into the result.
        imag: How imaginary weights start: `"zeros"`, or `"noise"` at 1% of the real ones. From
            zeros, they get no gradient for as long as the input is real. `torch.manual_seed`
            decides the noise.
        readout: `"real"` or `"abs"` of each output, or `None` for pair outputs.
        rules: Entries to add to the table of rules. A module's class maps to a function from such
            a module to its pair version. Another key is one of torch's functions, the name of a
            tensor method, an `autograd.Function`, or your own function under
            `torch.overrides.wrap_torch_function`. It maps to a function that takes and returns a
            pair for each floating-point tensor, does not work in place, and gets no `inplace=`.
        example_kwargs: The example's keyword arguments.
        mix_parts: Whether activations and max pooling act on Re z - Im z and Re z + Im z, in place
            of Re z and Im z. The answers on real input are the same, but the imaginary part then
            reaches the output from the start. Use it to fine-tune on complex data.

    Shape:
        Each floating-point input `(*)` of the original is a pair `(*, 2)`, or stays real. Outputs
        keep their shapes, or with `readout=None` gain that axis too.

    Raises:
        ConversionError: With every unsupported operation and its place.

    Examples:
        >>> from pairnn.convert import complexify
        >>> real = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU())
        >>> x = torch.randn(5, 3)
        >>> model = complexify(real, x)
        >>> torch.allclose(model(pairnn.from_real(x)), real(x), atol=1e-6)
        True
        >>> model.get_parameter("0.weight").shape
        torch.Size([4, 3, 2])
    """
    return convert(model, example, imag, readout, rules or {}, example_kwargs, mix_parts)[0]


def convert(
    model: nn.Module,
    example: Any,
    imag: str,
    readout: str | None,
    rules: Mapping[Any, Any],
    example_kwargs: Mapping[str, Any] | None = None,
    mix_parts: bool = False,
) -> tuple[nn.Module, float]:
    """`complexify`, and the error that it measured."""
    check_module("complexify", model=model)
    check_choice("complexify", "imag", imag, IMAG_CHOICES)
    check_choice("complexify", "readout", readout, READOUTS)
    given = Example(
        example if isinstance(example, tuple) else (example,), {**(example_kwargs or {})}
    )
    tensors = held(given)
    if not tensors or any(x.is_complex() for x in tensors):
        got = "a complex tensor" if tensors else type(example).__name__
        raise TypeError(f"complexify: `example` must be a real input of the model, but got {got}.")
    _check_state(model, tensors)
    check_announced(rules)
    rules = {**mixing_rules(), **rules} if mix_parts else rules
    with torch.inference_mode(False), same_draws(tensors):
        check = Check(model, given)
        result = lift(model, rules, exceptions=check.exceptions)
        error = check.verify(result)
        if imag == "noise":
            _add_noise(model, result)
    set_readout(result, readout)
    set_examples(result, check.shapes)
    records(result)[""].mix_parts = mix_parts
    return result, error


def _check_state(model: nn.Module, inputs: list[Tensor]) -> None:
    if any(nn.parameter.is_lazy(x) or x.is_meta for x in (*named_state(model).values(), *inputs)):
        raise ConversionError(
            "complexify: the model and the example must hold values, but a tensor is lazy or on "
            "the meta device. Load the weights, or run the model once."
        )
    spoilt = [name for name, x in model.named_parameters() if x.isnan().any()]
    if spoilt:
        raise ConversionError(
            f"complexify: the weights hold NaN, in {some(spoilt)}, so no result could be checked. "
            "Use a checkpoint from before the training diverged."
        )
    if any(x.is_complex() for x in named_state(model).values()):
        raise ConversionError(
            "complexify: the model already has complex tensors. Use pairnn.convert.from_native."
        )


@torch.no_grad()
def _add_noise(original: nn.Module, converted: nn.Module) -> None:
    """Draw the imaginary part of each weight. Biases and the gains of norms are left alone."""
    before = dict(original.named_parameters())
    for name, weight in converted.named_parameters():
        if name in before and before[name].ndim > 1 and weight.shape == (*before[name].shape, 2):
            re, im = weight.unbind(-1)
            # Row by row: training leaves some filters far smaller than others, and the norm that
            # follows makes up for it.
            size = re.float().square().mean(tuple(range(1, re.ndim)), keepdim=True).sqrt()
            im.copy_(torch.randn_like(im) * (NOISE * size))
