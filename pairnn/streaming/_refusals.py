"""Why a call cannot stream, and what to write in its place."""

from __future__ import annotations

import re


class Refusal(ValueError):
    """An error that already names the call which cannot stream."""


ATTENTION = (
    "Limit attention to a window with a mask, and give an example that is longer than that window."
)
LENGTH = (
    "A stream does not know how long the signal will be. Use a fixed number, or for the number of "
    "steps so far torch.arange."
)
FIXED_TIME = (
    "acts at a fixed time that the example does not reach. Choose times with torch.where and "
    "torch.arange, and cut the signal to a length or into pieces outside the model."
)
LATE = (
    "Here the model changes at some length or time, as with `min(length, 500)` or a mask that "
    "repeats. Choose times with torch.where and torch.arange, and give attention a sliding window."
)
JUMPS = re.compile(
    r"angle|(arc|a)tan2|sign|sgn|round|floor|ceil|arg(max|min)|_*(gt|ge|lt|le|eq|ne)_*"
)
"""The calls that can turn a difference in the last digit into a large one."""

_CURES = {
    r".*(group|instance|batch|layer|rms)_norm|normalize": (
        "It takes statistics over time. Use a batch norm in eval mode, a norm over the channels "
        "alone, or a cumulative norm made with cumsum."
    ),
    r"(nan)?(sum|mean|median)|(std|var)(_mean)?|a?(max|min)|.*norm|logsumexp|adaptive_.*": (
        "It is a statistic over the whole signal. Use a running one, made with cumsum or "
        "linear_scan, or a pool of a fixed width."
    ),
    r".*attention.*|(log_)?softmax|_*r?matmul_*|(bad)?bmm|einsum": (
        f"It relates every time to every other. {ATTENTION}"
    ),
    r"(fft_)?i?[rh]?fft[2n]?": "It transforms the whole signal. Use stft, which works on frames.",
    r"istft": "Leave `length` out, or take it from the input's shape.",
    r"flip|roll|(arg)?sort": (
        "It moves the end of the signal to its start. For a delay, pad the start and trim the end."
    ),
    r"rand.*|normal_?|uniform_|bernoulli_?|.*dropout.*|gumbel_softmax": (
        "It is random. Draw the numbers outside the model, and pass them as one more input."
    ),
    r"interpolate|upsample.*": (
        "Use nearest-neighbour upsampling by a whole factor, or a transposed convolution."
    ),
    r"cum(prod|max|min)|logcumsumexp": "Write it with cumsum, linear_scan or a max pool.",
    r"gru|lstm|rnn_.*|forward": (
        "Its last state exists only when the signal ends. Use its output, which has every step."
    ),
    r"__[gs]etitem__|select|narrow|index_select|gather": (
        "It picks fixed places in the signal or in a table. To give the first sample a past, pad "
        "the start. Compute position encodings from torch.arange."
    ),
    r"cat|concat.*|repeat|tile": "A signal has no end for another to follow. Stack them instead.",
    r"linspace": "Its step depends on the whole length. Count time with torch.arange.",
}


def cure_for(name: str) -> str | None:
    """The usual reason why a call of this name needs the whole signal, and the way around it."""
    return next((cure for names, cure in _CURES.items() if re.fullmatch(names, name)), None)
