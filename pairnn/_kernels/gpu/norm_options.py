"""What tells one norm from another, for the Triton operators and their launches."""

from typing import NamedTuple


class Options(NamedTuple):
    """Operators take these as a list of integers, and then `eps`."""

    size: int  # the count of floats in one weight, which tells the mode
    groups: int  # the sets of channels in each sample, or 0 for one a channel over the batch
    features: int  # the length of a layer norm's rows, or 0 for a norm of channels
    last: int
    crelu: int
    centred: int
    eps: float
