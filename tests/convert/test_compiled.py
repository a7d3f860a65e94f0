"""A compiled converted model follows Python's state, or runs in eager mode."""

import copy
import gc
import itertools
import random
import sys
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from real_models import Apply
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn.convert import complexify, from_native

pytestmark = pytest.mark.slow
GAIN, TABLE, LOG, CACHE = 1.0, {"deep": [SimpleNamespace(gain=1.0)]}, [], {}
ARRAY, TENSOR = np.ones(1), torch.ones(())


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Settings:
    gain = 1.0


def gain():
    return GAIN * TABLE["deep"][0].gain * Settings.gain * float(ARRAY[0]) * TENSOR


def tuned(m, x):
    for layer in m.layers:
        x = layer(x)
    return x * gain() * CACHE.setdefault(type(x).__name__, 1.0) * m.options.inner.gain


def counting_graphs():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return graphs, backend


@pytest.mark.parametrize("convert", [complexify, from_native])
def test_a_change_to_anything_that_it_can_reach_compiles_it_again(convert, monkeypatch):
    options = SimpleNamespace(inner=SimpleNamespace(gain=1.0))
    real = Apply(tuned, layers=nn.ModuleList([nn.Tanh()]), options=options)
    z = pairnn.randn(3)
    model = convert(real, pairnn.real(z) if convert is complexify else pairnn.to_complex(z))
    graphs, backend = counting_graphs()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "GAIN", 2.0),
        lambda: monkeypatch.setattr(TABLE["deep"][0], "gain", 3.0),
        lambda: monkeypatch.setattr(Settings, "gain", 5.0),
        lambda: np.negative(ARRAY, out=ARRAY),
        lambda: TENSOR.neg_(),
        lambda: model.layers.append(copy.deepcopy(model.layers[0])),
        lambda: setattr(model.options.inner, "gain", 7.0),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert_close([compiled(z), compiled(z)], [model(z)] * 2)
        assert len(graphs) == count


def test_neither_a_namesake_of_an_attribute_nor_a_graph_holds_on_to_it(monkeypatch):
    monkeypatch.setitem(globals(), "layers", 0)
    model = complexify(Apply(lambda m, x: m.layers(x), layers=nn.Tanh()), torch.ones(3))
    graphs, backend = counting_graphs()
    for step in range(3):
        monkeypatch.setitem(globals(), "layers", step)
        torch.compile(model, fullgraph=True, backend=backend)(torch.ones(3, 2))
    assert len(graphs) == 1
    twin, alive = copy.deepcopy(model), weakref.ref(model)
    assert_close(twin(torch.ones(3, 2)), torch.ones(3).tanh())
    del model
    graphs.clear(), torch.compiler.reset(), gc.collect()
    assert alive() is None


def bump(x):
    global GAIN
    GAIN += 1
    return x * GAIN


EFFECTS = {
    "random": lambda m, x: x * random.random(),
    "coin": lambda m, x: x if random.random() < 0.5 else -x,
    "numpy": lambda m, x: x * np.random.rand(),
    "own generator": lambda m, x: x * m.generator.random(),
    "global": lambda m, x: bump(x),
    "list": lambda m, x: LOG.append(1) or x * len(LOG),
    "dict": lambda m, x: x * CACHE.setdefault(len(CACHE), len(CACHE)),
    "tensor": lambda m, x: x * TENSOR[None].add_(1),
    "object": lambda m, x: setattr(m.box, "n", m.box.n + 1) or x * m.box.n,
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_call_with_an_effect_has_it_once_each_time(effect):
    def run(wrap):
        global GAIN
        real = Apply(EFFECTS[effect], generator=np.random.default_rng(0), box=SimpleNamespace(n=0))
        model = wrap(from_native(real))
        random.seed(0), np.random.seed(0), LOG.clear(), CACHE.clear(), TENSOR.fill_(1)
        GAIN = 1.0
        return [model(torch.ones(3, 2)) for _ in range(4)]

    assert_close(run(lambda m: torch.compile(m, backend="aot_eager")), run(lambda m: m))


def test_fullgraph_says_why_it_cannot_be_had():
    model = from_native(lambda z: z * time.time())
    with pytest.raises(Exception, match="runs in eager mode: it calls time"):
        torch.compile(model, fullgraph=True, backend="aot_eager")(torch.ones(2))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="a count warns when it is copied")
def test_an_effect_that_cannot_be_undone_is_refused():
    model = from_native(Apply(lambda m, x: x * next(m.count), count=itertools.count()))
    with pytest.raises(Exception, match="a trace cannot undo"):
        torch.compile(model, backend="aot_eager")(torch.ones(2))


def test_a_hook_that_collects_features_gets_values():
    model, z, seen = complexify(nn.Sequential(nn.ReLU()), torch.ones(3)), pairnn.randn(3), []
    compiled = torch.compile(model, backend="aot_eager")
    compiled(z)
    model[0].register_forward_hook(lambda m, args, output: seen.append(output))
    compiled(z), compiled(-z)
    assert_close(seen, [z.relu(), (-z).relu()])


@pytest.mark.parametrize("convert", [complexify, from_native])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_buffer_turns_complex_in_a_graph(convert, in_place):
    def forward(m, x):
        if len(x) > 2 and in_place and convert is complexify:
            m.total.add_(x[0])
        elif len(x) > 2:
            m.total = m.total + x[0]
        return x - m.total

    real, z = Apply(forward), pairnn.randn(3, 2)
    real.register_buffer("total", torch.zeros(2))
    model = convert(real, pairnn.real(z[:2]) if convert is complexify else pairnn.to_complex(z[:2]))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for count in (1, 2, 3):
        compiled(z)
        assert_close(model.total, count * z[0])


def recurrent(m, x):
    m.h = 1 * x if m.h is None else m.h.relu().add_(x)
    return m.h.sigmoid()


@pytest.mark.parametrize(
    "real",
    [Apply(recurrent, h=None), Apply(lambda m, x: m.rnn(x)[0], rnn=nn.RNN(3, 3))],
    ids=["complex attribute", "recurrent layer"],
)
def test_what_a_graph_cannot_hold_runs_in_eager_mode(real):
    model, z = complexify(real, torch.randn(2, 3)), pairnn.randn(2, 3)
    twin, compiled = copy.deepcopy(model), torch.compile(model, backend="aot_eager")
    for run in (compiled, compiled, model, compiled):
        assert_close(run(z), twin(z))
