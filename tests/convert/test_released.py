"""Converted models give the first release's answers, on complex input and with complex weights.

A sum of squares is the exception: only a model from an older file keeps the sum of z^2, which
`test_a_file_keeps_the_rules_that_it_was_made_with` in zoo/test_libraries.py holds it to.

The release itself wrote tests/data/released.json. To add a case, have it write that too:

    git worktree add /tmp/released d181690
    PYTHONPATH=/tmp/released:tests/helpers python tests/convert/test_released.py
"""

import json
from pathlib import Path

import pinned_native
import pinned_real
import pytest
import torch
from pins import differences
from torch import nn

import pairnn
from pairnn import nn as pnn

PINNED = Path(__file__).parents[1] / "data" / "released.json"
CASES = pinned_real.cases() | pinned_native.cases()
SLOW = [f"load: {name}" for name in pinned_real.LARGE_FILES]


@pytest.fixture(scope="module")
def pinned():
    return json.loads(PINNED.read_text())


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_the_answer_is_the_releases(name, pinned):
    assert differences(CASES[name](), pinned[name]) == {}


def test_no_case_was_dropped(pinned):
    assert pinned.keys() <= CASES.keys()


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("nn.Tanh()", {nn.Tanh: lambda layer: pnn.Tanh()}),
        ("(x.square(), torch.square(x, ))", {torch.square: lambda z: z * z}),
    ],
)
def test_a_rule_that_differs_only_on_complex_input_is_noticed(name, rules, pinned):
    name = f"complexify: {name}"
    assert "eval output" in differences(CASES[name](rules=rules), pinned[name])


def pin_new_cases():
    """Add the cases that the file lacks, and leave the others as they were written."""
    if Path(pairnn.__file__).parents[1] == Path(__file__).resolve().parents[2]:
        raise SystemExit("This is the code under test. Put the release on PYTHONPATH.")
    torch.manual_seed(0)
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    for name, case in CASES.items():
        if name not in pinned:
            pinned[name] = case()
            lines = [
                f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in pinned.items()
            ]
            PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    pin_new_cases()
