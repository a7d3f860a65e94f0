"""Augmentation and preprocessing for pair tensors, on which torchvision's would be wrong.

A transform takes one tensor, or several: as separate arguments, or in tuples, lists and dicts. It
returns the same structure, and makes one random draw for all the tensors in it, so an input and its
target stay aligned. Transforms compose with `torch.nn.Sequential` and torchvision's `Compose`.

Unless you say otherwise, each float or complex tensor is a complex image, and the first is the
input. To say that a member is a real target, a label map or centred k-space, use `Compose` from
here, or pass `kinds=` in a call.
"""

from ._compose import Compose
from ._geometry import (
    CenterCrop,
    FourierResize,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    RandomRotation,
)
from ._values import (
    GaussianNoise,
    LogAmplitude,
    Normalize,
    RandomFrequencyOffset,
    RandomPhase,
    RandomPhaseRamp,
)

__all__ = [
    "CenterCrop",
    "Compose",
    "FourierResize",
    "GaussianNoise",
    "LogAmplitude",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomFrequencyOffset",
    "RandomPhase",
    "RandomPhaseRamp",
    "RandomRotation",
]
