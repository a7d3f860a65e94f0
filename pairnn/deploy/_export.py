"""`to_onnx`."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from .._core.checks import check_module
from .._core.trees import held
from ..convert._files.atomic import atomically, check_destination
from ..nn import PhaseShift
from ..streaming._stream import Stream, check_eval_mode
from ._budget import Names, sensitive
from ._norms import norms_as_convolutions
from ._report import Report
from ._sizes import OpenAxis, open_axes
from ._trials import (
    Inputs,
    Trial,
    as_batches,
    as_inputs,
    in_calls,
    in_chunks,
    invented_trials,
    long_enough,
    stream_arguments,
    unless_silent,
)

Data = Tensor | tuple[Any, ...]

# In a smaller tensor, or in shorter rows, the scales and their nodes would eat up the saving.
_FEWEST_NUMBERS, _SHORTEST_ROW = 256, 8
_TOLERANCES = {"float": 1e-3, "half": 0.02, "int8": 0.02, "calibrated": 0.05}


def to_onnx(
    model: nn.Module,
    example: Data,
    path: str | os.PathLike[str],
    *,
    int8: bool = False,
    integer_products: bool = False,
    calibration: Iterable[Data] | None = None,
    keep_float: Sequence[str] = (),
    check: Data | Iterable[Data] | None = None,
    tolerance: float | None = None,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    force: bool = False,
) -> Report:
    """Write a model or a `Stream` as an ONNX file. It needs pairnn's `onnx` extra.

    Before the file appears, it runs in ONNX Runtime beside the model: on the example, on other
    values and scales, on silence, and at other sizes if some are open. In int8, the most sensitive
    weights stay in float until the file is within `tolerance`. The model is left as it is.

    Args:
        model: A module in eval mode.
        example: An input, or a tuple of them, with pair tensors for complex values. For a
            `Stream` it is one chunk of each signal, and the file takes chunks of that shape. Its
            inputs are then `chunk`, `state_0`, `state_1` and so on, and its outputs are `output`,
            `next_state_0` and so on. Several chunks or outputs are numbered as the states are.
            Every state starts as zeros.
        path: Where to write. The file appears whole or not at all. Weights of more than 2 GB go
            into a second file, whose name has `.data` added.
        int8: Whether to store as int8 each float32 parameter that has "weight" in its name, 256
            numbers or more, and 8 or more in each row. Each output channel has its own scale. The
            angles of a `PhaseShift` and the arithmetic stay in float32.
        integer_products: With `int8`, whether linear layers also round their inputs to 8 bits and
            multiply integers. Large layers then run faster, with a larger error. Convolutions and
            torch's own recurrent layers compute in float32 either way.
        calibration: Batches of typical inputs, or recordings for a stream. With them, the file is
            in static int8: batch norms are folded, and convolutions and linear layers take and
            give integers whose scales are fixed from these batches.
        keep_float: Names of parameters to leave in float32. They may hold `*`, as in `"head.*"`.
        check: A typical input, or several in a list, on which to measure the error. For a stream
            they are recordings of any length. The default is `calibration`, or else the example,
            which for a stream is the one that it was built from.
        tolerance: The largest error, as a fraction of the norm of each output. The default is
            0.001 in float32, 0.02 in float16 or with `int8`, and 0.05 with `calibration`.
        dynamic_shapes: The sizes to leave open, as `torch.onnx.export` takes them. A stream has
            none.
        input_names: Names for the file's first inputs, in place of the usual ones.
        output_names: The same for its outputs.
        force: Whether to replace a file that exists.

    Returns:
        A `Report` of the file's size and error, and of the weights that are in int8.

    Raises:
        ValueError: If the file does not give the model's answers. Nothing is written then.

    Shape:
        The file takes inputs of the example's shapes, but for `dynamic_shapes`.

    Examples:
        >>> import os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = os.path.join(folder, "linear.onnx")
        ...     layer = pnn.Linear(128, 64).eval()  # 66 kB in float32
        ...     report = pairnn.deploy.to_onnx(layer, pairnn.randn(1, 128), path, int8=True)
        >>> report.size < 20_000, report.error < 0.01, report.int8
        (True, True, ('weight',))
    """
    check_module("to_onnx", model=model)
    check_eval_mode("to_onnx", model)
    static = calibration is not None
    _check_options(int8, integer_products, static, keep_float, tolerance)
    inputs = as_inputs("example", example)
    weights = _weights(model, keep_float, small_too=static) if int8 or static else []
    checks = [] if check is None else as_batches("check", check)
    batches = [] if calibration is None else as_batches("calibration", calibration)
    check_destination(Path(path), force)
    state = None
    if isinstance(model, Stream):
        if dynamic_shapes is not None:
            raise ValueError("to_onnx: a stream takes one chunk as `example`, of a fixed shape.")
        state = model._state_for(stream_arguments(inputs, ())[0])

    # These import onnx and its runtime, which are optional.
    from ._check import Checker, buffers_restored
    from ._graph.calibrated import Calibrated
    from ._graph.simplify import simplify, stripped
    from ._graph.weights import RoundedWeights
    from ._runtime import save

    with buffers_restored(model), norms_as_convolutions(model) if static else nullcontext():
        program = _traced(model, inputs, state, dynamic_shapes, input_names, output_names)
    graph, checker = program.model, Checker(model, program.exported_program, state)
    simplify(graph, set(weights))

    axes = open_axes(model, inputs, dynamic_shapes, program.exported_program)
    trial_of = partial(_trial, model, inputs, axes)
    own = trial_of("example", [_whole_example(model, inputs)])
    typical = [trial_of("calibration", batches)] if static else []
    given = [trial_of("check", [batch]) for batch in checks] or typical or [unless_silent(own)]
    checker.require_no_memory(own)
    measured, others = list(checker.cases(given)), list(checker.cases(invented_trials(own, axes)))
    if weights and not any(y.any() for _, calls in measured for call in calls for y in call):
        raise ValueError(
            f"to_onnx: the model gives only zeros on {given[0].where}, so the error of int8 cannot "
            "be measured. Pass typical data as `check`, for a stream longer than its latency."
        )

    half = any(x.dtype in (torch.float16, torch.bfloat16) for x in held(inputs))
    exact = tolerance or _TOLERANCES["half" if half else "float"]
    budget = tolerance or (_TOLERANCES["calibrated" if static else "int8"] if weights else exact)
    with atomically(Path(path), force) as draft:
        size = save(stripped(graph), draft)
        error = checker.require(draft, measured, exact, others)
        rounded: Names = ()
        spared: Names = ()
        if weights:
            build = (
                Calibrated(graph, weights, checker.feeds(draft, *typical))
                if static
                else RoundedWeights(graph, weights, integer_products)
            )

            @cache
            def error_of(chosen: Names) -> float:
                save(stripped(build(chosen)), draft)
                return checker.error(draft, measured)

            spared = sensitive(build.names, error_of, budget)
            rounded = tuple(name for name in build.names if name not in spared)
            size = save(stripped(build(rounded)), draft)
            error = checker.require(draft, measured, math.inf, others)
    names = [tuple(name.removeprefix(_prefix(model)) for name in x) for x in (rounded, spared)]
    return Report(size, error, budget, given[0].where, *names)


def _check_options(
    int8: bool, integer_products: bool, static: bool, keep_float: Sequence[str], tolerance: Any
) -> None:
    if integer_products and static:
        raise ValueError(
            "to_onnx: `integer_products` finds its scales at each call, and `calibration` fixes "
            "them. Give one of the two."
        )
    if (integer_products or keep_float) and not (int8 or static):
        raise ValueError("to_onnx: `integer_products` and `keep_float` need `int8=True`.")
    if tolerance is not None and not tolerance > 0:
        raise ValueError(f"to_onnx: `tolerance` must be above 0, such as 0.02, but is {tolerance}.")


def _traced(
    model: nn.Module,
    inputs: Inputs,
    state: tuple[Tensor, ...] | None,
    dynamic_shapes: Any,
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> Any:
    from ._graph.simplify import hamming

    options: dict[str, Any] = {"dynamic_shapes": dynamic_shapes}
    options["custom_translation_table"] = {torch.ops.aten.hamming_window.default: hamming}
    if state is not None:
        chunks, inputs = inputs, stream_arguments(inputs, state)
        with torch.no_grad():
            outputs = held(model(*inputs)[0])
        states = [f"state_{index}" for index in range(len(state))]
        options["input_names"] = [*_numbered("chunk", len(chunks)), *states]
        options["output_names"] = [
            *_numbered("output", len(outputs)),
            *[f"next_{s}" for s in states],
        ]
    for option, names in (("input_names", input_names), ("output_names", output_names)):
        given = [names] if isinstance(names, str) else list(names)
        options[option] = given + options.get(option, [])[len(given) :]
    with warnings.catch_warnings():
        # The exporter complains of torch's own recurrent layers, which it exports correctly.
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")
        return torch.onnx.export(
            model, inputs, dynamo=True, optimize=False, verbose=False, **options
        )


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{index}" for index in range(count)]


def _whole_example(model: nn.Module, inputs: Inputs) -> Inputs:
    """One chunk says little of a stream, whose first outputs are the zeros of its latency."""
    if not isinstance(model, Stream):
        return inputs
    return long_enough(tuple(held(model._example)), inputs, model._time_axes)


def _trial(
    model: nn.Module, example: Inputs, axes: list[OpenAxis], name: str, batches: list[Inputs]
) -> Trial:
    where = "the example" if name == "example" else f"the `{name}` data"
    if isinstance(model, Stream):
        runs = (in_chunks(name, signal, example, model._time_axes) for signal in batches)
    else:
        runs = ([in_calls(name, batch, example, axes)] for batch in batches)
    return Trial(where, list(chain.from_iterable(runs)))


def _prefix(model: nn.Module) -> str:
    return "model." if isinstance(model, Stream) else ""


def _weights(model: nn.Module, keep_float: Sequence[str], small_too: bool) -> list[str]:
    """The exporter's names for the parameters that may become int8."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    if prune.is_pruned(model):
        raise ValueError(
            "to_onnx: the model still has pruning masks, which the file would hold in float32. "
            "Call pairnn.nn.utils.remove_pruning first."
        )
    # Angles may span many turns, so that 8 bits would be far too coarse for them.
    kept: set[Tensor] = {
        x for layer in model.modules() if isinstance(layer, PhaseShift) for x in layer.parameters()
    }
    for pattern in [keep_float] if isinstance(keep_float, str) else keep_float:
        found = {x for name, x in parameters.items() if fnmatchcase(name, _prefix(model) + pattern)}
        if not found:
            raise ValueError(
                f"to_onnx: no parameter's name matches {pattern!r} of `keep_float`. "
                "model.named_parameters() lists the names."
            )
        kept |= found
    names = []
    for name, x in parameters.items():
        large = x.numel() >= _FEWEST_NUMBERS and x.numel() >= _SHORTEST_ROW * len(x)
        if (large or small_too) and "weight" in name and x not in kept:
            if x.dtype is not torch.float32:
                raise TypeError(
                    f"to_onnx: int8 needs float32 weights, but {name} is {x.dtype}. Call "
                    "model.float(), or for complex parameters pairnn.convert.from_native, first."
                )
            if not x.isfinite().all():
                raise ValueError(f"to_onnx: {name} holds NaN or infinity, which int8 cannot store.")
            names.append(name)
    return names
