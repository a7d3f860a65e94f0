"""The fast paths of norms, activations and pools, at sizes that the table does not reach."""

import dataclasses

import pytest
import torch

from pairnn._core import chunks
from pairnn.testing import built, check, pair, table


@pytest.mark.parametrize(
    "name",
    ["abs", "nn.ModReLU", "nn.MaxPool2d", "nn.BatchNorm1d", "nn.BatchNorm2d", "nn.LayerNorm"],
)
def test_other_fast_paths_in_pieces(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100)
    check(table()[name], "gradients", "strides", dtype=torch.float32)


@pytest.mark.parametrize("mode", ["whiten", "split", "circular"])
def test_batch_norm_stays_accurate_over_a_million_values(mode):
    samples = [built(2, mode=mode)(pair(1 << 20, 2, domain=lambda z: z + 0.5 * z.conj() + 3j))]
    check(
        dataclasses.replace(table()["nn.BatchNorm1d"], samples=samples),
        "values",
        dtype=torch.float32,
    )
