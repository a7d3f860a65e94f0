"""Two real processes on loopback (gloo, or NCCL on two GPUs) against one with the full batch."""

import copy
import datetime
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from networks import batch, network
from torch import distributed, nn
from torch.testing import assert_close

import pairnn.nn as pnn
from pairnn.convert import from_native


def squared_error(model, x, y):
    return pnn.functional.mse_loss(model(x), y, reduction="sum")


def shards(first, device):
    """The full batch of 8, and this process's share of it."""
    full = batch(8, device)
    part = slice(first) if distributed.get_rank() == 0 else slice(first, None)
    return full, part, [t[part] for t in full]


def sync_batch_norm_equals_the_full_batch(device):
    for mode in ("whiten", "split", "circular"):
        for first in (3, 1, 0):
            (x, _), part, _ = shards(first, device)
            x = (
                x * x.new_tensor([3, 1]) + 5 + torch.arange(8.0).to(x)[:, None, None, None, None]
            ).requires_grad_()
            whole = pnn.BatchNorm2d(2, momentum=None, mode=mode).to(device)
            nn.init.normal_(whole.weight, generator=torch.Generator(device).manual_seed(1))
            synced = pnn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
            expected, actual = whole(x), synced(x[part])
            assert_close(actual, expected[part])
            assert_close(synced.state_dict(), whole.state_dict())
            wanted = torch.autograd.grad(expected.sin().sum(), [x, *whole.parameters()])
            for ours, theirs in zip(
                torch.autograd.grad(actual.sin().sum(), [x, *synced.parameters()]),
                wanted,
                strict=True,
            ):
                ours = ours.contiguous()
                distributed.all_reduce(ours)
                assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def sync_batch_norm_whitens_one_phase():
    torch.manual_seed(0)
    x, grad = 100 * torch.randn(64, 2, 1) * torch.tensor([0.6, 0.8]), torch.randn(64, 2, 2)
    whole, own = x.double().requires_grad_(), slice(distributed.get_rank(), None, 2)
    pnn.BatchNorm1d(2).double()(whole).backward(grad.double())
    pnn.SyncBatchNorm(2)(x.requires_grad_()[own]).backward(grad[own])
    assert (x.grad - whole.grad)[own].norm() < 1e-4 * whole.grad.norm()


def trains_as_one_process(wrap, device):
    def model_with_real_parameters():
        return network().append(pnn.Split(nn.Linear(3, 3))).to(device)

    whole = model_with_real_parameters()
    inner = nn.SyncBatchNorm.convert_sync_batchnorm(model_with_real_parameters())
    parallel = wrap(inner)
    full, _, own = shards(3, device)
    for model, data, share in ((whole, full, 1), (parallel, own, 2)):  # the wrappers average
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            (share * squared_error(model, *data)).backward()
            optimizer.step()
    state = {
        k: v.full_tensor() if hasattr(v, "full_tensor") else v
        for k, v in inner.state_dict().items()
    }
    assert_close(state, whole.state_dict(), atol=1e-4, rtol=1e-4)


def fully_sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = distributed.init_device_mesh(next(model.parameters()).device.type, (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


class Native(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.layer = nn.Linear(4, 4, dtype=torch.complex64)

    def forward(self, z):
        return self.layer(torch.fft.fft(z) * self.weight).tanh() * 0.1


def a_native_model_trains_sharded(device):
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    native = nn.Sequential(Native(), Native()).to(device)
    z = torch.randn(2, 4, dtype=torch.complex64, device=device) / 8
    model, mesh = from_native(native, z), distributed.init_device_mesh(device.type, (2,))
    for module in (model[0].layer, model[0], model[1], model):
        fully_shard(module, mesh=mesh)
    own = torch.view_as_real(z[distributed.get_rank()])
    for net, data, share in ((native, z, 1), (model, own, 2)):
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (share * net(data).abs().square().sum()).backward()
            optimizer.step()
    state = {k: torch.view_as_complex(v.full_tensor()) for k, v in model.state_dict().items()}
    assert_close(state, native.state_dict())


def worker(kind, rank, store):
    device = torch.device(kind, rank) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False
    backend, timeout = "nccl" if kind == "cuda" else "gloo", datetime.timedelta(seconds=120)
    distributed.init_process_group(backend, f"file://{store}", timeout, world_size=2, rank=rank)
    sync_batch_norm_equals_the_full_batch(device)
    if kind == "cpu":
        sync_batch_norm_whitens_one_phase()
    trains_as_one_process(nn.parallel.DistributedDataParallel, device)
    trains_as_one_process(fully_sharded, device)
    a_native_model_trains_sharded(device)
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.slow
def test_sync_batch_norm_ddp_and_fsdp2(device, tmp_path):
    kind = "cuda" if device.type == "cuda" and torch.cuda.device_count() > 1 else "cpu"
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    path = os.pathsep.join(sys.path)  # with the tests' helpers
    environment = {**os.environ, **loopback, "OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    commands = [[sys.executable, Path(__file__), kind, rank, tmp_path / "store"] for rank in "01"]
    workers = [subprocess.Popen(command, env=environment) for command in commands]
    assert [process.wait() for process in workers] == [0, 0]


def test_conversion_keeps_state_and_needs_no_process_group():
    model, (x, _) = network(), batch()
    model(x)
    weight, expected = model[1].weight, copy.deepcopy(model)
    assert pnn.SyncBatchNorm.convert_sync_batchnorm(model.eval()) is model
    assert type(model[1]) is pnn.SyncBatchNorm
    assert model[1].weight is weight
    assert not model[1].training
    assert_close(model.train()(x), expected(x))
    assert_close(model.state_dict(), expected.state_dict())


def test_a_folded_model_converts():
    model, (x, _) = pnn.utils.fold_parameters(network()), batch()
    parameters, expected = set(model.parameters()), model(x)
    pnn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert set(model.parameters()) == parameters
    assert_close(model(x), expected)


if __name__ == "__main__":
    worker(sys.argv[1], int(sys.argv[2]), sys.argv[3])
