"""Each layer stays within its number of launches, and the report counts them honestly."""

import sys
from pathlib import Path

import pytest
import torch

from pairnn import nn as pnn

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import launches

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("on_triton")]
CPU = torch.device("cpu")
# A cell pays at every call for what a layer does once: the input's product and the weights' blocks.
MISSED = {"GRUCell": 21, "LSTMCell": 22}


@pytest.mark.parametrize("way", ["triton", "autocast"])
@pytest.mark.parametrize("row", launches.ROWS, ids=lambda row: row.name)
def test_the_targets(row, way, device):
    if device.type == "cuda":
        pytest.skip("a device runs several kernels for one call of cuDNN")
    assert 2 <= launches.count(row, way, device) <= MISSED.get(row.name, row.target)


def test_views_and_allocations_are_free():
    x = torch.ones(2, 3)
    names = launches.started(lambda: (x.T.reshape(-1)[1:] + 1, torch.empty_like(x)), CPU)
    assert names == ["clone.default", "add.Tensor"]


def test_a_copy_inside_a_launcher_counts(device):
    if device.type == "cuda":
        pytest.skip("the profiler counts there")
    x, weight = torch.ones(1, 2, 1, 1, 2), torch.ones(2, 2, 1, 1, 2)
    pnn.functional.conv2d(x, weight)
    plain, strided = [
        launches.started(lambda w=w: pnn.functional.conv2d(x, w), CPU)
        for w in (weight, weight.transpose(0, 1))
    ]
    assert plain == ["_expand", "convolution.default"]
    assert strided == ["_expand", "contiguous.default", "convolution.default"]


def test_the_report_fills_its_block(tmp_path, monkeypatch, device):
    page = tmp_path / "gpu.md"
    page.write_text("√\n<!-- launches -->\nstale\n<!-- /launches -->\nEnd.\n", encoding="utf-8")
    monkeypatch.setattr(launches, "ROWS", [launches.Row("ReLU", 1, pnn.CReLU, torch.nn.ReLU)])
    monkeypatch.setattr(sys, "argv", ["launches", "--device", str(device), "--update", str(page)])
    launches.main()
    text = page.read_text(encoding="utf-8")
    assert text.startswith("√\n<!-- launches -->\nCounted on")
    assert text.endswith("| ReLU | 2 | 2 | 2 | 2 |\n<!-- /launches -->\nEnd.\n")
