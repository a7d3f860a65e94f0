"""Shared by the tests and the docstrings' examples."""

import os

import pytest
import torch

import pairnn
from pairnn._kernels.gpu import trial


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


@pytest.fixture
def on_triton(device):
    """Run the test on the Triton back end, where that can run."""
    if not trial.INSTALLED or not (device.type == "cuda" or trial.INTERPRETED):
        pytest.skip("needs Triton, with --device cuda or TRITON_INTERPRET=1")
    with pairnn.backend("triton"):
        yield


@pytest.fixture(autouse=True)
def _seed_and_names(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(torch=torch, pairnn=pairnn, pnn=pairnn.nn)
