"""Every transform through plain `torch.onnx.export`, at a length that ONNX Runtime gets wrong."""

import numpy as np
import pytest
import torch

import pairnn
import pairnn.nn as pnn
from pairnn import fft

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow


class Graph(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def export_and_compare(function, shape, other_shape):
    """Axes on which the shapes differ are dynamic. Returns the graph's operator names."""
    axes = [i for i, (a, b) in enumerate(zip(shape, other_shape, strict=True)) if a != b]
    model = torch.onnx.export(
        Graph(function).eval(),
        (torch.randn(shape),),
        dynamic_shapes=(dict.fromkeys(axes, torch.export.Dim.DYNAMIC),),
        verbose=False,
    ).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for x in (torch.randn(other_shape), torch.zeros(other_shape)):
        for actual, expected in zip(session.run(None, {"x": x.numpy()}), function(x), strict=True):
            assert actual.shape == expected.shape
            assert (torch.from_numpy(actual) - expected).norm() <= 1e-5 * expected.norm()
    return {node.op_type for node in model.graph.node}


@pytest.mark.parametrize("n", [320, 64])
def test_transforms(n):
    def transforms(x):
        signal = pairnn.real(x)
        return (
            fft.fft(x, n=2 * n),
            fft.ifft2(x, norm="ortho", centered=True),
            fft.rfft2(signal, norm="forward"),
            fft.irfft2(x, s=(8, n)),
            fft.irfft(x, n, norm="ortho"),
            fft.hilbert(signal),
        )

    assert "DFT" not in export_and_compare(transforms, (3, 4, n, 2), (5, 4, n, 2))


def test_transforms_of_a_dynamic_length():
    def transforms(x):
        signal = pairnn.real(x)
        return (
            fft.hilbert(signal),
            fft.irfft2(x, x.shape[:2], norm="ortho"),
            fft.irfft(x[:, :-1], x.shape[1]),
            fft.fft(x, 32, centered=True),
            pnn.functional.spectral_pool1d(x, 32),
            fft.ifft2(x, centered=True),
            fft.fftshift(x[:, 1:]),
            fft.ifftshift(x[:, 1:]),
        )

    assert "DFT" in export_and_compare(transforms, (4, 50, 2), (4, 16, 2))


def test_a_dynamic_length_that_is_long_and_no_power_of_two():
    export_and_compare(lambda x: (fft.fft(x), fft.rfft(x[..., 0])), (2, 50, 2), (2, 5999, 2))


def test_real_bins_stay_real():
    def ends(x, short):
        spectra = [fft.rfft(x, n)[:, :: n // 2] for n in (72, 514)]
        spectra.append(fft.fft(pairnn.from_real(x), 72)[:, ::36])
        # An open length makes these DFT nodes.
        spectra += [fft.rfft2(short)[::8, [0, 32]], fft.fft(pairnn.from_real(short))[:, [0, 32]]]
        return pairnn.angle(torch.cat(spectra))

    x, sizes = torch.randn(16, 514), ({1: torch.export.Dim.DYNAMIC},)
    graph = Graph(lambda x: ends(x, x[:, 450:])).eval()
    model = torch.onnx.export(graph, (x,), dynamic_shapes=sizes, verbose=False).model_proto
    (phases,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})
    assert set(phases.flat) == {0, np.float32(np.pi)}


def test_a_length_with_a_large_prime_factor():
    assert "DFT" not in export_and_compare(lambda x: (fft.fft(x),), (3, 5999, 2), (4, 5999, 2))


@pytest.mark.parametrize("n_fft", [320, 64])
def test_short_time_transforms_with_a_dynamic_length(n_fft):
    window = torch.hann_window(n_fft)
    forward, inverse = pnn.STFT(n_fft, window=window), pnn.ISTFT(n_fft, window=window)

    def round_trip(x):
        spectrogram = forward(x)
        return spectrogram, inverse(spectrogram)

    assert "DFT" not in export_and_compare(round_trip, (3, 1000), (2, 1700))
