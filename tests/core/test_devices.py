"""Where accelerators differ from the CPU, with stand-ins for them."""

import copy
import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pairnn
from pairnn import nn as pnn
from pairnn._core import devices, layout
from pairnn._core.trees import leaves
from pairnn.convert import ConversionError
from pairnn.convert._complexify import check as _check
from pairnn.nn.functional import _avg_pool, _conv
from pairnn.testing import Record, _registry, _support, check, pair, sample, table


class Calls(TorchDispatchMode):
    """The arguments of the kernels whose names hold a word."""

    def __init__(self, word):
        super().__init__()
        self.word, self.seen = word, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if self.word in func.__name__:
            self.seen.append(args)
        return func(*args, **(kwargs or {}))


def both_passes(layer, shape, word, device="cpu"):
    x = torch.randn(shape, device=device).movedim(1, -2).contiguous().movedim(-2, 1)
    with Calls(word) as calls:
        y = layer(x.requires_grad_())
        y.backward(torch.ones_like(y))
    assert len(calls.seen) == 2
    return calls.seen


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize(("ceil", "count"), list(itertools.product([False, True], repeat=2)))
def test_an_accelerator_never_gets_a_padded_channels_last_average(rank, ceil, count):
    pool = getattr(pnn, f"AvgPool{rank}d")(3, 2, 1, ceil, count)
    _, backward = both_passes(pool, (2, 3, *[6] * rank, 2), "avg_pool", "meta")
    _, x, _, _, padding, *_ = backward
    assert x.stride(-1) == 1 or not any(padding)


def records(*words):
    return [r for r in table().values() if any(word in r.name for word in words)]


@pytest.mark.parametrize("record", records("AvgPool", "avg_pool"), ids=lambda r: r.name)
def test_the_ways_around_that_fault_give_the_same_averages(record, monkeypatch):
    monkeypatch.setattr(_avg_pool, "_misplaces_padding", lambda window, x: any(window[2]))
    with pairnn.backend("formula"):
        check(record, "gradients", "empty_batch", dtype=torch.float32)


@pytest.fixture
def standard_order(monkeypatch):
    for module in (layout, _conv):
        monkeypatch.setattr(module, "suits_channels_last", lambda x: False)
    with pairnn.backend("formula"):
        yield


@pytest.mark.parametrize(
    ("layer", "sizes", "word"),
    [
        (pnn.Conv1d(3, 4, 3), (6,), "convolution"),
        (pnn.Conv2d(3, 4, 3), (6, 5), "convolution"),
        (pnn.ConvTranspose3d(3, 4, 1), (3, 4, 5), "convolution"),
        (pnn.AvgPool2d(2), (6, 4), "avg_pool"),
        (pnn.AdaptiveAvgPool2d(2), (6, 5), "avg_pool"),
    ],
)
@pytest.mark.usefixtures("standard_order")
def test_mps_gets_the_standard_order_in_both_passes(layer, sizes, word):
    for x in leaves(both_passes(layer, (2, 3, *sizes, 2), word)):
        assert x.stride() == torch.empty(x.shape).stride()


@pytest.mark.parametrize("record", records("nn.Conv", "AvgPool", "Upsample"), ids=lambda r: r.name)
@pytest.mark.usefixtures("standard_order")
def test_the_standard_order_gives_the_same_results(record):
    check(record, "gradients", "empty_batch", dtype=torch.float32)


class OnMps(torch.Tensor):
    """Says that it is on MPS, and like such a tensor refuses float64 and the CPU's tensors."""

    device = torch.device("mps")

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.Tensor.cpu:
            return args[0].as_subclass(torch.Tensor)
        result = super().__torch_function__(func, types, args, kwargs)
        if func is not torch.Tensor.as_subclass:
            with torch._C.DisableTorchFunctionSubclass():
                if any(x.dtype == torch.float64 for x in leaves(result)):
                    raise TypeError("MPS has no float64")
        return result

    def __deepcopy__(self, memo):
        return self.detach().clone()


def test_only_mps_is_denied_channels_last():
    assert not layout.suits_channels_last(torch.ones(1).as_subclass(OnMps))
    assert layout.suits_channels_last(torch.ones(1, device="meta"))


class Shuffled(torch.nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.linear = copy.deepcopy(linear)
        for name, x in linear.named_parameters():
            setattr(self.linear, name, torch.nn.Parameter(x.detach().as_subclass(OnMps)))
        self.order = torch.tensor([1, 0]).as_subclass(OnMps)

    def forward(self, x):
        return self.linear(x).index_select(0, self.order.to("mps"))


def test_complexify_checks_on_the_cpu_where_there_is_no_float64():
    real, x = torch.nn.Linear(3, 4), torch.randn(2, 3)
    converted = pairnn.convert.complexify(real, x, readout=None)
    check = _check.Check(Shuffled(real), _check.Example((x.as_subclass(OnMps),), {}))
    assert check.verify(Shuffled(converted)) < 1e-12
    converted.bias.data += 1e-6
    with pytest.raises(ConversionError, match="the output of linear differs"):
        check.verify(Shuffled(converted))


def test_checks_pass_over_float64_where_there_is_none(monkeypatch):
    def narrow(z):
        assert z.dtype != torch.float64
        return z.clone()

    monkeypatch.setattr(_registry, "has_float64", lambda device: False)
    record = Record("narrow", narrow, lambda z: z, [sample(pair(3))])
    check(record, "values", "second_order")
    findings = _support.examine(record, torch.device("cpu"))
    assert [f.status for f in findings] == ["works", "works", "works", "n/a"]


def precision_flags():
    def read(name):
        try:
            return eval(f"torch.{name}")
        except RuntimeError:
            return "contradicted"

    newer = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv"]
    older = ["backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32"]
    names = *older, "get_float32_matmul_precision()"
    return [*map(read, names), *[read(f"backends.{name}.fp32_precision") for name in newer]]


@pytest.mark.filterwarnings("ignore:Please use the new API")
@pytest.mark.parametrize(
    "setting",
    [
        "backends.cudnn.allow_tf32 = True",
        "backends.cuda.matmul.allow_tf32 = True",
        "set_float32_matmul_precision('medium')",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.conv.fp32_precision = 'tf32'",
        "backends.cudnn.allow_tf32 = True; torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    ],
)
def test_checks_turn_tf32_off_however_it_was_set_and_put_it_back(setting):
    seen = []
    spy = Record(
        "spy", lambda z: seen.append(precision_flags()) or -z, torch.neg, [sample(pair(3))]
    )
    with devices.full_precision():  # for the other tests' sake
        exec(f"torch.{setting}")
        before = precision_flags()
        check(spy, "values")
        assert {f.status for f in _support.examine(spy, torch.device("cpu"))} == {"works"}
        assert precision_flags() == before
    assert len(seen) == 12
    assert all(flags == [False, False, "highest", *["ieee"] * 5] for flags in seen)
