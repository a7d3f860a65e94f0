"""Records of the linear scan and the state-space layers. Each reference goes step by step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pairnn import nn as pnn

from .._record import Record
from .._samples import BATCH, built, pair, real, sample
from ._common import native

Step = Callable[[Tensor, Any], tuple[Tensor, Tensor]]


def _scan(decay: Tensor, x: Tensor, dim: int = 0, initial: Any = 0) -> Tensor:
    states = [initial]
    for a, added in zip(decay.expand_as(x).unbind(dim), x.unbind(dim), strict=True):
        states.append(a * states[-1] + added)
    return torch.stack(states[1:], dim)


def _lru(m: Any) -> Step:
    a = torch.exp(-m.log_damping.exp() + 1j * m.log_frequency.exp())
    B, C = m.log_gain.exp()[:, None] * native(m.B), native(m.C)

    def step(x: Tensor, h: Any) -> tuple[Tensor, Tensor]:
        h = a * h + x @ B.T
        return h @ C.T, h

    return step


def _s4d(m: Any) -> Step:
    A, C = -m.log_damping.exp() + 1j * m.frequency, native(m.C) * (1 if m.pair_input else 2)
    a = torch.exp(m.log_step.exp()[:, None] * A)

    def step(x: Tensor, h: Any) -> tuple[Tensor, Tensor]:
        h = a * h + (a - 1) / A * x[..., None]
        return (C * h).sum(-1), h

    return step


def _selective(m: Any) -> Step:
    A, C = -m.log_damping.exp() + 1j * m.frequency, native(m.C) * (1 if m.pair_input else 2)
    B, down = native(m.B), native(m.step_down)

    def step(x: Tensor, h: Any) -> tuple[Tensor, Tensor]:
        dt = torch.log(1 + torch.exp((x @ down.T).real @ m.step_up.T + m.step_bias))[..., None]
        h = torch.exp(dt * A) * h + dt * (x @ B.T)[..., None, :] * x[..., None]
        return ((x @ C.T)[..., None, :] * h).sum(-1), h

    return step


def _stepwise(step_of: Callable[[Any], Step]) -> Callable[..., tuple[Tensor, Tensor]]:
    def run(m: Any, x: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        step, time, outputs = step_of(m), -2 if m.batch_first else 0, []
        h: Any = 0 if hx is None else hx[0]
        for value in x.to(torch.complex128).unbind(time):
            y, h = step(value, h)
            outputs.append(y if m.pair_input else y.real)
        return torch.stack(outputs, time) + m.D * x, h[None]

    return run


def _record(module: type, step: Callable[[Any], Step], functional: str, *samples: Any) -> Record:
    covers = (f"nn.functional.{functional}",)
    name, reference = f"nn.{module.__name__}", _stepwise(step)
    return Record(
        name, module, reference, samples, covers=covers, matrix_product=True, returns_state=True
    )


def _in_disc(z: Tensor) -> Tensor:
    return z / (0.1 + z.abs())


RECORDS = [
    Record(
        "nn.functional.linear_scan",
        pnn.functional.linear_scan,
        _scan,
        [
            sample(pair(BATCH, 7, 2, domain=_in_disc), pair(BATCH, 7, 2), 1, pair(BATCH, 2)),
            sample(pair(2, domain=_in_disc), pair(12, BATCH, 2)),
            sample(pair(6, domain=_in_disc), pair(BATCH, 6), -1, pair()),
            sample(pair(), pair(1)),
        ],
        returns_state=True,
    ),
    _record(
        pnn.LRU,
        _lru,
        "lru",
        built(3, 5)(pair(5, BATCH, 3), pair(1, BATCH, 5)),
        built(2, 2, batch_first=True, pair_input=False)(real(BATCH, 6, 2), pair(1, BATCH, 2)),
        built(2, 3, batch_first=True)(pair(1, 2)),
    ),
    _record(
        pnn.S4D,
        _s4d,
        "s4d",
        built(3, 4, 0.1, 0.3)(pair(3, BATCH, 3), pair(1, BATCH, 3, 4)),
        built(2, 2, batch_first=True, pair_input=False)(real(BATCH, 67, 2), pair(1, BATCH, 2, 2)),
        built(2, 3, batch_first=True)(pair(1, 2)),
    ),
    _record(
        pnn.SelectiveSSM,
        _selective,
        "selective_ssm",
        built(3, 4, 0.1, 0.3, 2)(pair(5, BATCH, 3), pair(1, BATCH, 3, 4)),
        built(2, 2, batch_first=True, pair_input=False)(real(BATCH, 6, 2), pair(1, BATCH, 2, 2)),
        built(2, 3, batch_first=True)(pair(1, 2)),
    ),
]
