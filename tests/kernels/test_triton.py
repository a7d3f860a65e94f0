"""The Triton back end's choice, its check at first use, and its operators."""

import subprocess
import sys
import warnings

import pytest
import torch
from torch.testing import assert_close

import pairnn
from pairnn._kernels.dispatch import kernel
from pairnn._kernels.gpu import attempt, launch, launches, launching, trial, use_triton

triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("on_triton")]
FACTOR = {}


@triton.jit
def _times(x, y, count, factor):
    at = tl.arange(0, 16)
    tl.store(y + at, tl.load(x + at, at < count).to(tl.float32) * factor, at < count)


@kernel(fake=lambda x, name: x.new_empty(x.shape))
def _toy(x: torch.Tensor, name: str) -> torch.Tensor:
    y = x.new_empty(x.shape)
    launch(_times, 1, x.contiguous(), y, x.numel(), FACTOR[name])
    return y


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return _toy(x, "forward")

    @staticmethod
    def backward(ctx, grad):
        return _toy(grad, "backward")


def twice(x):
    if use_triton("toy", x):
        with attempt():
            return Twice.apply(x)
    return x + x


@pytest.fixture
def x(monkeypatch, device):
    monkeypatch.setitem(trial.FAMILIES, "toy", lambda sample: [(twice, sample(5, 2))])
    monkeypatch.setattr(trial, "_verdicts", {})
    monkeypatch.setattr(launching, "_broken", set())
    monkeypatch.setattr(launching, "lacks_tools", False)
    FACTOR.update(forward=2.0, backward=2.0)
    return torch.randn(3, 2, device=device)


def launched(function, x):
    with launches() as names:
        assert_close(function(x), 2 * x)
    return len(names)


def test_a_family_is_tried_once_for_each_dtype(x):
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert [launched(twice, z) for z in (x, x, x.half(), x.double())] == [3, 1, 3, 0]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["forward", "backward"])
@pytest.mark.parametrize("factor", [2.1, float("nan"), None], ids=["wrong", "nan", "broken"])
def test_a_bad_kernel_warns_once_and_stays_off(x, name, factor):
    FACTOR[name] = factor
    with pytest.warns(RuntimeWarning, match="kernels for toy failed their check"):
        assert_close(twice(x), 2 * x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert launched(twice, x) == 0


def raising(error):
    def start(*_, **__):
        raise error

    return start


@pytest.mark.parametrize("tried", [False, True], ids=["on trial", "later"])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        MemoryError(),
    ],
    ids=["torch", "triton", "host"],
)
def test_a_lack_of_memory_is_not_remembered(x, error, tried, monkeypatch):
    if tried:
        twice(x)
    with monkeypatch.context() as patch:
        patch.setattr(launching, "start", raising(error))
        assert launched(twice, x) == 0
    assert launched(twice, x) == (1 if tried else 3)


def test_a_later_failure_costs_only_its_own_variant(x, monkeypatch):
    twice(x), twice(x.half())
    with monkeypatch.context() as patch:
        patch.setattr(launching, "start", raising(RuntimeError("ptxas failed")))
        with pytest.warns(RuntimeWarning, match="ptxas failed"):
            twice(x)
    assert [launched(twice, x), launched(twice, x.half())] == [0, 1]


@pytest.mark.parametrize("tool", ["a C compiler", "Python.h"])
def test_a_missing_tool_is_named_once_with_the_cure(x, tool, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", sys.executable if tool == "Python.h" else str(tmp_path / "cc"))
    monkeypatch.setattr(launching.sysconfig, "get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr(launching, "start", raising(subprocess.CalledProcessError(1, "cc")))
    with pytest.warns(RuntimeWarning, match=f"needs {tool}.*apt install") as caught:
        assert not any([launched(twice, x), launched(twice, x.half()), use_triton("modrelu", x)])
    assert len(caught) == 1
    assert "report" not in str(caught[0].message)


@pytest.mark.parametrize("name", ["auto", "cpu", "composed", "formula"])
def test_other_back_ends(x, name):
    with pairnn.backend(name):
        assert bool(launched(twice, x)) == (name == "auto" and x.is_cuda)


def test_trials_are_put_off_during_a_backward_pass(x):
    x.requires_grad_().register_hook(twice)
    with launches() as names:
        x.sum().backward()
    assert not names
    assert (x.grad == 2).all()


def test_the_first_use_may_be_under_the_compiler(x):
    compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
    assert [launched(compiled, x), launched(compiled, x)] == [3, 1]


AFTER_THE_MAIN_THREAD = """
import sys, threading, torch, pairnn
assert "triton" not in sys.modules

def work():
    threading.main_thread().join()
    with pairnn.backend("triton"):
        print(pairnn.abs(torch.tensor([3.0, 4.0], device=sys.argv[1])).item())

threading.Thread(target=work).start()
"""


def test_triton_is_imported_at_first_use_which_may_follow_the_main_thread(device):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", AFTER_THE_MAIN_THREAD]
    done = subprocess.run([*command, str(device)], check=True, capture_output=True, text=True)
    assert done.stdout == "5.0\n", done.stderr
