"""Public packages' models, unmodified, through `from_native`."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
MODELS = runpy.run_path(str(ROOT / "benchmarks" / "public_models.py"))["MODELS"]


def check(*names):
    # In a process of its own, since importing these packages changes torch's global settings.
    command = [sys.executable, "-m", "benchmarks.public", "--check", *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "field",
    [
        pytest.param(field, marks=pytest.mark.slow if field == "MRI" else pytest.mark.sweep)
        for field in sorted({model.field for model in MODELS})
    ],
)
def test_they_are_right_in_eager_mode_compiled_and_in_onnx_runtime(field):
    check(*[model.name for model in MODELS if model.field == field])


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_a_package_of_scripted_functions():
    check("NUFFT and adjoint")
