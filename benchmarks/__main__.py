"""Time pairnn beside native complex tensors and its peers; write JSON, a table and a chart."""

from __future__ import annotations

import argparse
import json
import re
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from cpuinfo import get_cpu_info
from tqdm import tqdm

from . import layers, networks, report
from .timing import Settings

RACES = {
    "training": [networks.training],
    "layers": [layers.convolutions, layers.nonlinear, layers.products_and_transforms],
    "tiny": [layers.tiny_calls],
    "inference": [networks.inference],
    "converted": [networks.converted],
    "compile": [networks.compiled],
}
REPORTS = {"memory": networks.memory, "growth": networks.growth}


def _machine(s: Settings) -> str:
    if s.device.type == "cuda":
        processor = torch.cuda.get_device_name(s.device)
    else:
        isa = torch.backends.cpu.get_cpu_capability()
        processor = (
            f"{get_cpu_info().get('brand_raw', 'CPU')}, {torch.get_num_threads()} threads, {isa}"
        )
    precision = (
        "float32" if s.dtype == torch.float32 else f"{s.dtype} autocast".removeprefix("torch.")
    )
    return f"{processor}; torch {torch.__version__.partition('+')[0]}; {precision}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        default="float32",
        help="the last two mean autocast",
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="such as 'Conv2d|memory'")
    parser.add_argument("--seconds", type=float, default=3, help="least time for each race")
    parser.add_argument(
        "--out", type=Path, default=Path("build/bench"), help="default: %(default)s"
    )
    parser.add_argument(
        "--update", type=Path, metavar="PAGE", help="also rewrite this page's tables and chart"
    )
    args = parser.parse_args()
    if args.device.type == "cuda":
        if not torch.cuda.is_available():
            parser.error("there is no CUDA device here")
        torch.cuda.set_device(args.device.index or 0)  # events are recorded on the current one
    settings = Settings(args.device, getattr(torch, args.dtype), args.seconds)
    warnings.simplefilter("ignore")  # the peers' deprecations

    jobs = [(key, *job) for key, lists in RACES.items() for make in lists for job in make(settings)]
    jobs += [(key, key, lambda run=run: run(settings)) for key, run in REPORTS.items()]
    jobs = [job for job in jobs if re.search(args.only, job[1])]
    if not jobs:
        parser.error(f"no benchmark matches {args.only!r}")
    machine = _machine(settings)
    results: dict[str, Any] = {}
    args.out.mkdir(parents=True, exist_ok=True)
    for key, name, run in (progress := tqdm(jobs, unit="race")):
        progress.set_description(name)
        results[key] = [*results.get(key, []), run()] if key in RACES else run()
        # After every race, so that a run that is cut short loses nothing.
        record = json.dumps({"machine": machine} | results, default=asdict, indent=1)
        (args.out / "results.json").write_text(record, encoding="utf-8")
        text = report.markdown(machine, results)
        (args.out / "results.md").write_text(text + "\n", encoding="utf-8")

    charted = results.get("training", []) + results.get("layers", [])
    report.chart(charted, args.out / "results.png")
    if args.update:
        report.replace_block(args.update, text)
        report.chart(charted, args.update.with_suffix(".png"))
    print(text)


if __name__ == "__main__":
    main()
