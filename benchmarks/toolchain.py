"""Try PyTorch's tools on one small network, with native complex parameters and with pairnn's."""

from __future__ import annotations

import argparse
import copy
import logging
import re
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import safetensors.torch
import torch
from torch import Tensor, distributed, nn, optim
from torch._inductor.utils import run_and_get_code
from torch.distributed.fsdp import fully_shard

import pairnn
import pairnn.nn as pnn

from .report import replace_block, table


class Net(nn.Module):
    """A convolution and a linear layer, then real parameters. Either kind takes a pair tensor."""

    def __init__(self, native: bool) -> None:
        super().__init__()
        layers, dtype = (nn, torch.complex64) if native else (pnn, torch.float32)
        self.conv, self.linear = (
            layers.Conv1d(2, 3, 3, dtype=dtype),
            layers.Linear(6, 4, dtype=dtype),
        )
        self.head, self.native = nn.Linear(8, 1), native

    def forward(self, x: Tensor) -> Tensor:
        if self.native:
            return self.head(
                torch.view_as_real(self.linear(self.conv(pairnn.to_complex(x)))).flatten(-2)
            )
        return self.head(self.linear(self.conv(x)).flatten(-2))


class NoEffect(Exception):
    """The tool ran, and did not do its job."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoEffect(otherwise)


def backward(net: nn.Module, x: Tensor) -> nn.Module:
    net(x).square().mean().backward()
    return net


def step(make: Callable[..., optim.Optimizer], net: Net, x: Tensor, fold: bool = False) -> None:
    weight = net.linear.weight
    if fold:
        pnn.utils.fold_parameters(net)
    before = weight.detach().clone()
    backward(net, x)
    make([weight], lr=0.1).step()
    require(not torch.equal(weight, before), "no update")


def sparse_adam(net: Net, x: Tensor) -> None:
    make = partial(nn.Embedding, dtype=torch.complex64) if net.native else pnn.Embedding
    rows = make(4, 3, sparse=True)
    rows(torch.tensor([1])).abs().sum().backward()
    optim.SparseAdam(rows.parameters()).step()


def grad_scaler(net: Net, x: Tensor) -> None:
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(net(x).square().mean()).backward()
    scaler.step(optim.Adam(net.parameters()))


def autocast(net: Net, x: Tensor) -> None:
    with torch.autocast("cpu", torch.bfloat16):
        y = net.conv(pairnn.to_complex(x) if net.native else x)
    require(y.dtype == torch.bfloat16, "stays in complex64")


def cast(method: str, net: Net, x: Tensor) -> None:
    before = net.conv.weight.dtype
    require(getattr(net, method)().conv.weight.dtype != before, "skips the parameters")


def to_float32(net: Net, x: Tensor) -> None:
    before = net.conv.weight.nbytes
    require(net.to(torch.float32).conv.weight.nbytes == before, "drops the imaginary part")


def weight_norm(net: Net, x: Tensor) -> None:
    nn.utils.parametrizations.weight_norm(net.linear)
    backward(net, x)


def inductor(net: Net, x: Tensor) -> None:
    torch.compiler.reset()
    _, code = run_and_get_code(backward, torch.compile(net, fullgraph=True), x)
    require("complex" not in "".join(code), "falls back on eager kernels")


def complex_wrapper(net: Net, x: Tensor) -> None:
    """Since 2.14, torch can rewrite a compiled graph's complex operations as real ones."""
    with torch._functorch.config.patch(enable_complex_wrapper=True):
        torch.compiler.reset()
        twin, compiled = copy.deepcopy(net), torch.compile(net, fullgraph=True)
        _, code = run_and_get_code(backward, compiled, x)
    for ours, expected in zip(net.parameters(), backward(twin, x).parameters(), strict=True):
        require(torch.allclose(ours.grad, expected.grad, atol=1e-4), "wrong gradients")
    # For floats, Inductor never leaves a matrix product to these.
    left = [bool(re.search(r"= torch\.ops\.aten\.(mm|addmm)\.", x)) for x in code]
    require(not left[0], "falls back on eager kernels")
    require(not left[1], "the backward pass falls back on eager kernels")


def onnx(net: Net, x: Tensor) -> None:
    model = torch.onnx.export(net.eval(), (x,), dynamo=True, verbose=False).model_proto
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})
    require(torch.allclose(torch.from_numpy(y), net(x), atol=1e-4), "wrong result")


def stored(net: Net, x: Tensor) -> None:
    net.load_state_dict(safetensors.torch.load(safetensors.torch.save(net.state_dict())))


TOOLS: dict[str, Callable[[Net, Tensor], object]] = {
    "AdamW": partial(step, optim.AdamW),
    "AdamW, foreach": partial(step, partial(optim.AdamW, foreach=True)),
    "AdamW, fused": partial(step, partial(optim.AdamW, fused=True)),
    "Adafactor, after `fold_parameters`": partial(step, optim.Adafactor, fold=True),
    "Muon, after `fold_parameters`": partial(step, optim.Muon, fold=True),
    "SparseAdam": sparse_adam,
    "`clip_grad_norm_`": lambda net, x: nn.utils.clip_grad_norm_(backward(net, x).parameters(), 1),
    "`clip_grad_value_`": lambda net, x: nn.utils.clip_grad_value_(
        backward(net, x).parameters(), 1
    ),
    "`weight_norm`": weight_norm,
    "GradScaler": grad_scaler,
    "autocast": autocast,
    "`.half()`": partial(cast, "half"),
    "`.double()`": partial(cast, "double"),
    "`.to(torch.float32)`": to_float32,
    "`torch.compile` with Inductor": inductor,
    "The same with torch's `enable_complex_wrapper`": complex_wrapper,
    "`torch.export`": lambda net, x: torch.export.export(net, (x,)).module()(x),
    "ONNX export and ONNX Runtime": onnx,
    "safetensors": stored,
    "DDP": lambda net, x: backward(nn.parallel.DistributedDataParallel(net), x),
    "FSDP2, beside real parameters": lambda net, x: backward(
        fully_shard(net, mesh=distributed.init_device_mesh("cpu", (1,))), x
    ),
}


def verdict(tool: Callable[[Net, Tensor], object], native: bool) -> str:
    torch.manual_seed(0)
    try:
        tool(Net(native), torch.randn(5, 2, 8, 2))
    except NoEffect as fault:
        return str(fault)
    except Exception as error:
        return f"raises `{type(error).__name__}`"
    return "works"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.toolchain", description=__doc__)
    parser.add_argument(
        "--update", type=Path, metavar="PAGE", help="also rewrite this page's table"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group("gloo", f"file://{folder}/store", world_size=1, rank=0)
        rows = [(name, verdict(tool, True), verdict(tool, False)) for name, tool in TOOLS.items()]
        distributed.destroy_process_group()
    version = torch.__version__.partition("+")[0]
    text = table((f"Tool (torch {version}, CPU)", "Native complex", "pairnn"), rows)
    print(text)
    if args.update:
        replace_block(args.update, text)
    return int(any(ours != "works" for _, _, ours in rows))


if __name__ == "__main__":
    raise SystemExit(main())
