"""What `audit` says about a stock operation that mistreats pair tensors."""

from __future__ import annotations

import re

_SPECIFIC = {
    "dropout.*|.*alpha_dropout": (
        "it does not drop the two parts of a value together",
        "pairnn.nn.Dropout (or Dropout1d, 2d, 3d)",
    ),
    "flatten": ("it merges the pair axis into the features", "pairnn.nn.Flatten or pairnn.flatten"),
    "view|reshape": ("it merges or splits the pair axis", "pairnn.reshape or pairnn.to_channels"),
    "add|sub": (
        "it adds a real value to the imaginary part too",
        "pairnn.add or pairnn.sub, with pairnn.from_real for a real tensor",
    ),
    "mul": (
        "it multiplies part by part",
        "pairnn.mul for two pairs, pairnn.scale for a real factor",
    ),
    "(true|r)?div": ("it divides part by part", "pairnn.div"),
    "square": ("it squares each part", "pairnn.abs_square, or pairnn.mul(z, z)"),
    "concat(enate)?": ("it joins along the pair axis", "pairnn.cat"),
    "interpolate|upsample.*": (
        "it resamples the pair axis",
        "pairnn.nn.Upsample or pairnn.nn.functional.interpolate",
    ),
    "mse_loss": ("it gives half of the complex value", "pairnn.nn.MSELoss"),
    "softmax": ("it treats the parts as real scores", "pairnn.nn.MagnitudeSoftmax"),
    "multi_head_attention_forward": ("it is real", "pairnn.nn.MultiheadAttention"),
    "norm|linalg_(vector_)?norm": ("it counts parts, not values", "pairnn.linalg.vector_norm"),
    "max|amax|min|amin": (
        "it picks each part on its own",
        "pairnn.abs first, or a pairnn max pool",
    ),
}
_GENERAL = "it treats the real and imaginary parts as unrelated real numbers"


def advise(name: str) -> tuple[str, str]:
    """What is wrong with the torch function of this name, and what to use."""
    import pairnn  # only to look up public names, which exist once everything is imported

    for pattern, advice in _SPECIFIC.items():
        if re.fullmatch(pattern, name):
            return advice
    name = name.removesuffix("_with_indices").removeprefix("fft_").removeprefix("linalg_")
    spelling = name.replace("_", "")
    layers = [f"pairnn.nn.{n}" for n in dir(pairnn.nn) if n.lower() in (spelling, f"{spelling}2d")]
    namespaces = pairnn, pairnn.fft, pairnn.linalg, pairnn.nn.functional
    functions = [f"{n.__name__}.{name}" for n in namespaces if callable(getattr(n, name, None))]
    general = "a pairnn layer, or leave the pairs first with pairnn.abs, real or to_channels"
    return _GENERAL, " or ".join([*(n for n in layers if n[10].isupper()), *functions]) or general
