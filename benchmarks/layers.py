"""Single layers and functions, forward plus backward."""

from __future__ import annotations

import importlib.util
import runpy
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import complextorch.nn as ct
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn

from .libraries import ALL, LINEAR, NATIVE, PAIRNN, Function, Library, equalise, tensors_of
from .timing import FLOOR, OURS, Entry, Result, Settings, race

Shape = tuple[int, ...]
Job = tuple[str, Callable[[], Result]]
REAL = Library(FLOOR, {}, lambda z: z.real.clone())
SAME_BYTES = Library(FLOOR, {}, lambda z: torch.cat((z.real, z.imag), 1))
TOKENS = Library(FLOOR, {}, lambda z: torch.view_as_real(z).flatten(-2).clone())
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


@lru_cache(maxsize=3)
def _noise(shape: Shape, seed: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


def signal(shape: Shape, settings: Settings, channels_last: bool, seed: int = 0) -> Tensor:
    z = _noise(shape, seed).to(settings.device, copy=True)
    return z.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else z


def both_passes(
    library: Library,
    make: Callable[[], nn.Module],
    shapes: list[Shape],
    settings: Settings,
    channels_last: bool,
) -> Entry:
    module = equalise(make()).to(settings.device)
    if channels_last and len(shapes[0]) in FORMATS:
        module.to(memory_format=FORMATS[len(shapes[0])])
    inputs = [
        library.from_native(signal(s, settings, channels_last, i)) for i, s in enumerate(shapes)
    ]
    leaves = [x.requires_grad_() for value in inputs for x in tensors_of(value)]
    leaves += module.parameters()
    with settings.autocast():
        output = module(*inputs)
    incoming = [y.detach().clone() for y in tensors_of(output)]

    def step() -> None:
        with settings.autocast():
            outputs = tensors_of(module(*inputs))
        torch.autograd.grad(outputs, leaves, incoming)

    return Entry(step, None if library.name == FLOOR else library.to_native(output).detach())


def _job(
    name: str,
    target: float | None,
    shapes: list[Shape],
    contestants: dict[str, tuple[Library, Callable[[], nn.Module]]],
    settings: Settings,
    layouts: tuple[bool, ...] = (False,),
    floor_copies: int = 1,
) -> Job:
    def run() -> Result:
        builders = {
            label: [partial(both_passes, *entry, shapes, settings, last) for last in layouts]
            for label, entry in contestants.items()
        }
        result = race(name, target, builders, settings)
        if FLOOR in result.ms:
            result.ms[FLOOR] *= floor_copies
        return result

    return name, run


def _layer(
    name: str,
    target: float | None,
    shape: Shape,
    settings: Settings,
    kind: str,
    *args: Any,
    floor: Callable[[], nn.Module] | None = None,
    **kwargs: Any,
) -> Job:
    """A layer in every library that has it. A linear one's floor is three real layers."""
    contestants = {
        lib.name: (lib, partial(lib.layers[kind], *args, **kwargs))
        for lib in ALL
        if kind in lib.layers
    }
    if kind in LINEAR:
        contestants.pop("torchcvnn", None)  # which uses the native layers
        contestants[FLOOR] = REAL, partial(getattr(nn, kind), *args, **kwargs)
    else:
        contestants[FLOOR] = SAME_BYTES, floor
    layouts = (False,) if kind == "Linear" else (False, True)
    return _job(name, target, [shape], contestants, settings, layouts, 3 if kind in LINEAR else 1)


def _functions(library: Library, **functions: Callable[..., Any]) -> dict[str, Any]:
    return {label: (library, partial(Function, f)) for label, f in functions.items()}


def _fastmri_fft2c() -> Callable[[Tensor], Tensor]:
    # The package's __init__ imports a training stack that this one file does not need.
    spec = importlib.util.find_spec("fastmri")
    return runpy.run_path(str(Path(spec.origin).with_name("fftc.py")))["fft2c_new"]


def _native_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    weights = ((q / q.shape[-1] ** 0.5) @ k.mH).real.softmax(-1)
    return torch.complex(weights @ v.real, weights @ v.imag)


def _native_layer_norm(z: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    z = z - z.mean(-1, keepdim=True)
    return z * ((z * z.conj()).real.mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


class _NativeLayerNorm(nn.Module):
    """Circular layer norm as a user would write it, since no peer has that mode."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width, dtype=torch.complex64))

    def forward(self, z: Tensor) -> Tensor:
        return _native_layer_norm(z, self.weight, self.bias)


def convolutions(s: Settings) -> Iterator[Job]:
    for c, n, target in ((16, 64, 1.8), (64, 32, 1.3), (256, 8, 1.3)):
        yield _layer(
            f"Conv2d 3x3 (32, {c}, {n}, {n})",
            target,
            (32, c, n, n),
            s,
            "Conv2d",
            c,
            c,
            3,
            padding=1,
        )
    for label, shape, kind, args, options in (
        ("Conv1d 9", (32, 32, 2048), "Conv1d", (32, 32, 9), {"padding": 4}),
        ("Conv3d 3x3x3", (4, 16, 24, 24, 24), "Conv3d", (16, 16, 3), {"padding": 1}),
        (
            "ConvTranspose2d 4x4, stride 2",
            (32, 32, 32, 32),
            "ConvTranspose2d",
            (32, 16, 4, 2, 1),
            {},
        ),
        ("Conv2d 1x1", (32, 64, 32, 32), "Conv2d", (64, 64, 1), {}),
        (
            "Conv2d depthwise 3x3",
            (32, 64, 32, 32),
            "Conv2d",
            (64, 64, 3),
            {"padding": 1, "groups": 64},
        ),
        ("Conv2d 3x3, stride 2", (32, 128, 16, 16), "Conv2d", (128, 128, 3, 2, 1), {}),
    ):
        yield _layer(f"{label} {shape}", 1.0, shape, s, kind, *args, **options)


def nonlinear(s: Settings) -> Iterator[Job]:
    image, tokens = (32, 16, 64, 64), (32, 256, 256)
    for shape in (image, (32, 64, 32, 32)):
        floor = partial(nn.BatchNorm2d, 2 * shape[1])
        yield _layer(f"BatchNorm2d {shape}", 4, shape, s, "BatchNorm2d", shape[1], floor=floor)
    yield _layer(f"CReLU {image}", None, image, s, "CReLU", floor=nn.ReLU)
    yield _layer(f"ModReLU {image}", 1.5, image, s, "ModReLU", 16, floor=partial(nn.PReLU, 32))
    yield _layer(
        f"MaxPool2d {image}", 1.5, image, s, "MaxPool2d", 2, floor=partial(nn.MaxPool2d, 2)
    )
    floor = {FLOOR: (TOKENS, partial(nn.LayerNorm, 512))}
    peers = {
        p.name: (p, partial(p.layers["LayerNorm"], 256)) for p in ALL[1:] if "LayerNorm" in p.layers
    }
    for mode, others in (
        ("circular", {"native": (NATIVE, partial(_NativeLayerNorm, 256))}),
        ("whiten", peers),
    ):
        ours = {OURS: (PAIRNN, partial(pnn.LayerNorm, 256, mode=mode))}
        yield _job(
            f"LayerNorm, {mode} {tokens}",
            2,
            [tokens],
            ours | others | floor,
            s,
        )
    heads = (4, 4, 1024, 32)
    theirs = partial(ct.ScaledDotProductAttention, 32**0.5, 0.0, partial(nn.Softmax), "real")
    contestants = (
        _functions(PAIRNN, pairnn=pnn.functional.scaled_dot_product_attention)
        | _functions(NATIVE, native=_native_attention)
        | {"complextorch": (NATIVE, theirs)}
        | _functions(TOKENS, floor=F.scaled_dot_product_attention)
    )
    yield _job(f"Attention {heads}", 2, [heads] * 3, contestants, s)


def _against_native(
    name: str, target: float | None, shapes: list[Shape], ours: Any, native: Any, s: Settings
) -> Job:
    return _job(
        name, target, shapes, _functions(PAIRNN, pairnn=ours) | _functions(NATIVE, native=native), s
    )


def _linear(name: str, target: float | None, shape: Shape, s: Settings) -> Job:
    make = {
        lib.name: (lib, partial(lib.layers["Linear"], shape[1], shape[1]))
        for lib in (PAIRNN, NATIVE)
    }
    floor = {FLOOR: (REAL, partial(nn.Linear, shape[1], shape[1]))} if target else {}
    return _job(name, target, [shape], make | floor, s, floor_copies=3)


def products_and_transforms(s: Settings) -> Iterator[Job]:
    coils, batched = (8, 8, 320, 320), (16, 256, 256)
    centred = partial(pairnn.fft.fft2, norm="ortho", centered=True)
    contestants = _functions(PAIRNN, pairnn=centred, fastMRI=_fastmri_fft2c())
    yield _job(f"Centred FFT {coils}", 1.5, [coils], contestants, s)
    yield _against_native(f"FFT {coils}", 0.95, [coils], pairnn.fft.fft2, torch.fft.fft2, s)
    by_matrices = pairnn.real_only()(pairnn.fft.fft2)
    yield _against_native(
        f"FFT under real_only {coils}", 0.1, [coils], by_matrices, torch.fft.fft2, s
    )
    for shape in ((32, 256), (32, 1024), (256, 512), (2048, 256), (2048, 1024)):
        yield _linear(f"Linear {shape}", 0.95, shape, s)
    image = (32, 16, 64, 64)
    yield _against_native(f"mul {image}", 0.95, [image] * 2, pairnn.mul, torch.mul, s)
    yield _against_native(f"matmul {batched}", 0.95, [batched] * 2, pairnn.matmul, torch.matmul, s)


def _one_call(
    library: Library, make: Callable[[], nn.Module], shapes: list[Shape], s: Settings
) -> Entry:
    module = equalise(make()).to(s.device)
    inputs = [library.from_native(signal(shape, s, False)).requires_grad_() for shape in shapes]
    return Entry(lambda: module(*inputs), library.to_native(module(*inputs)))


def tiny_calls(s: Settings) -> Iterator[Job]:
    """One forward call with autograd on, where only the overhead counts."""

    def job(name: str, shapes: list[Shape], ours: Any, native: Any) -> Job:
        pairs = (PAIRNN, ours), (NATIVE, native)
        builders = {lib.name: [partial(_one_call, lib, make, shapes, s)] for lib, make in pairs}
        return f"tiny {name}", partial(race, name, None, builders, s)

    for kind, shape, args in (("Linear", (2, 4), (4, 4)), ("Conv2d", (1, 2, 4, 4), (2, 2, 3))):
        yield job(kind, [shape], *(partial(lib.layers[kind], *args) for lib in (PAIRNN, NATIVE)))
    for name, count, ours, native in (
        ("mul", 2, pairnn.mul, torch.mul),
        ("matmul", 2, pairnn.matmul, torch.matmul),
        ("fft", 1, pairnn.fft.fft, torch.fft.fft),
    ):
        yield job(name, [(4, 4)] * count, partial(Function, ours), partial(Function, native))
