"""Whole networks: a training step, its memory, its growth with the batch, inference, compile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

import pairnn
import pairnn.nn as pnn

from .architectures import PUBLISHED, published
from .layers import FORMATS, ONE_PART, Job, signal
from .libraries import (
    CONVS,
    LINEAR,
    NATIVE,
    NORMS,
    PAIRNN,
    PEERS,
    POOLS,
    Library,
    equalise,
    tensors_of,
)
from .timing import OURS, REAL, Entry, Settings, race
from .unet import unet


class Network(NamedTuple):
    """Three stages of [convolution, whitening batch norm, CReLU] x 2 and average pooling."""

    widths: tuple[int, ...]
    batch: int
    size: tuple[int, ...]
    taps: int = 3


NETWORKS = {
    "narrow": Network((8, 16, 32), 16, (128, 128)),
    "middle": Network((16, 32, 64), 32, (64, 64)),
    "wide": Network((64, 128, 256), 16, (32, 32)),
    "widths 10, 20, 50": Network((10, 20, 50), 32, (64, 64)),
    "1-D radio": Network((16, 32, 64), 32, (2048,), 9),
    "3-D": Network((8, 16, 32), 2, (48, 48, 48)),
}
MAIN = ("narrow", "middle", "wide")
UNET, UNET_INPUT = "U-Net", (1, 1, 320, 320)
STOCK = Library(
    REAL,
    {name: getattr(nn, name) for name in (*LINEAR, *NORMS, *POOLS)} | {"CReLU": nn.ReLU},
    ONE_PART.from_native,
)
LAYOUTS = (False, True)


def _described(name: str | Network) -> Network:
    return NETWORKS[name] if isinstance(name, str) else name


def can_build(library: Library, name: str | Network) -> bool:
    rank = 2 if name in (UNET, *PUBLISHED) else len(_described(name).size)
    return {CONVS[rank - 1], NORMS[rank - 1]} <= library.layers.keys()


def _setup(
    library: Library, name: str | Network, s: Settings, last: bool, times: int = 1
) -> tuple[nn.Module, Any]:
    if name == UNET:
        model, shape = unet(library), UNET_INPUT
    elif name in PUBLISHED:
        model, shape = published(library, name)
    else:
        widths, batch, size, taps = _described(name)
        conv, norm, pool = (library.layers[kind[len(size) - 1]] for kind in (CONVS, NORMS, POOLS))
        model, channels, shape = nn.Sequential(), 1, (times * batch, 1, *size)
        for width in widths:
            for _ in range(2):
                layer = conv(channels, width, taps, padding=taps // 2, bias=False)
                model.extend([layer, norm(width), library.layers["CReLU"]()])
                channels = width
            model.append(pool(2))
        equalise(model)
    model.to(s.device)
    if last and len(shape) in FORMATS:
        model.to(memory_format=FORMATS[len(shape)])
    return model, library.from_native(signal(shape, s, last))


def _loss(output: Any) -> torch.Tensor:
    parts = [torch.view_as_real(y) if y.is_complex() else y for y in tensors_of(output)]
    return sum(y.float().square().mean() for y in parts)


def _step_of(model: nn.Module, x: Any, s: Settings, backend: str = "auto") -> Callable[[], None]:
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        with s.autocast(), pairnn.backend(backend):
            loss = _loss(model(x))
        loss.backward()
        optimizer.step()

    return step


def training_entry(
    library: Library,
    name: str | Network,
    s: Settings,
    last: bool,
    times: int = 1,
    backend: str = "auto",
    compiled: bool = False,
) -> Entry:
    model, x = _setup(library, name, s, last, times)
    with s.autocast(), torch.no_grad():
        output = None if library is STOCK else library.to_native(model(x))
    model = torch.compile(model, dynamic=False) if compiled else model
    return Entry(_step_of(model, x, s, backend), output)


def training(s: Settings) -> Iterator[Job]:
    for name in (*PUBLISHED, UNET, *NETWORKS):
        has_channels = name not in PUBLISHED or len(PUBLISHED[name][1]) in FORMATS
        layouts = LAYOUTS if has_channels else LAYOUTS[:1]
        builders = {
            lib.name: [partial(training_entry, lib, name, s, last) for last in layouts]
            for lib in (PAIRNN, *PEERS, STOCK)
            if can_build(lib, name)
        }
        if name in MAIN:
            composed = partial(training_entry, PAIRNN, name, s, False, backend="composed")
            builders[f"{OURS}, no compiler"] = [composed]
        yield f"Training step, {name}", partial(race, f"Training step, {name}", builders, s)


def _native_model(name: str, s: Settings) -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    if name == UNET:
        return _setup(NATIVE, name, s, False)
    from neuralop.models import FNO

    model = FNO((16, 16), in_channels=1, out_channels=1, hidden_channels=32)
    return model.to(s.device), signal((8, 1, 64, 64), s, False).real.contiguous()


def _converted(name: str, s: Settings, convert: bool) -> Entry:
    model, x = _native_model(name, s)
    if convert:
        model, x = (
            pairnn.convert.from_native(model, x),
            pairnn.from_complex(x) if x.is_complex() else x,
        )
    with s.autocast(), torch.no_grad():
        y = model(x)
    output = PAIRNN.to_native(y) if convert and name == UNET else y
    return Entry(_step_of(model, x, s), output)


def converted(s: Settings) -> Iterator[Job]:
    """A native model's training step, before and after `from_native`."""
    for name in ("FNO", UNET):
        builders = {
            label: [partial(_converted, name, s, label == OURS)] for label in (OURS, "native")
        }
        yield f"from_native, {name}", partial(race, f"from_native, {name}", builders, s)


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
    for name in MAIN:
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
    for name in MAIN:
        large = partial(training_entry, PAIRNN, name, s, False, 10)
        builders = {
            OURS: [partial(training_entry, PAIRNN, name, s, False)],
            REAL: [lambda large=large: Entry(large().step)],
        }
        ms = race(name, builders, s).ms
        saved = saved_mib(PAIRNN, name, s, 10) / saved_mib(PAIRNN, name, s)
        table[name] = {"time": ms[REAL] / ms[OURS], "saved memory": saved}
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
    for name in MAIN:
        builders = {
            OURS: [partial(_inference, PAIRNN, name, s, False, fuse=True)],
            f"{OURS}, not fused": [partial(_inference, PAIRNN, name, s, False)],
        } | {
            lib.name: [partial(_inference, lib, name, s, last) for last in LAYOUTS] for lib in PEERS
        }
        yield f"Inference, {name}", partial(race, f"Inference, {name}", builders, s)


def compiled(s: Settings) -> Iterator[Job]:
    for name in MAIN:
        eager = partial(training_entry, PAIRNN, name, s, False)
        builders = {OURS: [eager], f"{OURS}, compiled": [partial(eager, compiled=True)]}
        yield f"Compiled, {name}", partial(race, f"Compiled, {name}", builders, s)
