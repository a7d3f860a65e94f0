"""What `audit` reports: where a mistake is, what it does, and what to use."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One operation that treats a pair tensor wrongly, as `audit` reports it.

    Printing it gives a message that says where the operation is, what it does and what to use.

    Args:
        operation: The name of the function, such as `"dropout"` or `"mul"`.
        module: The module that called it, as its path in the model and its class.
        source: The nearest `file:line` outside torch and pairnn. It is empty for a fault in how a
            layer was built.
        problem: What the operation does to a pair tensor.
        fix: What to use in its place.

    Examples:
        >>> (finding,) = pnn.utils.audit(lambda x: x.conj(), pairnn.randn(3))
        >>> isinstance(finding, pnn.utils.Finding)
        True
        >>> finding.operation, finding.problem, finding.fix
        ('conj', 'it does nothing to a float tensor', 'pairnn.conj')
    """

    operation: str
    module: str
    source: str
    problem: str
    fix: str

    def __str__(self) -> str:
        place = ", ".join(filter(None, (self.module, self.source)))
        return f"{self.operation} in {place}: {self.problem}. Use {self.fix}."


_SPECIFIC = {
    "dropout.*|.*alpha_dropout": (
        "it does not drop the two parts of a value together",
        "pairnn.nn.Dropout (or Dropout1d, 2d, 3d)",
    ),
    "flatten": ("it merges the pair axis into the features", "pairnn.nn.Flatten or pairnn.flatten"),
    "view|reshape": ("it merges or splits the pair axis", "pairnn.reshape or pairnn.to_channels"),
    "add|sub": (
        "it adds a real value to the imaginary part too",
        "pairnn.add or pairnn.sub (a real tensor needs pairnn.from_real first)",
    ),
    "mul": (
        "it multiplies part by part, which is not the complex product",
        "pairnn.mul for two pairs, pairnn.scale for a real factor",
    ),
    "(true|r)?div": ("it divides part by part, which is not the complex quotient", "pairnn.div"),
    "[gs]etitem": (
        "the index reaches the pair axis",
        "one more `:` at the end of the index, as in x[..., :3, :]",
    ),
    "conj(_physical)?": ("it does nothing to a float tensor", "pairnn.conj"),
    "real": ("it returns both parts", "pairnn.real"),
    "square": ("it squares each part", "pairnn.abs_square, or pairnn.mul(z, z)"),
    "concat(enate)?": ("it joins along the pair axis", "pairnn.cat"),
    "interpolate|upsample.*": (
        "it resamples the pair axis",
        "pairnn.nn.Upsample or pairnn.nn.functional.interpolate",
    ),
    "mse_loss": (
        "it averages over both parts, and so gives half of the complex loss",
        "pairnn.nn.MSELoss",
    ),
    "softmax": ("it treats the parts as real scores", "pairnn.nn.MagnitudeSoftmax"),
    "multi_head_attention_forward": (
        "it computes real attention, not complex attention",
        "pairnn.nn.MultiheadAttention",
    ),
    "norm|linalg_(vector_)?norm": (
        "it takes the norm of the separate parts, not of the complex magnitudes",
        "pairnn.linalg.vector_norm",
    ),
    "max|amax|min|amin": (
        "it picks each part on its own",
        "pairnn.abs first, or a pairnn max pool",
    ),
}
TIMES_COMPLEX = (
    "it takes both parts for real values, and gives a complex tensor with one axis too many",
    "the view, as in pairnn.as_complex(x) * 1j",
)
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
    general = "a pairnn layer, or first make a real tensor with pairnn.abs, real or to_channels"
    return _GENERAL, " or ".join([*(n for n in layers if n[10].isupper()), *functions]) or general
