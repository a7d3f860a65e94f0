"""DCCRN and DCUNet: asteroid's checkpoints, streams and files."""

import copy
import math
import warnings

import pytest
import torch
from files import error, run, run_stream
from torch.testing import assert_close

import pairnn
import pairnn.nn as pnn
from pairnn import models
from pairnn.convert import ConversionError, load_foreign

FRAMES = {"n_fft": 32, "hop_length": 6, "win_length": 24}
THEIR_FRAMES = {"stft_n_filters": 32, "stft_stride": 6, "stft_kernel_size": 24}
MINI = [(4, (7, 5), 2), (8, (7, 5), 2), (16, (5, 3), 2)]


def voice(*shape):
    """Gliding harmonics with an offset and some noise, after a moment of silence."""
    t = torch.arange(shape[-1]) / 16000
    tones = sum(torch.sin(2 * math.pi * k * (140 + 60 * t) * t) / k for k in range(1, 9))
    return (0.2 * tones + 0.05 + 0.05 * torch.randn(shape)) * (t > t[-1] / 10)


@torch.no_grad()
def as_if_trained(model, wave):
    """Weights away from their first values, and the statistics of this signal."""
    for x in model.parameters():
        x.add_(0.2 * torch.randn_like(x) * (x.ndim == 1 or x.shape[1:] == (2,)))
    for module in model.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    model.train()(wave)
    return model.eval()


@pytest.fixture
def asteroid(monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its own
        recurrent = pytest.importorskip("asteroid.masknn.recurrent")
        # It sizes its LSTM with a NumPy integer, which torch refuses.
        build = recurrent.DCCRMaskNetRNN.__init__
        monkeypatch.setattr(recurrent.DCCRMaskNetRNN, "__init__", lambda m, n: build(m, int(n)))
        yield pytest.importorskip("asteroid.models")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["DCCRN-CL", "DCUNet-10", "DCUNet-16", "DCUNet-20", "Large-DCUNet-20"]
)
@torch.no_grad()
def test_asteroids_checkpoints_give_its_outputs(name, asteroid):
    if name == "DCCRN-CL":
        theirs, ours, length = asteroid.DCCRNet(name), models.DCCRN(), 3050
    else:
        theirs = asteroid.DCUNet(name, fix_length_mode="pad")
        ours, length = models.DCUNet(name), 4500
    wave = voice(1, length)
    load_foreign(ours, as_if_trained(theirs, wave).state_dict(), "asteroid")
    expected = theirs(wave)[:, 0]
    assert_close(ours.eval()(wave), expected, atol=1e-4 * expected.abs().max().item(), rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DCCRN", "DCUNet"])
@torch.no_grad()
def test_other_frames_lengths_and_whole_checkpoints(name, asteroid):
    if name == "DCCRN":
        theirs, ours = asteroid.DCCRNet("mini", **THEIR_FRAMES), models.DCCRN((4, 8), **FRAMES)
    else:
        theirs = asteroid.DCUNet("mini", fix_length_mode="pad", **THEIR_FRAMES)
        ours = models.DCUNet(MINI, **FRAMES)
    state = as_if_trained(theirs, voice(2, 200)).state_dict()
    load_foreign(ours, {"state_dict": state, "model_args": theirs.get_model_args()}, "asteroid")
    for length in (36, 37, 72, 77, 78, 200):
        wave = voice(2, 1, length)
        assert_close(ours.eval()(wave), theirs(wave), atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stft_stride": 12}, "hop_length=6.*stft_stride"),
        ({"stft_kernel_size": 18}, "win_length=24"),
        ({"mask_bound": "sigmoid"}, "mask_bound='sigmoid'"),
        ({"fix_length_mode": "trim"}, "fix_length_mode='trim'"),
        ({"n_src": 2}, r"output_layer\.0\.re_module\.weight"),
    ],
)
def test_a_checkpoint_that_computes_something_else_is_refused(options, message, asteroid):
    theirs, ours = asteroid.DCUNet("mini", **THEIR_FRAMES | options), models.DCUNet(MINI, **FRAMES)
    checkpoint = {"state_dict": theirs.state_dict(), "model_args": theirs.get_model_args()}
    before = copy.deepcopy(ours.state_dict())
    with pytest.raises(ConversionError, match=message):
        load_foreign(ours, checkpoint, "asteroid")
    assert_close(ours.state_dict(), before)


def test_asteroid_is_a_source_for_these_two_models_alone():
    with pytest.raises(TypeError, match="re_module"):
        load_foreign(pnn.Linear(1, 1), {}, "asteroid")
    with pytest.raises(ConversionError, match="no filters"):
        load_foreign(models.DCUNet(MINI, **FRAMES), {}, "asteroid")
    with pytest.raises(ConversionError, match="divides"):
        load_foreign(models.DCUNet(MINI, n_fft=32, hop_length=6), {}, "asteroid")


def test_dccrn_has_the_size_that_its_paper_gives():
    size = sum(x.numel() for x in models.DCCRN(device="meta").parameters())
    assert round(size / 1e6, 1) == 3.7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.DCCRN(n_fft=400), "n_fft"),
        (lambda: models.DCCRN(hop_length=300), "hop_length=300"),
        (lambda: models.DCCRN(win_length=399), "even"),
        (lambda: models.DCUNet("DCUNet-12"), "DCUNet-16"),
        (lambda: models.DCUNet([4, 8]), "kernel_size, stride"),
        (lambda: models.DCUNet([(4, 2, 1)]), "odd"),
        (lambda: models.DCCRN((2, 2), 2, **FRAMES)(torch.zeros(1, 35)), "at least 36 samples"),
        (lambda: models.DCUNet(MINI, **FRAMES)(pairnn.zeros(1, 99)), "real waveform"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def small_stream():
    model = as_if_trained(models.DCCRN((2, 3), 4, **FRAMES), voice(2, 300))
    return model, pairnn.streaming.Stream(model, voice(1, 120)), voice(1, 300)


@torch.no_grad()
def test_dccrn_streams():
    (model, stream, wave), outputs = small_stream(), []
    assert (stream.hop, stream.latency) == (6, 30)
    state = stream.initial_state(1)
    for chunk in wave.split(6, -1):
        output, state = stream(chunk, state)
        outputs.append(output)
    assert_close(torch.cat(outputs, -1)[:, stream.latency :], model(wave)[:, : -stream.latency])


@pytest.mark.slow
def test_a_stream_of_dccrn_exports(tmp_path):
    (model, stream, wave), path = small_stream(), tmp_path / "stream.onnx"
    pairnn.deploy.to_onnx(stream, wave[:, :6], path)
    heard = run_stream(path, wave.split(6, -1), -1)
    assert error(heard[:, stream.latency :], model(wave)[:, : -stream.latency]) < 1e-4


@pytest.mark.slow
def test_dcunet_exports_for_any_length(tmp_path):
    model, path = (
        as_if_trained(models.DCUNet(MINI[:2], **FRAMES), voice(2, 99)),
        tmp_path / "a.onnx",
    )
    pairnn.deploy.to_onnx(model, voice(1, 130), path, dynamic_shapes=({1: "samples"},))
    wave = voice(1, 217)
    assert error(run(path, wave), model(wave)) < 1e-4
