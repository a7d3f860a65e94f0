"""Attention and transformers: torch's real modules as a special case, kernels, masks, positions."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn import nn as pnn
from pairnn._core import private
from pairnn.nn import functional as F
from pairnn.testing._toolchain import Kernels


@pytest.mark.parametrize("batch", [(), (3,), (3, 2)])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": torch.zeros(7)}])
def test_the_fused_kernel_runs_on_views(batch, options, monkeypatch):
    monkeypatch.setattr(private, "dispatch_mode_count", lambda: 0)  # as if nobody were watching
    q, k, v = torch.randn(3, *batch, 7, 4, 2)
    with Kernels() as kernels:
        out = F.scaled_dot_product_attention(q, k, v, **options)
    names = [name.split(".")[0] for name, _ in kernels.seen]
    views = {"view", "unsqueeze", "select", "alias", "detach"}
    looks_for_nan = ["sum", "_local_scalar_dense"] * 3 if options else []
    fused = "_scaled_dot_product_flash_attention_for_cpu"
    assert [n for n in names if n not in views] == [*looks_for_nan, fused]
    assert out.shape == q.shape


def test_attention_follows_autocast(device):
    q, k, v = torch.randn(3, 2, 7, 4, 2, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        assert F.scaled_dot_product_attention(q, k, v).dtype == torch.bfloat16


@pytest.mark.parametrize("batch_first", [False, True])
def test_the_layer_reaches_the_fused_kernel(batch_first):
    layer = pnn.TransformerEncoderLayer(8, 2, 4, 0.0, batch_first=batch_first, rotary_base=100.0)
    padding = torch.zeros(3, 3, dtype=torch.bool)
    with Kernels() as kernels:
        layer(torch.randn(3, 3, 8, 2), None, padding).sum().backward()
    assert sum("flash_attention" in name for name, _ in kernels.seen) == 2


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "batch_first": True},
        {"kdim": 3, "vdim": 5, "add_bias_kv": True, "add_zero_attn": True},
    ],
)
def test_real_weights_give_torchs_module(options, batched, need_weights, device):
    theirs = nn.MultiheadAttention(6, 2, **options, device=device)
    for p in theirs.parameters():
        nn.init.normal_(p, std=0.5)
    ours = pnn.MultiheadAttention(6, 2, **options, device=device)
    ours.load_state_dict({k: pairnn.from_real(v) for k, v in theirs.state_dict().items()})
    batch = (3,) if batched else ()
    inputs = [
        torch.randn(*batch, length, width, device=device).movedim(-2, -2 if ours.batch_first else 0)
        for length, width in ((4, 6), (5, ours.kdim), (5, ours.vdim))
    ]
    call = {
        "key_padding_mask": torch.randn(*batch, 5, device=device),
        "attn_mask": torch.randn(6 if batched else 2, 4, 5, device=device),
        "need_weights": need_weights,
    }
    out, weights = theirs(*inputs, **call)
    assert_close(ours(*map(pairnn.from_real, inputs), **call), (pairnn.from_real(out), weights))


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_fully_padded_sample_attends_to_nothing(need_weights, device):
    attention = pnn.MultiheadAttention(4, 2, batch_first=True, device=device)
    x = torch.randn(2, 3, 4, 2, device=device, requires_grad=True)
    padding = torch.tensor([[True] * 3, [False] * 3], device=device)
    out, _ = attention(x, x, x, padding, need_weights)
    out.sum().backward()
    assert not out[0].any()
    assert out[1].all()
    assert x.grad.isfinite().all()


def test_dropout_acts_on_the_real_weights_in_training_only(device):
    attention = pnn.MultiheadAttention(4, 1, dropout=0.5, device=device)
    x = torch.randn(30, 4, 2, device=device)
    (noisy, dropped), (fused, _) = attention(x, x, x), attention(x, x, x, need_weights=False)
    out, weights = attention.eval()(x, x, x)
    assert_close(dropped, 2 * weights * (dropped != 0))
    assert 0.4 < (dropped == 0).float().mean() < 0.6
    assert not torch.allclose(noisy, out, atol=1e-3)
    assert not torch.allclose(fused, out, atol=1e-3)


@pytest.mark.parametrize("offset", [3, 10_000_000])
def test_rotary_scores_depend_on_relative_position_only(offset, device):
    q, k = torch.randn(2, 1, 8, 2, device=device).expand(2, 6, 8, 2)

    def scores(offset):
        a, b = (pairnn.to_complex(F.rotary_embedding(x, offset)) for x in (q, k))
        return (a @ b.mH).real

    assert_close(scores(offset), scores(0))
    assert_close(scores(0)[1:, 1:], scores(0)[:-1, :-1])
    assert scores(0)[0].std() > 0.05


def test_decoding_step_by_step(device):
    attention = pnn.MultiheadAttention(8, 2, rotary_base=100.0, device=device)
    x = torch.randn(5, 3, 8, 2, device=device)
    options = {"is_causal": True, "need_weights": False}
    steps = [attention(x[t : t + 1], x, x, query_offset=t, **options)[0] for t in range(5)]
    assert_close(torch.cat(steps), attention(x, x, x, **options)[0])


def test_only_rotary_layers_know_the_order(device):
    x = torch.randn(5, 8, 2, device=device)
    for base in (None, 100.0):
        layer = pnn.TransformerEncoderLayer(8, 2, 4, 0.0, device=device, rotary_base=base)
        assert torch.allclose(layer(x.flip(0)), layer(x).flip(0), atol=1e-4) == (base is None)


def test_a_transformer_can_be_phase_equivariant(device):
    model = pnn.Transformer(8, 2, 1, 1, 6, 0.0, pnn.ModReLU(1, -0.3), bias=False).to(device)
    src, tgt = torch.randn(2, 5, 3, 8, 2, device=device)
    turned = model(pairnn.mul(src, 0.6 + 0.8j), pairnn.mul(tgt, 0.6 + 0.8j))
    assert_close(turned, pairnn.mul(model(src, tgt), 0.6 + 0.8j), atol=1e-4, rtol=0)


def test_transformer_keys_and_initial_power_are_torchs():
    ours, theirs = (lib.Transformer(32, 2, 2, 2, 48, batch_first=True) for lib in (pnn, nn))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for a, b in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        if b.ndim == 2:
            assert a.shape == (*b.shape, 2)
            assert_close(a.square().sum(), b.square().sum(), rtol=0.15, atol=0)
    assert not torch.equal(*(layer.linear1.weight for layer in ours.encoder.layers))


def test_is_causal_equals_the_causal_mask(device):
    model = pnn.Transformer(4, 2, 1, 1, 6, 0.0, device=device)
    src, tgt = torch.randn(2, 5, 4, 2, device=device)
    mask = model.generate_square_subsequent_mask(5, device)
    assert_close(model(src, tgt, tgt_is_causal=True), model(src, tgt, tgt_mask=mask))


def test_a_custom_encoder_keeps_its_weights():
    encoder = pnn.TransformerEncoder(pnn.TransformerEncoderLayer(4, 2, 6), 1)
    before = {k: v.clone() for k, v in encoder.state_dict().items()}
    model = pnn.Transformer(4, 2, 1, 1, 6, custom_encoder=encoder)
    assert_close(dict(model.encoder.state_dict()), before)


X = torch.ones(5, 3, 4, 2)


def attend(*args, **kwargs):
    return pnn.MultiheadAttention(4, 2)(*args, **kwargs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pnn.MultiheadAttention(7, 2), ValueError, r"`embed_dim` \(7\)"),
        (lambda: pnn.MultiheadAttention(4, 2, dropout=2), ValueError, "`dropout`.*got 2"),
        (lambda: pnn.MultiheadAttention(4, 2, rotary_base=0), ValueError, "`rotary_base`.*got 0"),
        (lambda: pnn.TransformerEncoderLayer(4, 3), ValueError, r"`nhead` \(3\)"),
        (lambda: pnn.TransformerEncoderLayer(4, 2, activation="elu"), ValueError, "'elu'"),
        (lambda: pnn.TransformerDecoderLayer(4, 2, activation=pnn.CReLU), TypeError, "a module"),
        (lambda: pnn.TransformerEncoder(nn.Identity(), 0), ValueError, "`num_layers`.*got 0"),
        (lambda: attend(X, X[:, :1], X[:, :1]), ValueError, "`key` must have 3 samples"),
        (lambda: attend(X, X, X[:4]), ValueError, "`value` must have 5 positions"),
        (lambda: attend(X[:, :, :3], X, X), ValueError, "`query` must have 4 features"),
        (lambda: attend(X, X[0], X), ValueError, "`key` must have 3 axes"),
        (lambda: attend(X, X, X, torch.ones(5, 3)), ValueError, r"shape \(3, 5\)"),
        (lambda: attend(X, X, X, attn_mask=torch.ones(5, 5, 2)), ValueError, "`attn_mask`"),
        (lambda: attend(X, X, X, torch.ones(3, 5).long()), TypeError, "torch.int64"),
        (lambda: F.scaled_dot_product_attention(X, X[:, :, :3], X), ValueError, "4 features"),
        (lambda: F.scaled_dot_product_attention(X, X, X.double()), TypeError, "float64"),
        (lambda: F.scaled_dot_product_attention(X[0, 0], X, X), ValueError, "at least 2 axes"),
        (lambda: F.scaled_dot_product_attention(X, X[:2], X[:2]), ValueError, "broadcast"),
        (lambda: F.scaled_dot_product_attention(X, X, X, torch.ones(2)), ValueError, "attn_mask"),
        (lambda: F.scaled_dot_product_attention(*X[:3], torch.ones(2, 3, 3)), ValueError, "larger"),
        (lambda: F.rotary_embedding(X, dim=-1), ValueError, "feature axis"),
        (lambda: F.rotary_embedding(X, torch.arange(3)), ValueError, "`offset`"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
