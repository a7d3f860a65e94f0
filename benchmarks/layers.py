"""Single layers and functions, forward plus backward."""

from __future__ import annotations

import importlib.util
import operator
import runpy
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import pairnn
import pairnn.nn as pnn

from .libraries import ALL, LINEAR, NATIVE, PAIRNN, Function, Library, equalise, tensors_of
from .timing import OURS, REAL, Entry, Result, Settings, race

Shape = tuple[int, ...]
Job = tuple[str, Callable[[], Result]]
ONE_PART = Library(REAL, {}, lambda z: z.real.clone())
SAME_BYTES = Library(REAL, {}, lambda z: torch.cat((z.real, z.imag), 1))
TOKENS = Library(REAL, {}, lambda z: torch.view_as_real(z).flatten(-2).clone())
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

    return Entry(step, None if library.name == REAL else library.to_native(output).detach())


def _job(
    name: str,
    shapes: list[Shape],
    contestants: dict[str, tuple[Library, Callable[[], nn.Module]]],
    settings: Settings,
    layouts: tuple[bool, ...] = (False,),
) -> Job:
    def run() -> Result:
        builders = {
            label: [partial(both_passes, *entry, shapes, settings, last) for last in layouts]
            for label, entry in contestants.items()
        }
        return race(name, builders, settings)

    return name, run


def _layer(
    name: str,
    shape: Shape,
    settings: Settings,
    kind: str,
    *args: Any,
    real: Callable[[], nn.Module] | None = None,
    **kwargs: Any,
) -> Job:
    """A layer in every library that has it. The real one has its widths, or else its bytes."""
    contestants = {
        lib.name: (lib, partial(lib.layers[kind], *args, **kwargs))
        for lib in ALL
        if kind in lib.layers
    }
    if kind in LINEAR:
        contestants.pop("torchcvnn", None)  # which uses the native layers
        contestants[REAL] = ONE_PART, partial(getattr(nn, kind), *args, **kwargs)
    else:
        contestants[REAL] = SAME_BYTES, real
    layouts = (False,) if kind == "Linear" else (False, True)
    return _job(name, [shape], contestants, settings, layouts)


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


class _Outputs(nn.Module):
    def __init__(self, kind: type[nn.Module], width: int) -> None:
        super().__init__()
        self.recurrent = kind(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.recurrent(x)[0]


def convolutions(s: Settings) -> Iterator[Job]:
    for c, n in ((16, 64), (64, 32), (256, 8)):
        shape = (32, c, n, n)
        yield _layer(f"Conv2d 3x3 {shape}", shape, s, "Conv2d", c, c, 3, padding=1)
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
        yield _layer(f"{label} {shape}", shape, s, kind, *args, **options)


def nonlinear(s: Settings) -> Iterator[Job]:
    image, tokens = (32, 16, 64, 64), (32, 256, 256)
    for shape in (image, (32, 64, 32, 32)):
        real = partial(nn.BatchNorm2d, 2 * shape[1])
        yield _layer(f"BatchNorm2d {shape}", shape, s, "BatchNorm2d", shape[1], real=real)
    yield _layer(f"CReLU {image}", image, s, "CReLU", real=nn.ReLU)
    yield _layer(f"ModReLU {image}", image, s, "ModReLU", 16, real=nn.ReLU)
    for name, ours, real in (  # in the memory order of a convolution's output
        ("Split(SiLU)", lambda: pnn.Split(nn.SiLU()), nn.SiLU),
        ("Split(LeakyReLU)", lambda: pnn.Split(nn.LeakyReLU()), nn.LeakyReLU),
        ("CPReLU", partial(pnn.CPReLU, 16), nn.LeakyReLU),
    ):
        contestants = {OURS: (PAIRNN, ours), REAL: (SAME_BYTES, real)}
        yield _job(f"{name} {image}", [image], contestants, s, (True,))
    for steps in ((500, 1, 16), (500, 64, 16)):
        contestants = {
            OURS: (PAIRNN, partial(_Outputs, pnn.GRU, 16)),
            REAL: (TOKENS, partial(_Outputs, nn.LSTM, 32)),
        }
        yield _job(f"GRU {steps}", [steps], contestants, s)
    for name, ours, native in (
        ("Cardioid", pnn.functional.cardioid, lambda z: (0.5 + 0.5 * z.sgn().real) * z),
        ("abs", pairnn.abs, torch.abs),
        ("sgn", pairnn.sgn, torch.sgn),
    ):
        contestants = _functions(PAIRNN, pairnn=ours) | _functions(NATIVE, native=native)
        yield _job(f"{name} {image}", [image], contestants | {REAL: (SAME_BYTES, nn.ReLU)}, s)
    yield _layer(f"MaxPool2d {image}", image, s, "MaxPool2d", 2, real=partial(nn.MaxPool2d, 2))
    real = {REAL: (TOKENS, partial(nn.LayerNorm, 512))}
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
            [tokens],
            ours | others | real,
            s,
        )
    heads = (4, 4, 1024, 32)
    import complextorch.nn as ct

    theirs = partial(ct.ScaledDotProductAttention, 32**0.5, 0.0, partial(nn.Softmax), "real")
    contestants = (
        _functions(PAIRNN, pairnn=pnn.functional.scaled_dot_product_attention)
        | _functions(NATIVE, native=_native_attention)
        | {"complextorch": (NATIVE, theirs)}
        | _functions(TOKENS, real=F.scaled_dot_product_attention)
    )
    yield _job(f"Attention {heads}", [heads] * 3, contestants, s)


def _against_native(name: str, shapes: list[Shape], ours: Any, native: Any, s: Settings) -> Job:
    return _job(
        name, shapes, _functions(PAIRNN, pairnn=ours) | _functions(NATIVE, native=native), s
    )


def _linear(name: str, shape: Shape, s: Settings) -> Job:
    make = {
        lib.name: (lib, partial(lib.layers["Linear"], shape[1], shape[1]))
        for lib in (PAIRNN, NATIVE)
    }
    real = {REAL: (ONE_PART, partial(nn.Linear, shape[1], shape[1]))}
    return _job(name, [shape], make | real, s)


def products_and_transforms(s: Settings) -> Iterator[Job]:
    coils, batched = (8, 8, 320, 320), (16, 256, 256)
    centred = partial(pairnn.fft.fft2, norm="ortho", centered=True)
    contestants = _functions(PAIRNN, pairnn=centred, fastMRI=_fastmri_fft2c())
    yield _job(f"Centred FFT {coils}", [coils], contestants, s)
    yield _against_native(f"FFT {coils}", [coils], pairnn.fft.fft2, torch.fft.fft2, s)
    by_matrices = pairnn.real_only()(pairnn.fft.fft2)
    yield _against_native(f"FFT under real_only {coils}", [coils], by_matrices, torch.fft.fft2, s)
    for shape in ((32, 256), (32, 1024), (256, 512), (2048, 256), (2048, 1024)):
        yield _linear(f"Linear {shape}", shape, s)
    image = (32, 16, 64, 64)
    yield _against_native(f"mul {image}", [image] * 2, pairnn.mul, torch.mul, s)
    yield _against_native(f"matmul {batched}", [batched] * 2, pairnn.matmul, torch.matmul, s)


def _one_call(
    library: Library, make: Callable[[], nn.Module], shapes: list[Shape], s: Settings
) -> Entry:
    module = equalise(make()).to(s.device)
    inputs = [library.from_native(signal(shape, s, False)).requires_grad_() for shape in shapes]
    return Entry(lambda: module(*inputs), library.to_native(module(*inputs)))


def tiny_calls(s: Settings) -> Iterator[Job]:
    """One forward call with autograd on, where only the overhead counts."""

    def job(name: str, shapes: list[Shape], ours: Any, native: Any, form: Library = PAIRNN) -> Job:
        pairs = (form, ours), (NATIVE, native)
        builders = {lib.name: [partial(_one_call, lib, make, shapes, s)] for lib, make in pairs}
        return f"tiny {name}", partial(race, name, builders, s)

    for kind, shape, args in (("Linear", (2, 4), (4, 4)), ("Conv2d", (1, 2, 4, 4), (2, 2, 3))):
        yield job(kind, [shape], *(partial(lib.layers[kind], *args) for lib in (PAIRNN, NATIVE)))
    for name, count, ours, native in (
        ("mul", 2, pairnn.mul, torch.mul),
        ("matmul", 2, pairnn.matmul, torch.matmul),
        ("fft", 1, pairnn.fft.fft, torch.fft.fft),
    ):
        yield job(name, [(4, 4)] * count, partial(Function, ours), partial(Function, native))
    views = Library(OURS, {}, lambda z: pairnn.as_complex(PAIRNN.from_native(z)), pairnn.to_complex)
    product = partial(Function, operator.mul)
    yield job("z * w on views", [(4, 4)] * 2, product, product, views)
