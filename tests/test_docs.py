"""The Python examples in the README and the manual run, page by page, and the demo learns."""

import re
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import pairnn
from pairnn._cli import demo, main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SLOW = ("README.md", "convert.md", "toolchain.md")
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW), id=page.name)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, tmp_path, monkeypatch):
    """Examples state their results with `assert`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", types.ModuleType("example"))  # for pickle
    text, names = page.read_text(encoding="utf-8"), vars(sys.modules["example"])
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the line
        exec(compile(padding + block[1], page, "exec"), names)


def test_the_layers_page_lists_every_layer():
    page = (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")
    families = {re.sub(r"[123]d$", "", name) for name in pairnn.nn.__all__ if name[0].isupper()}
    assert {name for name in families if f"`{name}" not in page} == set()


def test_the_amplifier_data():
    for split, samples in (("train", 58980), ("validation", 19662), ("test", 19662)):
        x, y = pairnn.data.amplifier(split)
        assert (x.shape, y.shape, x.dtype) == ((samples, 2), (samples, 2), torch.float32)
    with pytest.raises(ValueError, match="'dev'"):
        pairnn.data.amplifier("dev")


def test_the_demo_network_keeps_the_rules():
    model, x = demo.Amplifier(), torch.randn(1, 1, 200, 2, requires_grad=True)
    for p in model.parameters():
        torch.nn.init.normal_(p, std=0.2)
    assert sum(p.numel() for p in model.parameters()) <= 2751
    model(x)[0, 0, 100].sum().backward()
    assert x.grad[0, 0].any(-1).nonzero().max() <= 100 + 16
    assert_close(
        model(pairnn.mul(x, 0.6 + 0.8j)), pairnn.mul(model(x), 0.6 + 0.8j), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "goal"), [(["--steps", "200"], -35), pytest.param([], -38, marks=pytest.mark.slow)]
)
def test_the_demo(options, goal, capsys):
    assert main(["demo", *options]) == 0
    output = capsys.readouterr().out
    gain = float(re.search(r"gain scores (\S+) dB", output)[1])
    assert gain == pytest.approx(-19.7, abs=0.05)  # the published figure
    score = re.fullmatch(r"test NMSE: (-\d+\.\d\d) dB, \d+ parameters", output.splitlines()[-1])
    assert float(score[1]) <= goal
