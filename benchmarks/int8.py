"""What int8 costs: four complex networks are trained on the amplifier, exported and scored.

Run it as `python -m benchmarks.int8`. It prints the tables of docs/guides/deployment.md, the second
of which is for a classifier of radio signals in static int8.
"""

import math
import tempfile
import time
from pathlib import Path

import onnxruntime
import torch
from torch import nn

import pairnn
import pairnn.nn as pnn

WINDOW, STEPS = 16, 600
KINDS = {
    "float32": {},
    "int8": {"int8": True},
    "Integer products": {"int8": True, "integer_products": True},
}


class Recurrent(nn.Module):
    """Reads a window in two steps, and gives the last output."""

    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x.unflatten(1, (2, -1)))[0][:, -1]


def networks():
    def convolutions():
        layers = pnn.Conv1d(1, 32, 9), pnn.CReLU(), pnn.Conv1d(32, 64, 8), pnn.CReLU()
        return nn.Unflatten(1, (1, WINDOW)), *layers, pnn.Flatten()

    lstms = [nn.LSTM(WINDOW // 2, 64, batch_first=True) for _ in range(2)]
    bodies = {
        "`Linear`": (pnn.Linear(WINDOW, 128), pnn.CReLU(), pnn.Linear(128, 64), pnn.CReLU()),
        "`Conv1d`": convolutions(),
        "`GRU`": (Recurrent(pnn.GRU(WINDOW // 2, 64, batch_first=True)),),
        "`ProductRule` of LSTMs": (Recurrent(pnn.ProductRule(*lstms)),),
    }
    return {name: nn.Sequential(*body, pnn.Linear(64, 1)) for name, body in bodies.items()}


def windows(split):
    """Windows of the input, and the output at the middle of each."""
    x, y = pairnn.data.amplifier(split)
    x = x.unfold(0, WINDOW, 1).transpose(1, 2).contiguous()
    return x, y[WINDOW // 2 :][: len(x), None]


def train(model, x, y):
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(x), (128,))
        optimizer.zero_grad()
        pnn.functional.mse_loss(model(x[batch]), y[batch]).log().backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def exported(model, example, options, x):
    """The report, and a function that runs the file on `x` on one thread."""
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        report = pairnn.deploy.to_onnx(model, example, path, **options)
        session = onnxruntime.InferenceSession(path, one_thread)
    feed = {session.get_inputs()[0].name: x.numpy()}
    return report, lambda: torch.from_numpy(session.run(None, feed)[0])


def modulated(count):
    """128 samples each of BPSK, QPSK, 8-PSK or 16-QAM, at any phase and 2 to 12 dB of SNR."""
    labels = torch.randint(4, (count,))
    order = 2.0 ** (labels[:, None] + 1)
    psk = torch.exp(2j * math.pi * torch.randint(8, (count, 64)) / order)
    qam = torch.view_as_complex(2.0 * torch.randint(4, (count, 64, 2)) - 3) / 10**0.5
    z = torch.where(labels[:, None] == 3, qam, psk).repeat_interleave(2, 1)
    z = z * torch.exp(2j * math.pi * torch.rand(count, 1))
    z = z + torch.randn_like(z) * 10 ** (-(2 + 10 * torch.rand(count, 1)) / 20)
    return pairnn.from_complex(z[:, None]), labels


def classifier():
    def block(channels, width, taps, stride=1):
        return pnn.Conv1d(channels, width, taps, stride), pnn.BatchNorm1d(width), pnn.CReLU()

    body = *block(1, 16, 2, 2), *block(16, 16, 1), *block(16, 16, 3), pnn.AdaptiveAvgPool1d(1)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(32, 4))


def static_int8():
    print("\n| Seed | float32 | Static int8 | Report |\n|---|---|---|---|")
    for seed in range(3):
        torch.manual_seed(seed)
        model = classifier()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, STEPS)
        for _ in range(STEPS):
            x, labels = modulated(64)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            schedule.step()
        x, labels = modulated(10_000)
        batches = [modulated(64)[0] for _ in range(8)]
        options = {"calibration": batches, "dynamic_shapes": ({0: "batch"},)}
        report, run = exported(model.eval(), x[:2], options, x)
        scores = [f"{(y.argmax(1) == labels).float().mean():.1%}" for y in (model(x), run())]
        print(f"| {seed} | {scores[0]} | {scores[1]} | {report} |", flush=True)


def main():
    torch.manual_seed(0)
    training, (x, y) = windows("train"), windows("test")
    print("| Network |", " | ".join(KINDS), "|\n|---|---|---|---|")
    for name, model in networks().items():
        train(model, *training)
        cells = []
        for options in KINDS.values():
            report, run = exported(model, x, options, x)
            nmse = 10 * ((run() - y).square().sum() / y.square().sum()).log10()
            cells.append(f"{report.size / 1e3:.0f} kB, {nmse:.2f} dB")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    print("\nLinear(1024, 1024) on one sample, in microseconds of CPU time")
    for kind, options in KINDS.items():
        x = pairnn.randn(1, 1024)
        _, run = exported(pnn.Linear(1024, 1024).eval(), x, options, x)
        start = time.process_time()
        for _ in range(500):
            run()
        print(f"{kind}: {(time.process_time() - start) / 500 * 1e6:.0f}")


if __name__ == "__main__":
    main()
    static_int8()
