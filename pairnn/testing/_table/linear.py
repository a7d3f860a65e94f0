"""Records of the linear layers and the convolutions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import pairnn.nn as pnn

from .._record import Record
from .._samples import BATCH, built, integers, pair
from ._common import SIZES, along, native, seeded


def _bilinear(layer: Any, x: Tensor, y: Tensor) -> Tensor:
    output = torch.einsum("...i,kij,...j->...k", x, native(layer.weight), y)
    return output if layer.bias is None else output + native(layer.bias)


def _embedding(layer: Any, indices: Tensor) -> Tensor:
    rows = native(layer.weight)[indices]
    if layer.padding_idx is None:
        return rows
    return torch.where((indices == layer.padding_idx)[..., None], rows.detach(), rows)


def _phase_shift(layer: Any, z: Tensor) -> Tensor:
    after = z.ndim - layer.dim % z.ndim - layer.weight.ndim
    return z * torch.exp(1j * layer.weight)[(..., *[None] * after)]


def _other_linear() -> pnn.Linear:
    torch.rand(1)  # so that its weights differ from those of the first layer
    return pnn.Linear(5, 3, bias=False)


def _widely_linear(m: Any, z: Tensor) -> Tensor:
    direct = F.linear(z, native(m.layer.weight), native(m.layer.bias))
    return direct + F.linear(z.conj(), native(m.conjugate_layer.weight))


def _torch_conv(layer: Any, z: Tensor, **kwargs: Any) -> Tensor:
    """torch's own complex layer of the same name, with these weights."""
    names = "in_channels out_channels kernel_size stride padding dilation groups padding_mode"
    options = {name: getattr(layer, name) for name in names.split()}
    if layer.transposed:
        options["output_padding"] = layer.output_padding
    elif layer.padding == "same" and layer.padding_mode == "zeros":
        # torch pads an even kernel this way itself, but warns when it does.
        totals = [d * (k - 1) for d, k in zip(layer.dilation, layer.kernel_size, strict=True)]
        z = F.pad(z, [width for t in totals[::-1] for width in (t // 2, t - t // 2)])
        options["padding"] = 0
    twin = getattr(torch.nn, type(layer).__name__)(bias=layer.bias is not None, **options)
    state = {name: native(p) for name, p in layer.named_parameters()}
    return torch.func.functional_call(twin, state, (z,), kwargs)


_LARGE = {  # enough for the CPU's tiled algorithm to be chosen
    1: [built(8, 8, 5)(pair(1, 8, 300)), built(8, 8, 15, stride=2)(pair(1, 8, 300))],
    2: [built(33, 64, 3, padding=1)(pair(1, 33, 23, 23)), built(8, 8, 5)(pair(1, 8, 20, 20))],
    3: [built(8, 8, 3, padding=1)(pair(1, 8, 8, 8, 8))],
}


def _conv_record(rank: int, layer: type) -> Record:
    size = SIZES[rank]
    x = pair(BATCH, 4, *size)
    samples = [
        built(4, 3, 3, padding=1)(x),
        built(4, 6, 2, stride=2, padding=2, dilation=2, groups=2, bias=False)(x),
        built(4, 4, (4, 3, 2)[:rank], padding="same", groups=4)(x),
        built(2, 2, 2, padding="valid")(pair(2, *size)),
        built(4, 2, 2, padding="same", padding_mode="reflect")(x),
        built(4, 2, 3, padding=(2, 1, 0)[:rank], padding_mode="circular")(x),
        built(1, 2, 1, padding=1, padding_mode="replicate")(pair(1, *size)),
    ]
    samples += _LARGE[rank]
    covers = (f"nn.functional.conv{rank}d",)
    return Record(
        f"nn.Conv{rank}d", layer, _torch_conv, samples, covers=covers, matrix_product=True
    )


def _transpose_record(rank: int, layer: type) -> Record:
    size = SIZES[rank]
    x = pair(BATCH, 4, *size)
    samples = [
        built(4, 3, 3, stride=2, padding=1, output_padding=1)(x),
        built(4, 6, 2, dilation=2, groups=2, bias=False)(x),
        built(2, 3, 3, stride=2)(pair(2, *size), output_size=[2 * n + 2 for n in size]),
    ]
    name, covers = f"nn.ConvTranspose{rank}d", (f"nn.functional.conv_transpose{rank}d",)
    return Record(name, layer, _torch_conv, samples, covers=covers, matrix_product=True)


RECORDS = [
    Record(
        "nn.Linear",
        pnn.Linear,
        lambda layer, z: F.linear(z, native(layer.weight), native(layer.bias)),
        [built(5, 3)(pair(BATCH, 2, 5)), built(2, 2, bias=False)(pair(2))],
        covers=("nn.functional.linear",),
        matrix_product=True,
    ),
    Record(
        "nn.Bilinear",
        pnn.Bilinear,
        _bilinear,
        [
            built(3, 5, 4)(pair(BATCH, 2, 3), pair(BATCH, 2, 5)),
            built(2, 2, 2, bias=False)(pair(2), pair(2)),
        ],
        covers=("nn.functional.bilinear",),
        matrix_product=True,
    ),
    Record(
        "nn.Embedding",
        pnn.Embedding,
        _embedding,
        [
            built(7, 3)(integers(BATCH, 2, high=7)),
            built(3, 2, padding_idx=-1)(integers(BATCH, 9, high=3)),
        ],
        covers=("nn.functional.embedding",),
    ),
    Record(
        "nn.PhaseShift",
        pnn.PhaseShift,
        _phase_shift,
        [
            built(4)(pair(BATCH, 4, 5, 2)),
            built(2, dim=-1)(pair(BATCH, 5, 2)),
            built((5, 2))(pair(BATCH, 4, 5, 2)),
            built((4, 1, 2), dim=1)(pair(BATCH, 4, 5, 2, 3)),
        ],
        covers=("nn.functional.phase_shift",),
        symmetry="equivariant",
    ),
    Record(
        "nn.Scale",
        pnn.Scale,
        lambda layer, z: z * along(native(layer.weight), z, layer.dim),
        [built(4)(pair(BATCH, 4, 5, 2)), built(2, 1j, dim=-1)(pair(BATCH, 5, 2))],
        covers=("nn.functional.scale",),
        symmetry="equivariant",
    ),
    Record(
        "nn.WidelyLinear",
        pnn.WidelyLinear,
        _widely_linear,
        [built(seeded(pnn.Linear, 5, 3), seeded(_other_linear))(pair(BATCH, 2, 5))],
        matrix_product=True,
    ),
    _conv_record(1, pnn.Conv1d),
    _conv_record(2, pnn.Conv2d),
    _conv_record(3, pnn.Conv3d),
    _transpose_record(1, pnn.ConvTranspose1d),
    _transpose_record(2, pnn.ConvTranspose2d),
    _transpose_record(3, pnn.ConvTranspose3d),
]
