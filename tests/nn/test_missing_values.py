"""A NaN or a spike reaches only the outputs that read it, and a weight of 0 hides it."""

import contextlib
import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn
from pairnn.nn import functional as F

MODES = {"auto": contextlib.nullcontext, "formula": partial(pairnn.backend, "formula")}
BAD = [torch.nan, torch.inf]


@pytest.fixture(params=["auto", "formula", "unread"])
def mode(request, monkeypatch):
    """With "unread", the CPU goes the way of a device whose values cannot be looked at."""
    if request.param == "unread":
        monkeypatch.setattr(pairnn._core.private, "dispatch_mode_count", lambda: 1)
    with MODES.get(request.param, contextlib.nullcontext)():
        yield


def output(layer, x):
    if isinstance(layer, pnn.MultiheadAttention):
        return layer(x, x, x, is_causal=True)[0]
    if isinstance(layer, pnn.TransformerEncoderLayer):
        return layer(x, is_causal=True)
    return layer(x)[0]


CAUSAL = {
    "S4D": partial(pnn.S4D, 4, 8),
    "real S4D": partial(pnn.S4D, 4, 8, pair_input=False),
    "LRU": partial(pnn.LRU, 4, 8),
    "SelectiveSSM": partial(pnn.SelectiveSSM, 4, 8),
    "GRU": partial(pnn.GRU, 4, 4),
    "attention": partial(pnn.MultiheadAttention, 4, 2),
    "holographic": partial(pnn.MultiheadAttention, 4, 2, holographic=True),
    "transformer": partial(pnn.TransformerEncoderLayer, 4, 2, 8, 0.0),
}


@pytest.mark.parametrize("name", CAUSAL)
def test_the_future_does_not_reach_the_past(name, mode, device):
    layer = CAUSAL[name](device=device)
    shape = (70, 2, 4) if name == "real S4D" else (70, 2, 4, 2)
    for value, step in [(torch.nan, 63), (torch.inf, 67), (1e7, 5)]:
        x = torch.randn(shape, device=device)
        x[step, 0].view(-1)[0] = value
        y, exact = output(layer, x), copy.deepcopy(layer).double()
        past, other = output(exact, x[:step, :1].double()), output(exact, x[:, 1:].double())
        assert_close(y[:step, :1].double(), past, rtol=1e-4, atol=1e-4)
        assert_close(y[:, 1:].double(), other, rtol=1e-4, atol=1e-4)
        if (name, value) != ("GRU", torch.inf):  # its gates saturate
            assert y[step:, 0].flatten(1).isfinite().all(1).tolist() == [value == 1e7] * (70 - step)


def test_an_overflow_under_autocast_stays_out_of_the_past():
    x = pairnn.randn(40, 1, 2)
    x[20] = 1e6
    with torch.autocast("cpu", torch.float16):
        assert pnn.S4D(2, 4)(x)[0][:20].isfinite().all()


@pytest.mark.parametrize("name", ["S4D", "real S4D", "LRU", "SelectiveSSM"])
def test_a_nan_gradient_reaches_only_earlier_inputs(name, mode, device):
    shape = (70, 1, 4) if name == "real S4D" else (70, 1, 4, 2)
    x, grad = torch.randn(shape, device=device).requires_grad_(), torch.randn(shape, device=device)
    y = CAUSAL[name](device=device)(x)[0]
    (clean,) = torch.autograd.grad(y, x, grad, retain_graph=True)
    grad[40, 0, 0] = torch.nan
    (spoilt,) = torch.autograd.grad(y, x, grad)
    assert_close(spoilt[41:], clean[41:])
    assert spoilt[:41, 0, 0].isnan().all()


def attend_one_by_one(q, k, v, allowed):
    q, k, v = [pairnn.to_complex(x) for x in (q, k, v)]
    out = torch.zeros_like(q)
    for head, (queries, rows) in enumerate(zip(q, allowed, strict=True)):
        keys, values = [x[head * len(x) // len(q)] for x in (k, v)]
        for i, row in enumerate(rows):
            scores = (keys[row].conj() * queries[i]).sum(1).real / q.shape[-1] ** 0.5
            out[head, i] = (scores.softmax(0)[:, None] * values[row]).sum(0)
    return pairnn.from_complex(out)


@pytest.mark.parametrize("mask", ["causal", "boolean", "additive", "each head", "both"])
@pytest.mark.parametrize("spoilt", range(3))
def test_attention_reads_only_what_is_allowed(mask, spoilt, mode):
    tensors = [pairnn.randn(heads, length, 3) for heads, length in [(4, 7), (2, 5), (2, 5)]]
    tensors[spoilt][1, 3] = torch.nan
    allowed = torch.rand(4 if mask == "each head" else 1, 7, 5) < 0.6
    given = {"causal": None, "additive": allowed.float().log()}.get(mask, allowed)
    causal = mask in ("causal", "both")
    allowed = (allowed | (mask == "causal")).tril(0 if causal else 5).expand(4, 7, 5)
    y = F.scaled_dot_product_attention(*tensors, given, is_causal=causal, enable_gqa=True)
    assert_close(y, attend_one_by_one(*tensors, allowed), equal_nan=True)


def value_and_gradients(layer, result):
    return result, torch.autograd.grad(result.sum(), list(layer.parameters()))


@pytest.mark.parametrize("need_weights", [False, True])
def test_padded_keys_may_hold_anything(need_weights, mode):
    layer, x, memory = pnn.MultiheadAttention(4, 2), pairnn.randn(3, 2, 4), pairnn.randn(6, 2, 4)
    memory[4], memory[5] = BAD
    padding = (torch.arange(6) >= 4).expand(2, 6)
    padded = layer(x, memory, memory, padding, need_weights)[0]
    cut = layer(x, memory[:4], memory[:4])[0]
    assert_close(value_and_gradients(layer, padded), value_and_gradients(layer, cut))
    own = layer(memory, memory, memory, padding, need_weights)[0]
    assert_close(own[:4], layer(*[memory[:4]] * 3)[0])


@pytest.mark.parametrize("gate", [pnn.SqueezeExcite1d, pnn.EfficientChannelAttention1d])
def test_a_channel_gates_padding_may_hold_anything(gate):
    layer, x = gate(8), pairnn.randn(2, 8, 6)
    x[:, :, 4], x[:, :, 5] = BAD
    padded = layer(x, (torch.arange(6) >= 4).expand(2, 6))[:, :, :4]
    assert_close(value_and_gradients(layer, padded), value_and_gradients(layer, layer(x[:, :, :4])))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_dropped_value_is_zero(inplace):
    for drop in (F.dropout, F.dropout1d):
        y = drop(torch.full((50, 3, 2), torch.nan), inplace=inplace)
        assert (y == 0).any()
        assert (y.isnan() | (y == 0)).all()


@pytest.mark.parametrize("name", [name for name in F.__all__ if name.endswith("_loss")])
@pytest.mark.parametrize("learned", [False, True])
def test_a_zero_weight_leaves_a_value_out_of_a_loss(name, learned):
    loss = getattr(F, name)
    for value in BAD if learned else [*BAD, 9.97e36]:  # the last is netCDF's mark for no data
        for side in range(2):
            x, y = tensors = (1e-5 * pairnn.randn(2, 8, 16)).unbind()
            tensors[side][:, 12:] = value
            weight = (torch.arange(16) < (9 if name == "ssim_loss" else 12)).float()
            variables = [t.clone().requires_grad_() for t in (x, y)]
            masked = loss(*variables, weight=weight.requires_grad_(learned))
            cut = loss(*[t[:, :12] for t in variables])
            assert_close(masked, cut, rtol=1e-5, atol=0)
            for ours, theirs in zip(
                *[torch.autograd.grad(result, variables) for result in (masked, cut)], strict=True
            ):
                assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


def test_ssim_leaves_out_the_windows_that_hold_a_missing_pixel():
    x, target = pairnn.randn(2, 8, 16)
    target[:, 12:] = torch.nan
    masked = F.ssim_loss(x, target, weight=pairnn.isfinite(target).float())
    assert_close(masked, F.ssim_loss(x[:, :12], target[:, :12]))


def test_a_weight_of_zero_has_its_gradient_and_a_kept_nan_shows():
    x, weight = pairnn.full((2,), 3j), torch.tensor([0.0, 1.0], requires_grad=True)
    F.mse_loss(x, 0 * x, reduction="sum", weight=weight).backward()
    assert weight.grad.tolist() == [9, 9]
    assert F.mse_loss(x, torch.nan * x, weight=weight).isnan()


def test_a_zero_weight_leaves_an_observation_out_of_a_covariance():
    z = torch.randn(3, 6, dtype=torch.complex64)
    z[:, 5] = torch.nan
    kept = torch.arange(6) < 5
    assert_close(pairnn.cov(z, fweights=kept.long()), z[:, :5].cov())
    assert_close(pairnn.cov(z, aweights=kept.float()), z[:, :5].cov())
