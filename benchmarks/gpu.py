"""Check and time pairnn on a GPU within nine minutes, and write the tables of docs/gpu.md.

It needs no network, and times only the peers that are installed. The report is saved after each
row, so a run that is cut short keeps what it has. `--device cpu` runs it at toy sizes in Triton's
interpreter, which tests this script and measures nothing.
"""

from __future__ import annotations

import argparse
import copy
import importlib.metadata
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

import pairnn
import pairnn.nn as pnn
from pairnn._core.devices import full_precision
from pairnn._core.trees import leaves
from pairnn._kernels.gpu import launches, trial
from pairnn.testing import _support, table

from . import networks, report
from .libraries import BY_HAND, PAIRNN, PEERS
from .timing import OURS, REAL, Settings, race, seconds_of

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
COMPOSED = f"{OURS}, composed"
HEADERS = {
    "Layers": ("Error against complex128", "Triton, ms", "Composed, ms"),
    "Checks": ("Result",),
    "Training steps": (
        *(f"{name}, ms" for name in (OURS, "Composed", "Native complex", "Real")),
        "Fastest peer, ms",
        "Speed-up on it",
    ),
}


class Sizes(NamedTuple):
    image: tuple[int, int, int, int]
    side: int
    networks: Sequence[str | networks.Network]
    calls: int  # of a layer, in one timing
    seconds: float  # of a race


FULL = Sizes((17, 32, 63, 65), _support.LARGE_SIDE, (*networks.NETWORKS, networks.UNET), 20, 1)
TOY = Sizes((2, 4, 5, 6), 35, [networks.Network((2,), 2, (4, 4))], 1, 0)


class Job(NamedTuple):
    section: str
    name: str
    run: Callable[[], Sequence[object]]


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ArithmeticError(fault)


def _error(ours: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The largest in norm, or NaN."""
    pairs = [(a.detach().cpu(), b.detach().cpu()) for a, b in zip(ours, exact, strict=True)]
    return float(torch.stack([(a.double() - b).norm() / b.norm() for a, b in pairs]).max())


def _layers(channels: int, width: int) -> dict[str, Callable[[], nn.Module]]:
    """Between them they start every kernel that is used in training."""
    return {
        "BatchNorm2d": partial(pnn.BatchNorm2d, channels),
        "GroupNorm": partial(pnn.GroupNorm, 2, channels),
        "LayerNorm": partial(pnn.LayerNorm, width),
        "ModReLU": partial(pnn.ModReLU, channels, -0.5),
        "Cardioid": pnn.Cardioid,
        "MaxPool2d": partial(pnn.MaxPool2d, 2),
        "AdaptiveMaxPool2d": partial(pnn.AdaptiveMaxPool2d, 1),
        "Conv2d": partial(pnn.Conv2d, channels, channels, 3),
        "GRU": partial(pnn.GRU, width, width),
        "LSTM": partial(pnn.LSTM, width, width),
    }


def _layer(name: str, sizes: Sizes, s: Settings) -> Sequence[object]:
    """Forward plus backward."""
    layer, x = _layers(*sizes.image[1::2])[name](), torch.randn(*sizes.image, 2).to(s.dtype)
    if name in ("GRU", "LSTM"):
        x = x[:, 0].contiguous()
    elif name != "LayerNorm":
        x = x.movedim(1, -2).contiguous().movedim(-2, 1)  # as a convolution leaves it
    exact, wide = copy.deepcopy(layer).double(), x.double().requires_grad_()
    z = leaves(table()[f"nn.{name}"].reference(exact, torch.view_as_complex(wide)))[0]
    y = torch.view_as_real(z.resolve_conj())
    grad = torch.randn_like(y).to(s.dtype)
    expected = y, *torch.autograd.grad(y, [wide, *exact.parameters()], grad.double())
    layer, x, grad = layer.to(s.device), x.to(s.device).requires_grad_(), grad.to(s.device)

    def step(backend: str) -> Sequence[Tensor]:
        with pairnn.backend(backend), s.autocast():
            y = leaves(layer(x))[0]
        return y, *torch.autograd.grad(y, [x, *layer.parameters()], grad.to(y.dtype))

    with full_precision(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Triton")  # that stock operations run instead
        with launches() as names:
            error = _error(step("triton"), expected)
    _require(names, "no Triton kernel ran")
    _require(error <= trial.TOLERANCES[s.dtype], f"it is {error:.1e} off complex128")
    steps = [partial(step, backend) for backend in ("triton", "composed")]
    times = [min(seconds_of(run, s.device, sizes.calls) for _ in range(2)) for run in steps]
    return f"{error:.0e}", *(f"{1e3 * seconds:.3g}" for seconds in times)


def _captured(step: Callable[[], Sequence[Tensor]]) -> Callable[[], Sequence[Tensor]]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with launches() as names, torch.cuda.graph(graph):
        results = step()
    _require(names, "no Triton kernel was captured")

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return results

    return replay


def _graph(sizes: Sizes, s: Settings) -> Sequence[object]:
    """A replay on new input must give what an ordinary call gives."""
    channels, x = sizes.image[1], torch.randn(*sizes.image, 2, device=s.device)
    model = nn.Sequential(
        pnn.Conv2d(channels, channels, 3, bias=False),
        pnn.BatchNorm2d(channels),
        pnn.ModReLU(channels, -0.5),
        pnn.MaxPool2d(2),
    ).to(s.device)

    def step() -> Sequence[Tensor]:
        half = s.dtype != torch.float32  # a graph cannot hold autocast's cache
        with pairnn.backend("triton"), torch.autocast(s.device.type, s.dtype, half, False):
            y = model(x)
        return y.detach(), *torch.autograd.grad(y.float().square().mean(), [*model.parameters()])

    replay = _captured(step) if x.is_cuda else step
    x.normal_()
    error = _error(replay(), step())
    _require(error <= trial.TOLERANCES[s.dtype], f"the replay is {error:.1e} off an ordinary call")
    return ["passed" if x.is_cuda else "not captured, since there is no GPU"]


def _transform(side: int, device: torch.device) -> Sequence[object]:
    x = 1e12 * torch.randn(side, side, 2, device=device)
    for _ in range(2):  # a plan is made, and then used again
        pairnn.fft.fft2(x.neg_(), verify=True)
    _support.check_large_transform(device, side)
    return ["passed"]


def _network(network: str | networks.Network, s: Settings) -> Sequence[object]:
    """An AdamW step. Each library gets the better of the two memory orders."""
    build, layouts = networks.training_entry, networks.LAYOUTS[: 1 + (s.device.type == "cuda")]
    builders = {
        name: [partial(build, PAIRNN, network, s, False, backend=backend)]
        for name, backend in ((OURS, "triton"), (COMPOSED, "composed"))
    }
    for library in (BY_HAND, networks.STOCK, *PEERS):
        if networks.can_build(library, network):
            builders[library.name] = [partial(build, library, network, s, last) for last in layouts]
    result = race("", builders, s)
    _require(COMPOSED in result.ms, "the Triton kernels and the composed path disagree")
    ms = {name: f"{time:.3g}" for name, time in result.ms.items()} | result.excluded
    cells = [ms[name] for name in (OURS, COMPOSED, BY_HAND.name, REAL)]
    peers = [library.name for library in PEERS if library.name in result.ms]
    if not peers:
        return *cells, "none ran", ""
    best = min(peers, key=result.ms.__getitem__)
    return *cells, f"{ms[best]} ({best})", f"{result.ms[best] / result.ms[OURS]:.2f}x"


def jobs(device: torch.device, sizes: Sizes) -> Iterator[Job]:
    """What matters most comes first, in case time runs out."""
    settings = {label: Settings(device, dtype, sizes.seconds) for label, dtype in DTYPES.items()}
    for label, s in settings.items():
        for name in _layers(1, 1):
            yield Job("Layers", f"{name}, {label}", partial(_layer, name, sizes, s))
    for label, s in settings.items():
        yield Job("Checks", f"A captured CUDA graph, {label}", partial(_graph, sizes, s))
    name = f"`fft2` of {sizes.side} x {sizes.side}, with `verify=True` and against complex128"
    yield Job("Checks", name, partial(_transform, sizes.side, device))
    for network in sizes.networks:
        for label, s in settings.items():
            name = f"{network if isinstance(network, str) else 'toy'}, {label}"
            yield Job("Training steps", name, partial(_network, network, s))


def _markdown(device: torch.device, rows: dict[Job, Sequence[object]]) -> str:
    where = "the CPU, at toy sizes in Triton's interpreter"
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else where
    versions = f"torch {torch.__version__}; Triton {importlib.metadata.version('triton')}"
    parts = [f"Measured on {where}; {versions}."]
    for section, header in HEADERS.items():
        lines = [
            (job.name, *cells, *[""] * (len(header) - len(cells)))
            for job, cells in rows.items()
            if job.section == section
        ]
        parts.append(report.table((section, *header), lines))
    return "\n\n".join(parts)


def run(device: torch.device, todo: Sequence[Job], out: Path) -> bool:
    """Whether every job passed."""
    rows: dict[Job, Sequence[object]] = {job: ["not reached"] for job in todo}
    passed, draft = True, out.with_suffix(".draft")
    for job in todo:
        torch.manual_seed(0)
        try:
            rows[job] = job.run()
        except Exception as error:
            cause = _support.first_line(error).replace("|", "/")
            passed, rows[job] = False, [f"FAILED: {type(error).__name__}: {cause}"]
        print(job.name, *rows[job], sep="  ", flush=True)
        draft.write_text(_markdown(device, rows) + "\n", encoding="utf-8")
        draft.replace(out)  # in one step, since the process may be stopped at any time
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--out", type=Path, default="build/gpu.md", help="default: %(default)s")
    parser.add_argument("--update", type=Path, metavar="PAGE", help="also rewrite its tables")
    parser.add_argument("--seconds", type=float, default=520, help="when to stop")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    toy = args.device.type == "cpu"
    if not toy and not (args.device.type == "cuda" and torch.cuda.is_available()):
        parser.error("there is no such CUDA device here. `--device cpu` runs it at toy sizes.")
    if not trial.INSTALLED:
        parser.error("Triton is not installed. It comes with torch's CUDA builds for Linux.")
    if args.update and not (
        args.update.is_file() and b"<!-- measured -->" in args.update.read_bytes()
    ):
        parser.error(f"{args.update} is not a page with a <!-- measured --> block")
    if args.worker:
        if not toy:
            torch.cuda.set_device(args.device.index or 0)  # events and graphs use the current one
        return int(not run(args.device, list(jobs(args.device, TOY if toy else FULL)), args.out))

    # Another process does the work, since a kernel that hangs cannot be interrupted.
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.unlink(missing_ok=True)
    command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--worker"]
    environment = os.environ | {"TRITON_INTERPRET": str(int(toy))}
    try:
        status = subprocess.run(command, env=environment, timeout=args.seconds).returncode
    except subprocess.TimeoutExpired:
        print(f"Stopped after {args.seconds:g} seconds. `--seconds` allows more.", file=sys.stderr)
        status = 1
    if args.out.is_file():
        print(f"The report is in {args.out}.")
        if args.update:
            report.replace_block(args.update, args.out.read_text(encoding="utf-8").rstrip())
    return status


if __name__ == "__main__":
    sys.exit(main())
