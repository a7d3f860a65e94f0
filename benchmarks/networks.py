"""Whole networks: a training step, its memory, its growth with the batch, inference, compile."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

import pairnn.nn as pnn

from .layers import REAL, Job, signal
from .libraries import PAIRNN, PEERS, Library, equalise, tensors_of
from .timing import FLOOR, OURS, Entry, Result, Settings, race

NETWORKS = {  # widths, batch, image size
    "narrow": ((8, 16, 32), 16, 128),
    "middle": ((16, 32, 64), 32, 64),
    "wide": ((64, 128, 256), 16, 32),
}
STOCK = Library(
    FLOOR,
    {
        "Conv2d": nn.Conv2d,
        "BatchNorm2d": nn.BatchNorm2d,
        "CReLU": nn.ReLU,
        "AvgPool2d": nn.AvgPool2d,
    },
    REAL.from_native,
)
LAYOUTS = (False, True)


def _setup(
    library: Library, name: str, s: Settings, last: bool, times: int = 1
) -> tuple[nn.Module, Any]:
    """Three stages of [3x3 convolution, whitening batch norm, CReLU] x 2 and average pooling."""
    widths, batch, size = NETWORKS[name]
    make, model, channels = library.layers, nn.Sequential(), 1
    for width in widths:
        for _ in range(2):
            conv = make["Conv2d"](channels, width, 3, padding=1, bias=False)
            model.extend([conv, make["BatchNorm2d"](width), make["CReLU"]()])
            channels = width
        model.append(make["AvgPool2d"](2))
    equalise(model).to(s.device)
    if last:
        model.to(memory_format=torch.channels_last)
    return model, library.from_native(signal((times * batch, 1, size, size), s, last))


def _loss(output: Any) -> torch.Tensor:
    parts = [torch.view_as_real(y) if y.is_complex() else y for y in tensors_of(output)]
    return sum(y.float().square().mean() for y in parts)


def _training(
    library: Library,
    name: str,
    s: Settings,
    last: bool,
    times: int = 1,
    wrapper: bool | None = None,
) -> Entry:
    """With `wrapper` given, the model is compiled, with `enable_complex_wrapper` set to it."""
    model, x = _setup(library, name, s, last, times)
    optimizer = torch.optim.AdamW(model.parameters())
    with s.autocast(), torch.no_grad():
        output = None if library is STOCK else library.to_native(model(x))
    run = model if wrapper is None else torch.compile(lambda x: model(x), dynamic=False)
    patch = {"enable_complex_wrapper": True} if wrapper else {}

    def step() -> None:
        optimizer.zero_grad()
        with torch._functorch.config.patch(patch):
            with s.autocast():
                loss = _loss(run(x))
            loss.backward()
        optimizer.step()

    return Entry(step, output)


def training(s: Settings) -> Iterator[Job]:
    for name in NETWORKS:
        libraries = PAIRNN, *PEERS
        builders = {
            lib.name: [partial(_training, lib, name, s, last) for last in LAYOUTS]
            for lib in libraries
        }
        yield f"Training step, {name}", partial(race, f"Training step, {name}", 1.5, builders, s)


def saved_mib(library: Library, name: str, s: Settings, times: int = 1) -> float:
    """The distinct storages that autograd keeps for the backward pass, weights included."""
    model, x = _setup(library, name, s, False, times)
    storages = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor), s.autocast():
        model(x)
    return sum(storage.nbytes() for storage in storages.values()) / 2**20


def memory(s: Settings) -> dict[str, dict[str, float]]:
    table = {}
    for name in NETWORKS:
        row = {
            OURS: saved_mib(PAIRNN, name, s),
            "twice the real net": 2 * saved_mib(STOCK, name, s),
        }
        for library in PEERS:
            try:
                row[library.name] = saved_mib(library, name, s)
            except (RuntimeError, TypeError):  # not every peer runs under autocast
                continue
        table[name] = row
    return table


def growth(s: Settings) -> dict[str, dict[str, float]]:
    """The factors by which time and memory grow at ten times the batch."""
    table = {}
    for name in NETWORKS:
        large = partial(_training, PAIRNN, name, s, False, 10)
        builders = {
            OURS: [partial(_training, PAIRNN, name, s, False)],
            FLOOR: [lambda large=large: Entry(large().step)],
        }
        ms = race(name, None, builders, s).ms
        saved = saved_mib(PAIRNN, name, s, 10) / saved_mib(PAIRNN, name, s)
        table[name] = {"time": ms[FLOOR] / ms[OURS], "saved memory": saved}
    return table


def _inference(library: Library, name: str, s: Settings, last: bool, fuse: bool = False) -> Entry:
    model, x = _setup(library, name, s, last)
    with torch.no_grad():
        for layer in model.modules():
            if hasattr(layer, "momentum"):
                layer.momentum = 1.0
        model(x)
    model.eval()
    for index, layer in enumerate(model):
        if fuse and isinstance(layer, pnn.BatchNorm2d):
            model[index - 1] = pnn.utils.fuse_conv_bn(model[index - 1], layer)
            model[index] = nn.Identity()

    def step() -> Any:
        with torch.no_grad(), s.autocast():
            return model(x)

    return Entry(step, library.to_native(step()))


def inference(s: Settings) -> Iterator[Job]:
    for name in NETWORKS:
        builders = {
            OURS: [partial(_inference, PAIRNN, name, s, False, fuse=True)],
            f"{OURS}, not fused": [partial(_inference, PAIRNN, name, s, False)],
        } | {
            lib.name: [partial(_inference, lib, name, s, last) for last in LAYOUTS] for lib in PEERS
        }
        yield f"Inference, {name}", partial(race, f"Inference, {name}", None, builders, s)


def compiled(s: Settings) -> Result:
    """The middle network's training step under `torch.compile`."""
    torch._dynamo.config.recompile_limit = 64  # every contestant passes through the same lambda
    builders = {OURS: [partial(_training, PAIRNN, "middle", s, False)]}
    for lib in (PAIRNN, *PEERS):
        native = lib.name not in (OURS, "cplxmodule")
        for wrapper in (False, True)[: 1 + native]:
            label = f"{lib.name}, compiled" + " with enable_complex_wrapper" * wrapper
            builders[label] = [partial(_training, lib, "middle", s, False, wrapper=wrapper)]
    return race("Compiled training step, middle", None, builders, s)
