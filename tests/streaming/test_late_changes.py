"""Models that change beyond the example's length, and masks that change after building."""

import pytest
import torch
from streams import Net, burst, streamed
from torch import nn
from torch.nn import functional as F

from pairnn.streaming import Stream


def muted_start(x):
    y = 2 * x
    y[:, : min(200, x.shape[1])] = 0
    return y


def attend(x, allowed):
    times = torch.arange(x.shape[1])
    return F.scaled_dot_product_attention(x, x, x, allowed(times[:, None], times))


def band(i, j, width=4):
    return (i >= j) & (i - j < width)


LATE = {
    "a muted start": muted_start,
    "a branch on the length": lambda x: x.tanh() if x.shape[1] > 500 else x.sin(),
    "a gain from the length": lambda x: x * max(1, x.shape[1] // 300),
    "a mask that repeats": lambda x: attend(x, lambda i, j: (i >= j) & ((i - j) % 100 < 4)),
    "a mask in blocks": lambda x: attend(x, lambda i, j: band(i, j) & (i // 100 == j // 100)),
}


@pytest.mark.parametrize("name", LATE)
def test_a_change_far_beyond_the_example_is_refused(name):
    with pytest.raises(ValueError, match=r"changes at some length.*test_late_changes.py"):
        Stream(Net(LATE[name]), torch.randn(1, 24, 4), dim=1)


def test_an_output_that_ends_far_beyond_the_example_is_refused():
    with pytest.raises(ValueError, match="stops growing"):
        Stream(lambda x: 2 * x[:, : min(500, x.shape[1])], torch.randn(1, 24, 4), dim=1)


class Masked(nn.Module):
    def __init__(self, allowed=band):
        super().__init__()
        self.register_buffer("mask", self.table(allowed))
        self.eval()

    def table(self, allowed):
        return allowed(torch.arange(400)[:, None], torch.arange(400))

    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, self.mask[: x.shape[1], : x.shape[1]])


def test_a_stored_mask_is_checked_as_far_as_it_goes():
    with pytest.raises(ValueError, match="changes at some length"):
        Stream(Masked(lambda i, j: (i >= j) & ((i - j) % 100 < 4)), burst(1, 24, 4), dim=1)


MASKS = {
    "wider": lambda i, j: band(i, j, 8),
    "ahead": lambda i, j: band(i + 1, j),
    "open": lambda i, j: i >= j,
    "in blocks": lambda i, j: band(i, j) & (i // 4 == j // 4),
}


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_may_not_leave_its_window(name, assign):
    model, x = Masked(), burst(1, 16, 4)
    stream = Stream(model, x, dim=1)
    state = stream.initial_state()
    for _ in range(3):
        _, state = stream(x, state)
    model.load_state_dict({"mask": model.table(MASKS[name])}, assign=assign)
    for _ in range(2):
        with pytest.raises(ValueError, match="mask has changed"):
            stream(x, state)


def test_a_narrower_mask_is_followed_and_a_hidden_write_is_found():
    model, x = Masked(), burst(1, 16, 4)
    stream = Stream(model, x, dim=1)
    model.mask.copy_(model.table(lambda i, j: band(i, j, 2)))
    torch.testing.assert_close(streamed(stream, x, 1, 1), model(x))
    model.mask.data.copy_(model.table(MASKS["wider"]))
    with pytest.raises(ValueError, match="mask has changed"):
        stream.initial_state()


def test_a_learned_span_is_followed_until_it_outgrows_the_window():
    span, x = nn.Parameter(torch.tensor(3.5)), burst(1, 16, 4)

    def forward(x):
        lag = torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1])
        weights = (x @ x.mT).sigmoid() * (span - lag).clamp(0, 1) * (lag >= 0)
        return weights @ x

    stream = Stream(forward, x, dim=1)
    nn.init.constant_(span, 3.9)
    torch.testing.assert_close(streamed(stream, x, 1, 1), forward(x))
    nn.init.constant_(span, 5.5)
    with pytest.raises(ValueError, match="mask has changed"):
        stream.initial_state()
