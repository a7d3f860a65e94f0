"""The selective scan, a block of steps at a time, on torch's complex kernels.

Only the state between blocks is kept, and the backward pass computes each block's states again.
They would be `state_size` times as large as the input, and on a CPU a block stays in the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core.backward import through_formula
from ..._core.layout import view_complex
from ..._core.paths import is_plain_backward
from ..._core.precision import no_autocast
from ..._core.types import Pair, RealTensor
from ..blocks import joined
from .composed import sweep

Formula = Callable[..., tuple[Pair, Pair]]

CPU_BLOCK, OTHER_BLOCK = 1 << 18, 1 << 24  # in states


def _block(A: Tensor, step: Tensor, u: Tensor, B: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    """The decays, with a 1 at each end, and the states, beginning with `h`."""
    dt = F.pad(step, (0, 0, 0, 0, 1, 1))[..., None]
    # torch's complex exponential is not vectorised, and takes ten times as long as these.
    size, phase = (dt * A.real.contiguous()).exp_(), dt * A.imag.contiguous()
    decay = torch.complex(phase.cos().mul_(size), phase.sin_().mul_(size))
    states = h.new_empty(len(u) + 1, *h.shape)
    states[0] = h
    torch.mul(u[..., None], B[:, :, None], out=states[1:])
    sweep(decay[:-1], states, reverse=False)
    return decay, states


def _spans(length: int, h: Tensor) -> list[slice]:
    steps = max(8, (CPU_BLOCK if h.is_cpu else OTHER_BLOCK) // h.numel())
    return [slice(start, start + steps) for start in range(0, length, steps)]


class Selective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, step: RealTensor, *pairs: Pair) -> tuple[Pair, Pair]:
        A, u, B, C, h = [view_complex(x.contiguous()) for x in pairs]
        y, starts = u.new_empty(u.shape), []
        for at in _spans(len(u), h):
            starts.append(h)
            states = _block(A, step[at], u[at], B[at], h)[1]
            h = states[-1].clone()
            torch.sum(states[1:].mul_(C[at, :, None]), -1, out=y[at])
        ctx.save_for_backward(step, *pairs, *starts)
        ctx.formula = formula
        return torch.view_as_real(y).detach(), torch.view_as_real(h).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Pair) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        (step, *pairs), starts = saved[:6], saved[6:]
        if not all(map(is_plain_backward, grads)):
            return through_formula(
                ctx, lambda _, *t: joined(ctx.formula(*t)), (None, *saved[:6]), joined(grads)
            )
        # As in the plain scan, every complex gradient is held as its conjugate until the end.
        A, u, B, C, h = [view_complex(x.contiguous()) for x in pairs]
        d_y, d_h = [view_complex(grad).conj_physical().contiguous() for grad in grads]
        d_step, d_u, d_B, d_C = [x.new_empty(x.shape) for x in (step, u, B, C)]
        d_A = torch.zeros_like(A)
        with no_autocast(step):
            for at, start in reversed(list(zip(_spans(len(u), h), starts, strict=True))):
                decay, states = _block(A, step[at], u[at], B[at], start)
                d_states, spare = torch.empty_like(states), torch.empty_like(states[1:])
                d_states[0], g = 0, d_states[1:]
                torch.mul(d_y[at, ..., None], C[at, :, None], out=g)[-1].add_(d_h)
                sweep(decay[1:], d_states, reverse=True)
                d_h = d_states[0].clone()
                d_C[at] = torch.mul(states[1:], d_y[at, ..., None], out=spare).sum(-2)
                d_B[at] = torch.mul(g, u[at, ..., None], out=spare).sum(-2)
                d_u[at] = torch.mul(g, B[at, :, None], out=spare).sum(-1)
                d_exponent = g.mul_(decay[1:-1]).mul_(states[:-1])
                d_step[at] = torch.mul(d_exponent, A, out=spare).sum(-1).real
                d_A += d_exponent.mul_(step[at, ..., None].to(A.dtype)).sum((0, 1))
        d_pairs = [torch.view_as_real(d.conj_physical_()) for d in (d_A, d_u, d_B, d_C, d_h)]
        return None, d_step, *d_pairs
