"""What pairnn takes from torch's private API: what it does, and life without it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

import pairnn
from pairnn._core import private
from pairnn.testing._toolchain import Kernels


def test_this_torch_has_every_name():
    pairnn.as_complex(torch.ones(2))  # some are looked for at their first use
    assert private.MISSING == []


def private_names(source):
    """The names with a leading underscore that this source takes from torch."""
    tree, roots, paths = ast.parse(source), {"torch"}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names if alias.name.startswith("torch.")]
        elif isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("torch."):
            paths += [f"{node.module}.{alias.name}" for alias in node.names]
            roots |= {alias.asname or alias.name for alias in node.names}
    chains = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    paths += [x for x in chains if x.partition(".")[0] in roots and "(" not in x]
    return [x for x in paths if any(p[0] == "_" and p[-2:] != "__" for p in x.split("."))]


def test_no_other_file_reaches_into_torch():
    for source in ("torch._C.f()", "from torch.a._b import c", "from torch import a\na._b"):
        assert private_names(source)
    files = set(Path(pairnn.__file__).parent.rglob("*.py")) - {Path(private.__file__)}
    found = {file.name: private_names(file.read_text(encoding="utf-8")) for file in files}
    assert {name: paths for name, paths in found.items() if paths} == {}


def answers(question, *runs):
    """What `question(x)` says in a plain call, and then inside each of `runs`."""
    seen = []

    def look(x):
        seen.append(question(x))
        return x.sin()

    for run in (lambda f, x: f(x), *runs):
        run(look, torch.ones(3, requires_grad=True))
    return seen


def inside(block):
    def run(look, x):
        with block():
            look(x)

    return run


def on_gradient(batched):
    def run(look, x):
        y = x * 2
        y.register_hook(look)
        torch.autograd.grad(y, x, torch.eye(3) if batched else x, is_grads_batched=batched)

    return run


def selectively(which):
    return inside(lambda: checkpoint.create_selective_checkpoint_contexts([])[which])


def in_function(look, x):
    class Looking(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: look(x))

    Looking.apply(x)


@pytest.mark.parametrize(
    ("question", "yes"),
    [
        (private.in_transform, lambda look, x: torch.func.vmap(look)(x)),
        (private.in_forward_ad, inside(forward_ad.dual_level)),
        (private.in_backward_pass, on_gradient(False)),
        (private.dispatch_mode_count, inside(Kernels)),
        (private.function_modes, inside(TorchFunctionMode)),
        (private.maybe_in_custom_function, in_function),
    ],
)
def test_a_question_is_answered(question, yes, monkeypatch):
    passing_on = lambda self, f, types, args=(), kwargs=None: f(*args, **(kwargs or {}))  # noqa: E731
    monkeypatch.setattr(TorchFunctionMode, "__torch_function__", passing_on)
    assert answers(lambda _: bool(question()), yes) == [False, True]


def test_a_batched_gradient_is_told_from_a_plain_one():
    runs = on_gradient(False), on_gradient(True)
    assert answers(private.is_batched_gradient, *runs) == [False, False, True]


def test_selective_checkpointing_is_told_from_other_modes():
    runs = inside(Kernels), selectively(0)
    assert answers(lambda _: private.in_selective_checkpoint(), *runs) == [False, False, True]


def test_calls_can_pass_the_modes():
    x = torch.ones(2)
    with Kernels() as kernels:
        with private.untraced():
            x.sin()
        x.cos()
    assert [name for name, _ in kernels.seen] == ["cos.default"]
    with torch.device("meta"), private.no_interception():
        assert torch.ones(1).is_cpu


def test_the_norms_bases_are_those_of_torchs_layers():
    assert issubclass(torch.nn.SyncBatchNorm, private.BatchNormBase)
    assert issubclass(torch.nn.InstanceNorm1d, private.NormBase)
    assert not issubclass(torch.nn.InstanceNorm1d, private.BatchNormBase)


WITHOUT_ANY = """
import pkgutil, pytest, torch

def gone(name):
    raise AttributeError(name)

pkgutil.resolve_name = gone
import pairnn, pairnn.nn as pnn, pairnn.testing
from pairnn._core import private

assert len(private.MISSING) > 15
layers = pnn.Conv2d(2, 8, 3), pnn.BatchNorm2d(8), pnn.ModReLU(8), pnn.MaxPool2d(2), pnn.Flatten()
network = torch.nn.Sequential(*layers, pnn.Linear(72, 4), pnn.LayerNorm(4), pnn.GRU(4, 4))
z = torch.randn(4, 2, 8, 8, dtype=torch.complex64)
exact = torch.conv2d(z, *map(pairnn.to_complex, layers[0].parameters()))
torch.testing.assert_close(layers[0](z), exact)
network(pairnn.from_complex(z))[0].sum().backward()
assert all(p.grad.isfinite().all() for p in network.parameters())
with pytest.raises(RuntimeError, match="no longer has. Upgrade pairnn"):
    pairnn.as_complex(torch.ones(2))
"""


def test_the_plain_layers_need_none_of_them():
    subprocess.run([sys.executable, "-c", WITHOUT_ANY], check=True)


def test_a_negated_view_shares_memory_and_counts_writes():
    x = torch.ones(2)
    view = private.negated_view(x)
    before = private.write_count(x)
    view.add_(3)
    assert x.tolist() == [-2, -2]
    assert private.write_count(x) > before


def test_the_names_under_which_wrappers_keep_a_module():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.fsdp._common_utils import FSDP_WRAPPED_MODULE

    wrappers = torch.compile(torch.nn.ReLU(), backend="eager"), checkpoint_wrapper(torch.nn.ReLU())
    names = [name for wrapper in wrappers for name, _ in wrapper.named_children()]
    assert (*names, FSDP_WRAPPED_MODULE) == private.WRAPPED_NAMES


def test_a_modules_call_goes_through_one_method():
    kind = type("Kind", (torch.nn.Module,), {private.CALL_WITH_HOOKS: lambda self, x: x + 1})
    assert kind()(1) == 2
    setattr(module := kind(), private.COMPILED_CALL, lambda x: x + 2)
    assert module(1) == 3
