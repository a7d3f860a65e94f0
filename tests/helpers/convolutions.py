"""Convolutions described as data, and a way to run one by a chosen algorithm."""

import random
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from hypothesis import strategies as st

import pairnn.nn.functional as F
from pairnn._kernels import library
from pairnn._kernels.conv import choice, plan


class Layer(NamedTuple):
    sources: int  # in one group, as are the targets
    targets: int
    kernel: tuple
    size: tuple
    batch: int = 2
    transposed: bool = False
    options: tuple = ()

    def tensors(self):
        groups = dict(self.options).get("groups", 1)
        rows, columns = (self.sources, self.targets)[:: 1 if self.transposed else -1]
        shapes = (
            (self.batch, groups * self.sources, *self.size),
            (groups * rows, columns, *self.kernel),
            (groups * self.targets,),
        )
        return [torch.randn(*shape, 2) for shape in shapes]

    def __call__(self, x, weight, bias):
        name = f"conv{'_transpose' * self.transposed}{len(self.size)}d"
        module = F if x.ndim == len(self.size) + 3 else torch
        return getattr(module, name)(x, weight, bias, **dict(self.options))


def layer(sources, targets, kernel, size, batch=2, transposed=False, **options):
    return Layer(sources, targets, kernel, size, batch, transposed, tuple(options.items()))


@st.composite
def layers(draw, algorithm):
    tiled, rank = algorithm == "conv_tiled", draw(st.integers(1, 3))
    channels = st.sampled_from([1, 2, 3, 7, 8, 10, 20, 33, 50, 70][: 6 if rank == 3 else None])
    sources, targets = (1, 1) if algorithm == "conv_depthwise" else draw(st.tuples(*[channels] * 2))
    targets = 1 + targets % 4 if algorithm == "conv_narrow" else targets
    groups = draw(
        st.sampled_from([2, 3, 8, 11, 17] if algorithm == "conv_depthwise" else [1, 1, 2])
    )
    transposed, axes, long_axis = draw(st.booleans()), [], draw(st.integers(0, rank - 1))
    for axis in range(rank):
        taps = draw(st.integers(1, (70, 8, 5)[rank - 1] if tiled else 4))
        stride = draw(st.sampled_from([1, 1, 2, 2, 3, 4][: 4 if rank == 3 else None]))
        taps = max(taps, stride + 1) if tiled and axis == long_axis else taps
        dilation, padding = draw(st.sampled_from([1, 1, 2, 3])), draw(st.integers(0, 3))
        extra = draw(st.integers(0, stride - 1))
        reach = dilation * (taps - 1) - 2 * padding
        least = max(1, 1 - reach // stride if transposed else 1 + reach)
        size = least + draw(st.integers(0, (60, 12, 5)[rank - 1]))
        axes.append((taps, size, stride, padding, dilation, extra))
    kernel, size, stride, padding, dilation, extra = zip(*axes, strict=True)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options |= {"output_padding": extra} if transposed else {}
    return layer(sources, targets, kernel, size, draw(st.integers(1, 3)), transposed, **options)


def name_of(way):
    return way if isinstance(way, str) else "conv_tiled"


@contextmanager
def forced(way, variant, threads=1, seed=0):
    """Yields the names of the convolutions that run, once the block has ended.

    `way` is an algorithm, whose tiles `seed` then cuts, or else the tiles' cuts or their points.
    """

    def choose(problem):
        if name_of(way) != "conv_tiled":
            return choice.Choice(way)
        if isinstance(way[0], choice.Cut):
            return choice.Choice("conv_tiled", way)
        tiled = [c for c in choice.candidates(problem) if c.algorithm == "conv_tiled"]
        if isinstance(way, str):
            return random.Random(seed).choice(tiled)
        return next(c for c in tiled if [cut.points for cut in c.cuts] == [1, 1, *way][-3:])

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    plan.plan.cache_clear()
    try:
        chosen = mock.patch.object(choice, "choose", choose)
        with chosen, library.variant(variant), library.watch() as names:
            yield names
        names[:] = [name for name in names if name != "transpose"]
    finally:
        plan.plan.cache_clear()
        torch.set_num_threads(before)


def both_passes(function, tensors, grad, wanted):
    tensors = [x.detach().requires_grad_(w) for x, w in zip(tensors, wanted, strict=True)]
    output = function(*tensors)
    return [output, *torch.autograd.grad(output, [x for x in tensors if x.requires_grad], grad)]


def complex128(x):
    return torch.view_as_complex(x.double().contiguous())
