"""Whether Triton kernels may run: a family must first match its formulas on the device."""

from __future__ import annotations

import importlib.util
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor

from ..._core.devices import full_precision
from ..._core.paths import allows, backend, is_compile, is_eager, is_forced
from ..._core.private import constant_to_compiler, in_backward_pass
from . import launching

Sample = Callable[..., Tensor]
"""`sample(*shape)` gives noise that requires a gradient, on the device and in the dtype tried."""

Trial = tuple[Any, ...]
"""A function, then its arguments. It gives a tensor or a tuple of them, and must also work when
its tensor arguments are float64 on the CPU."""

Trials = Callable[[Sample], Iterable[Trial]]

TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""In norm. They tell a wrong kernel from a right one, even beside a product in TF32."""

INSTALLED = importlib.util.find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
FAMILIES: dict[str, Trials] = {}

_PLAIN = (Tensor, torch.nn.Parameter)
_verdicts: dict[tuple[str, torch.device, torch.dtype], bool] = {}
_one_at_a_time = threading.Lock()
_this_thread = threading.local()


def trials(family: str) -> Callable[[Trials], Trials]:
    """Register a family's trials."""
    return lambda function: FAMILIES.setdefault(family, function)


def use_triton(family: str, first: Tensor, *others: Tensor | None) -> bool:
    """Whether this family's kernels may stand in for a formula on these tensors.

    They take plain tensors on one device, in any mix of float32, float16 and bfloat16, in eager
    mode or under `torch.compile`. The first must not be empty. They ignore autocast.
    """
    if not (first.is_cuda or (INTERPRETED and first.is_cpu and is_forced("triton"))):
        return False
    if not INSTALLED or not allows("triton") or not (is_eager() or is_compile()):
        return False
    for x in (first, *others):
        if x is None:
            continue
        if type(x) not in _PLAIN or x.dtype not in TOLERANCES or x.device != first.device:
            return False
    return first.numel() > 0 and _is_trusted(family, first.device, first.dtype)


@constant_to_compiler
def _is_trusted(family: str, device: torch.device, dtype: torch.dtype) -> bool:
    key = family, device, dtype
    if key in _verdicts:
        return _verdicts[key]
    if hasattr(_this_thread, "family"):
        return _this_thread.family == family
    # Trials wait for the device and for autograd's thread, so they are put off while a graph is
    # captured or a backward pass runs.
    capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    if capturing or in_backward_pass() or launching.lacks_tools:
        return False
    with _one_at_a_time:
        if key not in _verdicts:
            outcome: Future[BaseException | None] = Future()
            # A new thread is free of the caller's autocast, inference mode, hooks and dispatch
            # modes. An executor would refuse the work once the main thread has ended.
            thread = threading.Thread(target=_report, args=(outcome, *key))
            try:
                thread.start()
            except RuntimeError:  # Python is shutting down
                return False
            error = outcome.result()
            if error is not None and launching.is_passing(error):
                return False
            _verdicts[key] = error is None
            if error is not None:
                what = f"kernels for {family} failed their check on {device} in {dtype}"
                launching.warn(what, error)
    return _verdicts[key]


def _report(outcome: Future[BaseException | None], *key: Any) -> None:
    launching.on_trial, failure = True, None
    try:
        _try(*key)
    except BaseException as error:
        failure = error
    launching.on_trial = False
    outcome.set_result(failure)


def sampler(device: torch.device, dtype: torch.dtype) -> Sample:
    """It leaves torch's random state alone."""
    generator = torch.Generator().manual_seed(0)

    def sample(*shape: int) -> Tensor:
        noise = torch.randn(shape, generator=generator, dtype=torch.float32)
        return noise.to(device, dtype).requires_grad_()

    return sample


def both_passes(function: Callable[..., Any], *arguments: Any) -> list[Tensor]:
    """A trial's results, and its gradients for a fixed direction that every dtype holds exactly."""
    results = function(*arguments)
    results = [results] if isinstance(results, Tensor) else list(results)
    outputs = [y for y in results if y.requires_grad]
    inputs = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
    directions = [(torch.arange(y.numel()) % 7 / 4 - 0.5).view(y.shape).to(y) for y in outputs]
    return [*results, *(torch.autograd.grad(outputs, inputs, directions) if inputs else ())]


def _exact(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    dtype = torch.float64 if x.is_floating_point() else x.dtype
    return x.detach().to("cpu", dtype).requires_grad_(x.requires_grad)


@full_precision()  # TF32 in the products around a kernel would count against it
def _try(family: str, device: torch.device, dtype: torch.dtype) -> None:
    _this_thread.family = family
    for number, trial in enumerate(FAMILIES[family](sampler(device, dtype))):
        with backend("formula"):
            expected = both_passes(*map(_exact, trial))
        for ours, exact in zip(both_passes(*trial), expected, strict=True):
            error, size = (_exact(ours) - exact).double().norm(), exact.double().norm()
            if not error <= TOLERANCES[dtype] * size:
                raise ArithmeticError(f"trial {number} is {error / size:.1e} off its formula.")
