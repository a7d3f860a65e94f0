"""A Fourier transform in ONNX Runtime: `DFT` nodes against pairnn's matrix products.

Run it as `python -m benchmarks.onnx_fft`. It prints the table of docs/fft.md. Times are CPU time on
one thread.
"""

import time

import onnxruntime
import torch

import pairnn

# What it stands for, the kind of transform, and the logical shape of its input.
CASES = [
    ("One frame of a stream", "rfft", (1, 64)),
    ("One frame of a stream", "rfft", (1, 512)),
    ("A spectrogram", "rfft", (500, 512)),
    ("One long signal", "fft", (1, 4096)),
    ("Long signals", "fft", (16, 16384)),
    ("Images", "fft2", (8, 256, 256)),
]


class Transform(torch.nn.Module):
    def __init__(self, kind, by_matrices):
        super().__init__()
        self.kind, self.by_matrices = kind, by_matrices

    def forward(self, x):
        if self.by_matrices:
            return getattr(pairnn.fft, self.kind)(x)
        signal = x if self.kind == "rfft" else torch.view_as_complex(x)
        return torch.view_as_real(getattr(torch.fft, self.kind)(signal))


def runner(model, x):
    content = torch.onnx.export(model.eval(), (x,), verbose=False).model_proto
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content.SerializeToString(), one_thread)
    feed = {"x": x.numpy()}
    return lambda: session.run(None, feed)


def microseconds(run):
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < 0.05:
        run()
        calls += 1
    return spent / calls * 1e6


def main():
    print("| Input | Transform | `DFT` | Matrices | Speed-up |\n|---|---|---|---|---|")
    for name, kind, shape in CASES:
        x = torch.randn(shape) if kind == "rfft" else pairnn.randn(*shape)
        nodes, matrices = (runner(Transform(kind, way), x) for way in (False, True))
        rounds = [(microseconds(nodes), microseconds(matrices)) for _ in range(5)]
        slow, fast = map(min, zip(*rounds, strict=True))
        label = f"{name}, {' x '.join(map(str, shape))}"
        times = f"{slow:.0f} µs | {fast:.0f} µs | {slow / fast:.2f}"
        print(f"| {label} | `{kind}` | {times} |", flush=True)


if __name__ == "__main__":
    main()
