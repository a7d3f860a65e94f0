"""The calls by which Triton's kernels for norms, activations and pools prove themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from ..._core.types import Pair
from ..._kernels.gpu import Sample, Trial, trials
from ..._tensor import modulus
from ._activation import cardioid, cprelu, modrelu, ratio_mask, siglog, zrelu
from ._batch_norm import batch_norm, update_running
from ._max_pool import adaptive_max_pool1d, max_pool2d
from ._norm import group_norm, layer_norm, rms_norm


def _image(sample: Sample) -> Pair:
    """Six channels, last in memory, with values for two programs of several tiles."""
    return sample(2, 13, 15, 6, 2).movedim(-2, 1)


def _alone(function: Callable[[Pair], Tensor], sample: Sample) -> Iterator[Trial]:
    yield function, _image(sample)


for _function in (modulus.abs, modulus.magnitude, modulus.sgn, cardioid, ratio_mask, siglog, zrelu):
    trials(_function.__name__)(partial(_alone, _function))


@trials("modrelu")
def _modrelu(sample: Sample) -> Iterator[Trial]:
    yield modrelu, _image(sample), sample(6)


@trials("cprelu")
def _cprelu(sample: Sample) -> Iterator[Trial]:
    yield cprelu, sample(9, 3, 37, 2), sample(3, 2)


@trials("max_pool")
def _max_pool(sample: Sample) -> Iterator[Trial]:
    yield max_pool2d, _image(sample), 3, 1, 1
    yield adaptive_max_pool1d, sample(1, 3, 601, 2), 2


@trials("channel_norm")
def _channel_norm(sample: Sample) -> Iterator[Trial]:
    whiten = partial(batch_norm, training=True, crelu=True)
    yield whiten, _image(sample), None, None, sample(6, 2, 2).float(), sample(6, 2).float()
    yield partial(group_norm, mode="split"), sample(1, 6, 523, 2), 2, sample(6, 2), sample(6, 2)
    running = sample(6, 2).detach(), sample(6).detach().exp()
    yield partial(batch_norm, mode="circular"), _image(sample), *running


@trials("layer_norm")
def _layer_norm(sample: Sample) -> Iterator[Trial]:
    rows = sample(35, 67, 2)
    yield partial(layer_norm, mode="whiten"), rows, (67,), sample(67, 2, 2), sample(67, 2)
    yield rms_norm, rows, (67,), None, 1e-5


@trials("update_running")
def _update_running(sample: Sample) -> Iterator[Trial]:
    def updated(*tensors: Tensor) -> tuple[Tensor, ...]:
        running_mean, running_var = tensors[0].clone(), tensors[1].clone()
        update_running(running_mean, running_var, tensors[2], tensors[3], 5, 0.3, by_sample=True)
        return running_mean, running_var

    shapes = (6, 2), (6, 2, 2), (3, 6, 2), (3, 6, 2, 2)
    yield updated, *(sample(*shape).detach() for shape in shapes)
