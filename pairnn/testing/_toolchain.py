"""Checks that an operation works with the rest of PyTorch. Each takes one case."""

from __future__ import annotations

import copy
import pickle
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint as run_checkpointed

from .._core import paths
from .._core.private import DispatchMode
from .._core.trees import leaves
from ._case import BATCH_SIZE, Case, tensors_in
from ._compare import (
    assert_close,
    assert_gradients,
    assert_matches,
    assert_outputs,
    comparable,
    direction,
    gradients,
    project,
    require,
    summarised,
    tolerance,
)

ONNX_TOLERANCE = 1e-4
_PRODUCTS = ("mm", "convolution", "attention", "linear", "mv", "dot")


class Kernels(DispatchMode):
    """Lists the kernels that run, each with the dtypes of its results."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[tuple[str, list[torch.dtype]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.seen.append((func.__name__, [x.dtype for x in leaves(result)]))
        return result

    def complex(self) -> list[str]:
        return sorted({name for name, dtypes in self.seen if any(d.is_complex for d in dtypes)})


def real_only(case: Case) -> None:
    """Under `real_only` the results hold, and neither pass creates a complex tensor."""
    with paths.real_only():
        assert_matches(case)
    with Kernels() as kernels:
        with paths.real_only():
            outputs = case()
        gradients(project(outputs), case.variables())
    require(not kernels.complex(), f"complex tensors from {kernels.complex()}")


def autocast(case: Case) -> None:
    """Under autocast the results hold to the lower precision, in which matrix products run."""
    for dtype in (torch.bfloat16, torch.float16):
        expected, _ = case.reference()
        with torch.autocast(case.device.type, dtype), Kernels() as kernels:
            outputs = case()
        assert_outputs(case, outputs, expected, tolerance(case, dtype))
        for grad in gradients(project(summarised(case, outputs)), case.variables()):
            require(grad.isfinite().all(), f"a gradient is not finite under {dtype}")
        if case.record.matrix_product:
            used = {d[0] for name, d in kernels.seen if any(word in name for word in _PRODUCTS)}
            require(dtype in used, f"matrix products ran in {used}, not in {dtype}")


def meta(case: Case) -> None:
    """Both passes run on the `meta` device, so no value is read on the host."""
    ghost = case.on_meta()
    outputs = ghost()
    require([x.shape for x in outputs] == [x.shape for x in case()], "the shapes differ")
    gradients(project(summarised(case, outputs)), ghost.variables())


def _assert_same(case: Case, other: Any, how: str) -> None:
    torch.manual_seed(0)
    actual = tensors_in(other(case.inputs))
    torch.manual_seed(0)
    require(all(map(torch.equal, actual, case())), f"the outputs differ after {how}")


def storage(case: Case) -> None:
    """A state dict, a pickle, a deep copy and a change of memory format keep every bit."""
    _assert_same(case, pickle.loads(pickle.dumps(case.call)), "pickle")
    _assert_same(case, copy.deepcopy(case.call), "deepcopy")
    converted = copy.deepcopy(case.call).to(memory_format=torch.channels_last)
    _assert_same(case, converted, "channels_last")
    fresh = copy.deepcopy(case.call)
    with torch.device("meta"):
        fresh.target = case.build().to(case.dtype)
    fresh.to_empty(device=case.device).train(case.sample.training)
    fresh.load_state_dict(case.call.state_dict())
    _assert_same(case, fresh, "meta construction and load_state_dict")


def checkpoint(case: Case) -> None:
    """Activation checkpointing gives the same outputs and gradients."""
    assert_matches(case, lambda inputs: run_checkpointed(case, inputs, use_reentrant=False))


def fx(case: Case) -> None:
    """`torch.fx.symbolic_trace` gives a module with the same outputs and gradients."""
    traced = torch.fx.symbolic_trace(case.call)
    assert_matches(case, lambda inputs: tensors_in(traced(inputs)))


def func(case: Case) -> None:
    """`torch.func`'s `grad`, `jvp` and `vmap` agree with the reference."""
    expected, exact_variables = case.reference()
    wanted = gradients(project(comparable(case, expected, expected)), exact_variables)
    moving = [i for i, x in enumerate(case.inputs) if x.requires_grad]
    primals = tuple(case.inputs[i].detach() for i in moving)
    wanted = wanted[: len(moving)]

    def loss(*tensors: Tensor) -> Tensor:
        replaced = dict(zip(moving, tensors, strict=True))
        inputs = [replaced.get(i, x) for i, x in enumerate(case.inputs)]
        # A transform may update only buffers that it tracks itself, so derive them from an input.
        zero = tensors[0].detach().real.sum() * 0
        buffers = {name: x + zero.to(x.dtype) for name, x in case.call.named_buffers()}
        outputs = tensors_in(torch.func.functional_call(case.call, buffers, (inputs,)))
        return project(comparable(case, outputs, expected))

    with sdpa_kernel(SDPBackend.MATH):
        grad = torch.func.grad(loss, argnums=tuple(range(len(moving))))
        assert_gradients("grad", grad(*primals), wanted, tolerance(case))
        mapped = torch.func.vmap(grad)(*(torch.stack((x, x)) for x in primals))
        assert_gradients("vmap of grad", [g[1] for g in mapped], wanted, tolerance(case))
        tangents = tuple(direction(x) for x in primals)
        slope = torch.func.jvp(loss, primals, tangents)[1]
    terms = torch.cat([(g.detach() * direction(g)).real.flatten() for g in wanted])
    assert_close("jvp", [slope], [terms.sum()], tolerance(case), floor=float(terms.abs().sum()))


def batched_gradients(case: Case) -> None:
    """A backward pass can be batched, as for a Jacobian, after a forward pass in eager mode."""
    with sdpa_kernel(SDPBackend.MATH):
        loss, variables = project(summarised(case, case())), case.variables()
    if not loss.requires_grad:  # a constant, a mask or a count
        return

    def backward(weight: Tensor, batched: bool = False) -> tuple[Tensor, ...]:
        return torch.autograd.grad(
            loss, variables, weight, True, materialize_grads=True, is_grads_batched=batched
        )

    weights = loss.new_tensor([2.0, 1.0])
    wanted = backward(weights[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # torch's missing rules
        results = {
            "vmap": torch.vmap(backward)(weights),
            "is_grads_batched": backward(weights, True),
        }
    for how, grads in results.items():
        assert_gradients(how, [g[1] for g in grads], wanted, tolerance(case))


def _compiled(case: Case, backend: str) -> None:
    torch.compiler.reset()
    compiled = torch.compile(case.call, backend=backend, fullgraph=True)
    assert_matches(case, lambda inputs: tensors_in(compiled(inputs)))


def compile(case: Case) -> None:
    """`torch.compile(fullgraph=True)` captures both passes (with the `aot_eager` back end)."""
    _compiled(case, "aot_eager")


def inductor(case: Case) -> None:
    """Both passes compile with Inductor."""
    _compiled(case, "inductor")


def _dynamic_batch(case: Case) -> tuple[list[Tensor], Any, list[Tensor]]:
    """Inputs to export with, their dynamic shapes, and inputs of another batch size."""
    batch = torch.export.Dim.DYNAMIC
    shapes = [None if axis is None else {axis: batch} for axis in case.batch_axes]
    larger = Case(case.record, case.sample, case.device, case.dtype, BATCH_SIZE + 2)
    return [x.detach() for x in case.inputs], (shapes,), [x.detach() for x in larger.inputs]


def export(case: Case) -> None:
    """`torch.export` gives a program that holds at another batch size."""
    inputs, shapes, larger = _dynamic_batch(case)
    expected, _ = case.reference(larger)
    program = torch.export.export(case.call, (inputs,), dynamic_shapes=shapes if inputs else None)
    assert_outputs(case, tensors_in(program.module()(larger)), expected, tolerance(case))


def onnx(case: Case) -> None:
    """In eval mode, ONNX Runtime agrees with eager at another batch size, and at zero input."""
    from ..deploy import _runtime  # which is optional

    case.call.eval()
    inputs, shapes, larger = _dynamic_batch(case)
    names = [f"x{i}" for i in range(len(inputs))]
    program = torch.onnx.export(
        case.call,
        (inputs,),
        input_names=names,
        dynamic_shapes=shapes if inputs else None,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    session = _runtime.session(program.model_proto.SerializeToString())
    trials: list[Sequence[Tensor]] = [larger]
    if not case.record.singular_at_zero:
        trials.append(
            [x if k == "constant" else x * 0 + 0 for x, k in zip(larger, case.kinds, strict=True)]
        )
    for trial in trials:
        given = dict(zip(names, trial, strict=True))
        feed = {arg.name: given[arg.name].cpu().numpy() for arg in session.get_inputs()}
        outputs = [torch.as_tensor(x) for x in session.run(None, feed)]
        assert_outputs(case, outputs, case(trial), ONNX_TOLERANCE)
