"""Shared by the tests and the docstrings' examples."""

import os
from dataclasses import replace

import pytest
import torch

import pairnn
from pairnn._kernels.gpu import trial

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report its use

# The search for examples imports every module, and these need Triton.
collect_ignore_glob = [] if trial.INSTALLED else ["pairnn/_kernels/gpu/*"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that the operations run on")


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)  # the workers already fill the cores
    # TF32 keeps 10 bits of a float32 convolution, and the tests ask for 1e-5.
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def _quick_interpreter():
    """Triton's interpreter patches its whole language at each call of a helper. Once is enough.

    It also works out whether each integer overflows, and then drops the answer.
    """
    if trial.INSTALLED and trial.INTERPRETED:
        from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

        interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)
        patching_call, seen = InterpretedFunction.__call__, set()

        def call(self, *args, **kwargs):
            if self in seen:
                return self.rewrite()(*args, **kwargs)
            seen.add(self)
            return patching_call(self, *args, **kwargs)

        InterpretedFunction.__call__ = call


@pytest.fixture
def on_triton(device, _quick_interpreter):
    """Run the test on the Triton back end, where that can run."""
    if not trial.INSTALLED or not (device.type == "cuda" or trial.INTERPRETED):
        pytest.skip("needs Triton, with --device cuda or TRITON_INTERPRET=1")
    with pairnn.backend("triton"):
        yield


@pytest.fixture(autouse=True)
def _seed_and_names(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(torch=torch, pairnn=pairnn, pnn=pairnn.nn)
