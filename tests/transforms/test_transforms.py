"""The transforms' random draws, the samples that they take, and the tools that they work with."""

import math

import numpy as np
import pytest
import scipy.signal
import torch
import torchvision.transforms as v1
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import pairnn
from pairnn import transforms as T

GEOMETRIC = [
    T.RandomCrop((5, 4)),
    T.RandomFlip((-2, -1)),
    T.RandomRotation(180, "nearest"),
    T.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), 10, "nearest"),
]
RANDOM = [*GEOMETRIC, T.RandomPhase(), T.RandomPhaseRamp(3), T.RandomFrequencyOffset(0.1)]
ALL = [*RANDOM, T.CenterCrop(4), T.FourierResize(6), T.Normalize(), T.GaussianNoise((0, 9))]
ALL += [T.LogAmplitude()]


def name(transform):
    return type(transform).__name__


@pytest.mark.parametrize("transform", RANDOM, ids=name)
def test_one_draw_serves_a_call_and_the_next_call_draws_again(transform, device):
    x = torch.randn(3, 8, 9, 2, device=device)
    before, results = x.clone(), set()
    for _ in range(10):
        sample = transform({"input": x, "more": [2 * x[1], "name", 7, np.int64(3)]})
        assert_close(sample["more"][0], 2 * sample["input"][1])
        assert sample["more"][1:] == ["name", 7, 3]
        results.add(sample["input"].cpu().numpy().tobytes())
    assert len(results) > 2
    assert torch.equal(x, before)


@pytest.mark.parametrize("transform", [*GEOMETRIC, T.CenterCrop(3)], ids=name)
def test_label_maps_move_with_the_image_and_classes_stay(transform, device):
    labels = torch.arange(1, 73, device=device).view(8, 9)
    for _ in range(5):
        x, moved, mask, kind = transform(
            pairnn.from_real(labels.float()), labels, labels > 30, labels[0, 4]
        )
        assert torch.equal(pairnn.real(x).long(), moved)
        assert torch.equal(mask, moved > 30)
        assert kind == 5


@pytest.mark.parametrize(
    "transform", [T.RandomFlip(p=1.0), T.RandomCrop((2,)), T.FourierResize((4,))], ids=name
)
def test_labels_that_do_not_lie_along_the_input_never_move(transform):
    x, one_hot = torch.randn(3, 16, 2), torch.eye(5).long()
    assert transform(x, one_hot[0])[1].tolist() == [1, 0, 0, 0, 0]
    with pytest.raises(ValueError, match=r"cannot tell.*\(5, 5\).*kinds="):
        transform(x, one_hot)
    with pytest.raises(TypeError, match="Image"):
        transform(x, v1.functional.to_pil_image(torch.ones(3, 16)))


def test_fourier_resizing_takes_the_nearest_label():
    _, labels = T.FourierResize((6,))(torch.ones(2, 2), torch.tensor([1, 2**40 + 1]))
    assert labels.tolist() == [1, 1, 2**40 + 1, 2**40 + 1, 2**40 + 1, 1]


@pytest.mark.parametrize(
    "compose", [v1.Compose, v2.Compose, lambda steps: torch.nn.Sequential(*steps)]
)
def test_composition(compose):
    x, chain = torch.randn(8, 9, 2), compose([T.RandomCrop(5), T.RandomPhase(), T.Normalize()])
    first, second = chain((x, 3 * x))
    assert_close(second, 3 * first)
    assert_close(pairnn.abs_square(first).mean(), torch.tensor(1.0))
    assert chain(x).shape == (5, 5, 2)


def test_v2_passes_separate_arguments_and_chooses_at_random():
    x = torch.randn(8, 9, 2)
    chain = v2.Compose([v2.RandomApply([T.RandomFlip(p=1)], 1), v2.RandomChoice([T.CenterCrop(8)])])
    assert_close(chain(x, -x), (x.flip(1)[:, :8], -x.flip(1)[:, :8]))


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
def test_workers_draw_differently_and_a_seed_repeats_them():
    def epoch():
        torch.manual_seed(0)
        samples = [torch.ones(1, 2)] * 4
        return list(DataLoader(samples, None, num_workers=2, collate_fn=T.RandomPhase()))

    first = epoch()
    assert len({x[0, 0].item() for x in first}) == 4
    assert_close(first, epoch())


def test_crops_and_flips_have_the_stated_odds():
    ramp = pairnn.from_real(torch.arange(4.0))
    for transform, odds in (
        (T.RandomCrop((2,)), [1 / 3] * 3),
        (T.RandomFlip(p=0.2), [0.8, 0, 0, 0.2]),
    ):
        starts = torch.stack([transform(ramp)[0, 0] for _ in range(400)]).long()
        assert (starts.bincount() / 400).tolist() == pytest.approx(odds, abs=0.07)


@pytest.mark.parametrize(
    ("transform", "low", "high"),
    [
        (T.RandomPhase(), -math.pi, math.pi),
        (T.RandomPhaseRamp(0.5, -1), -math.pi / 3, math.pi / 3),
        (T.RandomFrequencyOffset((10, 20), 400), math.pi / 10, math.pi / 5),
    ],
)
def test_phases_fill_their_range(transform, low, high):
    angles = torch.stack([pairnn.angle(transform(pairnn.ones(3))[2]) for _ in range(200)])
    shares = (angles - low) / (high - low)
    assert 0 <= shares.min() < 0.05 < 0.95 < shares.max() <= 1


def test_shifts_fill_their_range_along_the_named_axis():
    dot, shift = torch.zeros(11, 21, 2), T.RandomAffine(0, (0.1, 0), interpolation="nearest")
    dot[5, 10] = 1
    places = {tuple(shift(dot)[..., 0].nonzero()[0].tolist()) for _ in range(60)}
    assert places == {(5, column) for column in range(8, 13)}


def test_a_rotation_is_torchvisions_on_each_part():
    x = torch.randn(3, 8, 13, 2)
    parts = [v2.functional.rotate(part, 33, v1.InterpolationMode.BILINEAR) for part in x.unbind(-1)]
    assert_close(T.RandomRotation((33, 33))(x), torch.stack(parts, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(4, 5), (12, 18)])
def test_fourier_resizing_is_scipys(size):
    z = torch.randn(8, 9, dtype=torch.complex128)
    expected = scipy.signal.resample(scipy.signal.resample(z.numpy(), size[0]), size[1], axis=1)
    assert_close(T.FourierResize(size)(z), torch.from_numpy(expected))


def test_a_ramp_moves_the_centred_spectrum():
    z = torch.randn(6, 7, dtype=torch.complex64)
    before, after = (
        torch.fft.fft2(torch.fft.ifftshift(x)) for x in (z, T.RandomPhaseRamp((2, 2))(z))
    )
    assert_close(after, before.roll((2, 2), (0, 1)), atol=1e-4, rtol=0)


def test_a_long_signal_keeps_its_phase():
    y = T.RandomFrequencyOffset((0.3, 0.3))(pairnn.ones(1_000_001))
    assert_close(y[-1], torch.tensor([1.0, 0.0]))


def test_noise_is_circular_suits_each_signal_and_spares_the_target(device):
    sizes = torch.tensor([1e-25, 1e-5, 1e25], device=device).view(3, 1, 1)
    x = sizes * pairnn.ones(3, 20_000, device=device)
    noisy, target = T.GaussianNoise(10, dim=-1)(x, x)
    assert target is x
    for noise in (noisy - x) / sizes:
        assert_close(noise.T.cov(), 0.05 * torch.eye(2, device=device), atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("mode", ["rms", "peak"])
def test_normalisation_at_any_scale_can_be_undone(mode, size):
    x, normalize = torch.randn(3, 7, 2), T.Normalize(mode, -1)
    assert_close(normalize(size * x), normalize(x))
    assert_close(pairnn.scale(normalize(x), normalize.divisor(size * x)) / size, x)


def test_log_amplitude_at_the_ends_of_the_range():
    x = torch.tensor([[3e-25, 4e-25], [3e30, 4e30]])
    expected = torch.tensor([[5e-25], [math.log(5e30)]]) * torch.tensor([0.6, 0.8])
    assert_close(T.LogAmplitude()(x), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("transform", ALL, ids=name)
def test_what_is_no_pair_is_refused(transform):
    x = torch.ones(8, 9, 2)
    with pytest.raises(TypeError, match=r"ndarray.*from_complex"):
        transform(x.numpy(), x)
    if not transform.input_only:
        with pytest.raises(ValueError, match=r"`target`.*from_real"):
            transform(x, x[..., 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: T.RandomCrop(9)(x), r"cannot crop \(9, 9\) out of \(8, 9\)"),
        (lambda x: T.CenterCrop(4)(x[0]), "2 axes or more"),
        (lambda x: T.RandomCrop(4)(x, x[1:]), "one draw must fit"),
        (lambda x: T.RandomRotation(4)(x, x[1:]), "one draw must fit"),
        (lambda x: T.RandomPhaseRamp(4)(x, x[:1]), "one draw must fit"),
        (lambda x: T.RandomFrequencyOffset(0.1)(x, x[:, 1:]), "one draw must fit"),
        (lambda x: T.FourierResize(4)(x, x[1:]), "one draw must fit"),
        (lambda x: T.Normalize(dim=-1)(x, x[:1]), "does not fit a target"),
        (lambda x: T.RandomFlip(0.5), "`p=`"),
        (lambda x: T.RandomRotation(-5), "not negative"),
        (lambda x: T.GaussianNoise((20, 10)), r"\(low, high\)"),
        (lambda x: T.GaussianNoise(math.nan), "finite"),
        (lambda x: T.RandomAffine(5, 0.1), "two fractions"),
        (lambda x: T.RandomAffine(5, scale=(0, 1)), "`scale` must be positive"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(8, 9, 2))
