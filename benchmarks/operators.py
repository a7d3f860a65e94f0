"""torch's own tests of its complex operators, run through `pairnn.as_complex`.

    python -m benchmarks.operators [--update docs/native.md] [NAME ...]

Each sample of each deterministic complex128 operator runs natively and on views, and the values and
gradients are compared. An operator is *right* if all its samples agree, *refused* if one raises,
and *wrong* otherwise.
"""

from __future__ import annotations

import argparse
import contextlib
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import pairnn
from pairnn._view.bridges import running

from .no_kernels import NoComplexKernel
from .report import replace_block

# Their results are not decided by their arguments, or they need a GPU.
LEFT_OUT = ("empty", "new_empty", "jiterator", "resize")
LEAST = {False: 0.97, True: 0.75}
"""The share that must be right, outside `real_only` and inside it."""
RANDOM = {"normal", "uniform", "randn", "randn_like", "rand_like", "svd_lowrank", "pca_lowrank"}


def operators() -> dict:
    return {
        ".".join(filter(None, (op.name, op.variant_test_name))): op
        for op in op_db
        if torch.complex128 in op.supported_dtypes("cpu")
        and not op.name.startswith(LEFT_OUT)
        and op.name not in RANDOM
    }


def floats(x):
    x = x if x.layout is torch.strided else x.to_dense()
    return pairnn.from_complex(x) if x.is_complex() else x


def of_triangle(op, *args, upper=False):
    """torch gives a gradient to the triangle of a Cholesky factor that it does not read."""
    *others, factor = args
    return op(*others, factor.triu() if upper else factor.tril(), upper=upper)


def outcome(op, sample, on_views: bool, block=contextlib.nullcontext):
    """Each result with its dtype, then the gradients of a fixed random mix of the results."""
    sources = []

    def prepare(x):
        if x.layout is not torch.strided:
            return x
        leaf = x.detach().resolve_conj()
        if op.name == "cov" and x.dtype is torch.float32:  # torch would sum such weights in float32
            leaf = leaf.double()
        leaf = torch.view_as_real(leaf) if on_views and x.is_complex() else leaf
        sources.extend([leaf.requires_grad_()] if x.requires_grad else [])
        return pairnn.as_complex(leaf) if on_views and x.is_complex() else leaf

    with pairnn.real_only() if block is NoComplexKernel else contextlib.nullcontext():
        input, args, kwargs = tree_map_only(
            torch.Tensor, prepare, (sample.input, sample.args, sample.kwargs)
        )
        with block():
            with running() if on_views else contextlib.nullcontext():
                # pinv's samples are not Hermitian, so torch's own tests make them so.
                hermitian = op.variant_test_name == "hermitian" and op.supports_autograd
                call = partial(op.gradcheck_wrapper, op) if hermitian else op
                if op.name in ("cholesky_inverse", "cholesky_solve"):
                    call = partial(of_triangle, op)
                result = call(input, *args, **kwargs)
            tensors = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor)]
            others = [x for x in tree_leaves(result) if not isinstance(x, torch.Tensor)]
            described = [(x.dtype, tuple(x.shape)) for x in tensors]
            # Where phases are arbitrary, the sample says which function of the result is not.
            mixed = [
                floats(x)
                for x in tree_leaves(sample.output_process_fn_grad(result))
                if isinstance(x, torch.Tensor) and x.requires_grad
            ]
            generator = torch.Generator().manual_seed(0)
            weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in mixed]
            values = [floats(x).detach() for x in tensors]
            grads = ()
            if mixed and sources:
                grads = torch.autograd.grad(mixed, sources, weights, materialize_grads=True)
    return described, others, values, [floats(grad) for grad in grads]


def difference(expected, actual, single: bool) -> str:
    if expected[0] != actual[0]:
        return f"gives {actual[0]}, not {expected[0]}"
    # Where torch has no finite gradient, as for sqrt at zero, pairnn's convention is 0.
    grads = [
        (torch.where(a.isfinite(), b, a), a) for a, b in zip(expected[3], actual[3], strict=False)
    ]
    if len(expected[3]) != len(actual[3]):
        return "has no gradient"
    tolerance = 1e-5 if single else 1e-8
    try:
        for got, wanted in ((actual[1:3], expected[1:3]), *grads):
            torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())[:200]
    return ""


def verdict(op, real_only: bool = False) -> tuple[str, str]:
    """ "right", "refused" or "wrong", and why."""
    torch.manual_seed(0)
    learns = op.supports_autograd and torch.complex128 in op.supported_backward_dtypes("cpu")
    found = "right", ""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own, about its deprecated operators
        for sample in op.sample_inputs("cpu", torch.complex128, requires_grad=learns):
            try:
                expected = outcome(op, sample, on_views=False)
            except RuntimeError:  # torch has no gradient for this sample
                sample = sample.transform(
                    lambda x: x.detach() if isinstance(x, torch.Tensor) else x
                )
                expected = outcome(op, sample, on_views=False)
            try:
                block = NoComplexKernel if real_only else contextlib.nullcontext
                actual = outcome(op, sample, on_views=True, block=block)
            except Exception as error:
                found = "refused", f"{type(error).__name__}: {error}"[:200]
                continue
            given = tree_leaves((sample.input, sample.args, sample.kwargs, expected[2]))
            single = any(getattr(x, "dtype", None) is torch.float32 for x in given)
            if why := difference(expected, actual, single):
                return "wrong", f"{why} for {sample.summary()}"
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--update", type=Path, metavar="PAGE")
    options = parser.parse_args()
    table = {name: op for name, op in operators().items() if name in (options.names or [name])}
    lines = ["| Mode | Right | Refused | Wrong |", "| --- | --- | --- | --- |"]
    lists, passed = [], True
    for real_only, mode in ((False, "Eager"), (True, "Inside `real_only`")):
        verdicts = {name: verdict(op, real_only) for name, op in table.items()}
        for name, (word, why) in verdicts.items():
            if word != "right":
                print(f"{mode}: {name} is {word}: {why}")
        count = Counter(word for word, _ in verdicts.values())
        right = f"{count['right']} of {len(table)} ({count['right'] / len(table):.1%})"
        lines.append(f"| {mode} | {right} | {count['refused']} | {count['wrong']} |")
        passed &= not count["wrong"] and count["right"] >= LEAST[real_only] * len(table)
        refused = sorted({table[name].name for name, v in verdicts.items() if v[0] == "refused"})
        lists.append(", ".join(f"`{name}`" for name in refused) or "none")
    lines += ["", f"These raise an error in eager mode: {lists[0]}.", ""]
    lines += [f"These need a complex kernel, for some arguments at least: {lists[1]}."]
    print(*lines, sep="\n")
    if options.update:
        replace_block(options.update, "\n".join(lines), "operators")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
