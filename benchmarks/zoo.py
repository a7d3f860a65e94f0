"""Convert public models with `complexify`.

python -m benchmarks.zoo --update docs/zoo.md  # all of them; the largest needs about 12 GB
python -m benchmarks.zoo timm:beit monai       # one family, and a whole library

Results are kept in build/zoo, so a run goes on where the last one stopped.
"""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import pairnn
from pairnn._core.trees import held, map_tensors
from pairnn.convert import ConversionError
from pairnn.convert._complexify.api import convert
from pairnn.convert._complexify.check import relative_error
from pairnn.convert._example import same_draws

from .zoo_models import BUILDERS, names, smallest_of

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "build" / "zoo"
FLOAT32_LIMIT = 1e-3
TRAINED_UP_TO = 30e6
HEADER = """\
# Converted models

This page shows which public models [`complexify`](convert.md) converts.
`make zoo` writes it, on the CPU.

| Library | Models | Run | Converted | Refused | Wrong | float64 | float32 |
|---|---|--:|--:|--:|--:|--:|--:|
{counts}

{refusals}

## How a model is tested

The weights are random, and so are the biases, running statistics, layer scales and heads that would
start at a constant. Inputs are small where the model allows it. Where even the smallest of a timm
family has over 60 million parameters, it is built with two blocks if it has an option for that,
which its name shows. A model is **refused** if `complexify` raises an error, and **wrong** if it is
converted but fails one of the later steps. The table gives the largest errors.

1. **float64** is the largest relative error, at the output or at any submodule, in the
   [converter's own check](convert.md#the-check). The limit is 1e-9.
2. **float32** is the relative error of the output on a new real input. The limit is 1e-3.
3. A model of up to 30 million parameters then runs in training mode, on complex input and with
   small imaginary weights. Its outputs and gradients must be finite, and each parameter that gets a
   gradient in the original must get one.
"""
TRIED = {
    "timm": "The smallest of every family",
    "transformers": "Vision, speech and text models, in small configurations",
    "monai": "The U-Nets and their relatives, in small configurations",
    "torch": "Recurrent layers and transformers",
    "torchvision": "Every classification and segmentation model",
}


@torch.no_grad()
def vary_constants(model: nn.Module) -> None:
    """A mean of 0 or a gain of 1 would hide a rule that forgot it."""
    for name, x in model.state_dict().items():
        if x.is_floating_point() and bool((x.flatten()[:64] == x.flatten()[-1:]).all()):
            noise = torch.randn_like(x) / (10 if x.ndim < 2 else max(x[0].numel() ** 0.5, 10))
            x.add_(noise.abs() if name.endswith("running_var") else noise)


def call(model: nn.Module, arguments: Any, prepare: Any = lambda x: x) -> list[Tensor]:
    given = map_tensors(lambda x: prepare(x) if x.is_floating_point() else x, arguments)
    with same_draws([]):
        output = model(**given) if isinstance(given, dict) else model(*given)
    return [x for x in held(output) if x.is_floating_point()]


def learners(model: nn.Module, arguments: Any, prepare: Any = lambda x: x) -> set[str]:
    """The parameters that get a gradient in training."""
    for module in model.train().modules():  # one image gives no statistics on a map of 1 x 1
        module.training = len(held(arguments)[0]) > 1 or not hasattr(module, "running_mean")
    outputs = call(model, arguments, prepare)
    sum(x.mean() for x in outputs).backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    if not all(x.isfinite().all() for x in (*outputs, *grads.values())):
        raise ValueError("an output or a gradient is not finite")
    return set(grads)


def measure(library: str, name: str) -> dict[str, Any]:
    torch.manual_seed(0)
    real, arguments = BUILDERS[library](name)
    vary_constants(real.eval())
    result: dict[str, Any] = {"parameters": sum(p.numel() for p in real.parameters())}
    args, kwargs = ((), arguments) if isinstance(arguments, dict) else (arguments, {})
    try:
        model, result["float64"] = convert(real, args, "zeros", "real", {}, example_kwargs=kwargs)
    except ConversionError as error:
        return result | {"refused": " ".join(str(error).split())}
    new = map_tensors(lambda x: torch.randn_like(x) if x.is_floating_point() else x, arguments)
    try:
        with torch.no_grad():
            outputs = zip(call(real, new), call(model, new, pairnn.from_real), strict=True)
            result["float32"] = max(relative_error(*pair) for pair in outputs)
        if result["float32"] > FLOAT32_LIMIT:
            raise ValueError(f"the float32 error is {result['float32']:.0e}")
        if result["parameters"] <= TRAINED_UP_TO:
            for p, old in zip(model.parameters(), real.parameters(), strict=True):
                if p.shape == (*old.shape, 2):
                    p.data[..., 1] = old.data.flatten().flip(0).view_as(old) / 100
            trained = learners(model, new, lambda x: pairnn.complex(x, x.flip(-1)))
            idle = {name for name, _ in model.named_parameters()} - trained
            if idle and (lost := idle & learners(real, new)):
                raise ValueError(f"{min(lost)} gets no gradient")
    except Exception as error:
        result["wrong"] = " ".join(f"{type(error).__name__}: {error}".split())
    return result


def stored(library: str, key: str) -> dict[str, Any]:
    path = RESULTS / f"{library}-{key}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def page(results: dict[str, list[dict[str, Any]]], versions: dict[str, str]) -> str:
    counts, refusals, lists = [], [], []
    for library, rows in results.items():
        refused, wrong = ([r for r in rows if key in r] for key in ("refused", "wrong"))
        passed = [r for r in rows if r not in refused + wrong]
        errors = [max((r[key] for r in passed), default=0) for key in ("float64", "float32")]
        cells = [f"{library} {versions[library]}", TRIED[library]]
        cells += [*map(len, (rows, passed, refused, wrong)), *[f"{x:.0e}" for x in errors]]
        counts.append(f"| {' | '.join(map(str, cells))} |")
        refusals += [f"- {library}'s `{r['name']}` is refused: {r['refused']}" for r in refused]
        refusals += [f"- {library}'s `{r['name']}` is **wrong**: {r['wrong']}" for r in wrong]
        listed = ", ".join(f"`{r['name']}`" for r in passed)
        lists.append(f"\n## {library}\n\n{textwrap.fill(listed, 120, break_on_hyphens=False)}\n")
    summary = "\n".join(refusals) or "None of these models is refused."
    return HEADER.format(counts="\n".join(counts), refusals=summary) + "".join(lists)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chosen", nargs="*", help="only these libraries, or LIBRARY:NAME")
    parser.add_argument("--again", action="store_true", help="also those that have passed")
    parser.add_argument("--update", type=Path, metavar="PAGE", help="write all stored results")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the libraries' own
    RESULTS.mkdir(parents=True, exist_ok=True)
    failed = False
    for item in options.chosen or TRIED:
        library, _, only = item.partition(":")
        for key in [only] if only else names(library):
            old, start = stored(library, key), time.process_time()
            if old and not options.again and not old.keys() & {"refused", "wrong"}:
                continue
            name = old.get("name") or (smallest_of(key) if library == "timm" else key)
            print(f"{library}: {name}", end=" ", flush=True)
            new = {"name": name} | measure(library, name)
            (RESULTS / f"{library}-{key}.json").write_text(json.dumps(new))
            verdict = new.get("refused") or new.get("wrong") or "passed"
            print(f"({time.process_time() - start:.0f} s): {verdict}", flush=True)
            failed |= "wrong" in new
    if options.update:
        results = {x: [row for key in names(x) if (row := stored(x, key))] for x in TRIED}
        versions = {library: version(library).partition("+")[0] for library in TRIED}
        options.update.write_text(page(results, versions), encoding="utf-8")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
