"""A chain of transforms that knows what each member of its samples is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import nn

from .._core.operation import leaf
from ._base import Transform, on_samples
from ._sample import Kinds


class Compose(nn.Module):
    """Run transforms in a row, and tell each of them what the members of the sample are.

    | Kind | The member is | Crops, flips, warps | Phases | `Normalize`, `LogAmplitude` |
    |---|---|---|---|---|
    | `"image"` | A complex image or signal | Move it | Turn it | Scale it |
    | `"real"` | A real one in the same units | Move it | Leave it | Scale it |
    | `"map"` | Labels or weights for each pixel | Move it, to the nearest | Leave it | Leave it |
    | `"kspace"` | The centred spectrum of an image | Move its image | Turn its image | Scale it |
    | `"kspace_mask"` | Where k-space was sampled | See below | See below | Leave it |
    | `"keep"` | Anything else, such as classes | Leave it | Leave it | Leave it |

    K-space is `pairnn.fft.fft2(image, norm="ortho", centered=True)`. For one or three axes, say
    `"kspace1d"` or `"kspace3d"`. A mask broadcasts against it, without the pair axis. `RandomFlip`
    moves the mask, and `RandomPhase` leaves it. The other moves and the phase ramps need all of
    k-space, so they refuse a mask: run them before you undersample.

    Args:
        transforms: pairnn's transforms, in the order in which they run.
        kinds: The kinds, in tuples, lists and dicts laid out as the sample is. One word stands for
            all that lies below it. None, or a missing key, leaves a member undeclared.

    Shape:
        A sample, to one of the same structure.

    Examples:
        >>> steps = [pairnn.transforms.RandomFlip(p=1.0), pairnn.transforms.Normalize("peak")]
        >>> chain = pairnn.transforms.Compose(steps, kinds=("image", "real", "keep"))
        >>> chain(torch.tensor([1j, 2j]), torch.tensor([1.0, 2.0]), torch.tensor([0, 1]))[1:]
        (tensor([1.0000, 0.5000]), tensor([0, 1]))
    """

    def __init__(self, transforms: Iterable[Transform], kinds: Kinds = None) -> None:
        super().__init__()
        steps = list(transforms)
        for step in steps:
            if not isinstance(step, Transform):
                raise TypeError(
                    f"Compose: only pairnn's own transforms understand `kinds`, but got {step!r}. "
                    "Run it before or after this chain."
                )
        self.transforms, self.kinds = nn.ModuleList(steps), kinds

    @leaf
    @on_samples
    def forward(self, *inputs: Any) -> Any:
        sample = inputs[0] if len(inputs) == 1 else inputs
        for step in self.transforms:
            sample = step(sample, kinds=self.kinds)
        return sample

    def extra_repr(self) -> str:
        return f"kinds={self.kinds!r}"
