"""Public complex models, natively and through `from_native`: eager, compiled and in ONNX Runtime.

    python -m benchmarks.public [--update docs/native.md] [NAME ...]

Each cell compares with the native model in eager mode, on other input than the example.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import io
import logging
import multiprocessing
import warnings
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import pairnn
from pairnn.convert import from_native
from pairnn.nn._base import as_module

from .no_kernels import NoComplexKernel
from .public_models import MODELS, PublicModel
from .report import replace_block, table

NEED_TORCHSCRIPT = ("torchkbnufft", "s5-pytorch")
"""These packages cannot be imported from torch 2.16 on."""
TOLERANCE = 1e-3


def floats(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def results(model: Callable, parameters: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """The outputs, and all gradients of a fixed random mix of them as one vector."""
    inputs = [x.clone().requires_grad_(x.is_floating_point() or x.is_complex()) for x in inputs]
    outputs = [floats(y) for y in tree_leaves(model(*inputs)) if isinstance(y, Tensor)]
    generator = torch.Generator().manual_seed(0)
    loss = sum((y * torch.randn(y.shape, generator=generator)).sum() for y in outputs)
    sources = [x for x in (*parameters, *inputs) if x.requires_grad]
    grads = torch.autograd.grad(loss, sources, materialize_grads=True)
    return [*outputs, torch.cat([floats(grad).flatten().double() for grad in grads])]


class Trial:
    """One model, and what it gives natively in eager mode."""

    def __init__(self, entry: PublicModel) -> None:
        torch.manual_seed(0)
        model, self.example = entry.build()
        self.model = as_module("Trial", model)
        with torch.no_grad():  # as a trained model has, this one has filled its caches
            self.model(*self.example)
        numbers = [x.is_floating_point() or x.is_complex() for x in self.example]
        self.inputs = [0.9 * x if n else x for x, n in zip(self.example, numbers, strict=True)]
        native = copy.deepcopy(self.model)
        self.expected = results(native, list(native.parameters()), self.inputs)

    def subject(self, ours: bool) -> tuple[nn.Module, list[Tensor]]:
        if not ours:
            return copy.deepcopy(self.model), self.inputs
        return from_native(self.model, self.example), [floats(x) for x in self.inputs]

    def require(self, actual: list[Tensor], count: int | None = None) -> None:
        for got, wanted in zip(actual, self.expected[:count], strict=True):
            error = (got - wanted).norm() / wanted.norm()
            assert got.shape == wanted.shape
            assert error < TOLERANCE, f"the error is {error:.1e}"

    def eager(self, ours: bool) -> None:
        model, inputs = self.subject(ours)
        self.require(results(model, list(model.parameters()), inputs))

    def real_only(self, ours: bool) -> None:
        model, inputs = self.subject(ours)
        with pairnn.real_only(), NoComplexKernel(views=True):
            actual = results(model, list(model.parameters()), inputs)
        self.require(actual)

    def compiled(self, ours: bool, backend: str = "aot_eager") -> None:
        model, inputs = self.subject(ours)
        torch.compiler.reset()
        compiled = torch.compile(model, fullgraph=True, backend=backend)
        self.require(results(compiled, list(model.parameters()), inputs))

    def onnx(self, ours: bool) -> None:
        model, inputs = self.subject(ours)
        example = tuple(floats(x) if ours else x for x in self.example)
        graph = torch.onnx.export(model, example, dynamo=True, verbose=False).model_proto
        session = onnxruntime.InferenceSession(graph.SerializeToString())
        names = [given.name for given in session.get_inputs()]
        feed = {name: floats(x).numpy() for name, x in zip(names, inputs, strict=True)}
        self.require([torch.from_numpy(y) for y in session.run(None, feed)], -1)


COLUMNS = {
    "Eager": ("eager", True),
    "`real_only`": ("real_only", True),
    "`fullgraph`, native": ("compiled", False),
    "`fullgraph`, pairnn": ("compiled", True),
    "ONNX, native": ("onnx", False),
    "ONNX, pairnn": ("onnx", True),
}


def cell(trial: Trial, name: str, way: str, ours: bool) -> str:
    try:
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            getattr(trial, way)(ours)
    except Exception as error:
        cause = error.__cause__ or error
        print(
            f"{name}, {way}, {'pairnn' if ours else 'native'}: {' '.join(str(cause).split())[:300]}"
        )
        return "**wrong**" if str(error).startswith("the error is") else "no"
    return "yes"


def row(name: str) -> list[str]:
    (entry,) = [entry for entry in MODELS if entry.name == name]
    trial, ours_first = Trial(entry), sorted(COLUMNS.values(), key=lambda column: not column[1])
    cells = {column: cell(trial, name, *column) for column in ours_first}
    return [name + " \\*" * bool(entry.branches), entry.package, *map(cells.get, COLUMNS.values())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--update", type=Path, metavar="PAGE")
    parser.add_argument("--check", action="store_true", help="run only what must work")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    entries = [entry for entry in MODELS if entry.name in (options.names or [entry.name])]
    if not hasattr(torch.jit, "script"):
        if options.update:
            parser.error("the whole table needs TorchScript. Add TORCH=torch==2.15.0 to `make`.")
        entries = [entry for entry in entries if entry.package not in NEED_TORCHSCRIPT]
    if options.check:
        ways = [way for way, ours in COLUMNS.values() if ours]
        trials = ((entry, Trial(entry)) for entry in entries)
        cells = [
            cell(t, e.name, way, True)
            for e, t in trials
            for way in ways[: 2 if e.branches else None]
        ]
        return int(set(cells) != {"yes"})
    # A process for each, since a failed export can leave torch's global state broken.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(row, [entry.name for entry in entries], chunksize=1)
    totals = [sum(row[2 + i] == "yes" for row in rows) for i in range(len(COLUMNS))]
    text = table(("Model", "Package", *COLUMNS), [*rows, [f"**Of {len(rows)}**", "", *totals]])
    text += "\n\n\\* torch cannot capture these in a graph, with pairnn or without:\n\n"
    text += "\n".join(f"- {entry.name}: {entry.branches}" for entry in entries if entry.branches)
    print(text)
    if options.update:
        replace_block(options.update, text, "models")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
