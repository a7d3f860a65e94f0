"""Each member of a sample is changed as its kind requires, against NumPy's FFT."""

import collections
import dataclasses

import numpy as np
import pytest
import scipy.signal
import torch
from torch.testing import assert_close

import pairnn
from pairnn import transforms as T

MOVES = [
    T.RandomFlip((-2, -1), 1.0),
    T.RandomFlip(-3, 1.0),
    T.RandomCrop((5, 4)),
    T.CenterCrop(3),
    T.RandomAffine(30, (0.2, 0.2), (0.8, 1.2), 10, "nearest"),
]
LINEAR = [
    *MOVES,
    T.RandomPhase(),
    T.RandomPhaseRamp(3),
    T.RandomFrequencyOffset(0.1),
    T.Normalize(),
]
ALL = [*LINEAR, T.FourierResize(6), T.LogAmplitude(), T.GaussianNoise(10)]


def spectrum(z, rank=2):
    axes = tuple(range(-rank, 0))
    shifted = np.fft.fftn(np.fft.ifftshift(z.numpy(), axes), axes=axes, norm="ortho")
    return torch.from_numpy(np.fft.fftshift(shifted, axes))


def scan(*shape):
    return torch.randn(shape, dtype=torch.complex128)


@pytest.mark.parametrize("transform", [*LINEAR, T.FourierResize(6)], ids=repr)
@pytest.mark.parametrize("shape", [(4, 8, 7), (3, 9, 6)], ids=str)
@pytest.mark.parametrize(("kind", "rank"), [("kspace1d", 1), ("kspace", 2), ("kspace3d", 3)])
def test_kspace_stays_the_spectrum_of_its_image(transform, shape, kind, rank):
    z = scan(*shape)
    sample = T.Compose([transform], {"k": kind})({"k": spectrum(z, rank), "z": z})
    assert_close(sample["k"], spectrum(sample["z"], rank))


@pytest.mark.parametrize(
    "transform", [*MOVES, T.RandomPhase(), T.RandomPhaseRamp(3), T.Normalize()]
)
def test_a_real_target_stays_the_magnitude_and_maps_keep_their_values(transform):
    z = scan(3, 8, 6)
    kinds = "keep", "image", "real", "map"
    classes, x, target, weight = transform(torch.arange(6), 5 * z, 5 * z.abs(), z.real, kinds=kinds)
    assert_close(target, x.abs())
    assert classes.tolist() == list(range(6))
    assert_close(weight, x.real / 5 if transform in MOVES else z.real)


def test_a_real_target_that_is_two_wide_is_no_pair():
    z = scan(3, 2)
    assert_close(T.RandomFlip(p=1.0)(z, z.abs(), kinds=(None, "real"))[1], z.abs().flip(-1))
    assert_close(T.GaussianNoise(10)(z, z.abs())[1], z.abs())


@pytest.mark.parametrize("size", [4, 12])
def test_a_real_target_is_resized_as_scipy_does(size):
    z = scan(8)
    _, target = T.FourierResize((size,))(z, z.real, kinds=("image", "real"))
    assert_close(target, torch.from_numpy(scipy.signal.resample(z.real.numpy(), size)))


@pytest.mark.parametrize("width", [12, 13, 16])
@pytest.mark.parametrize("kept", [7, 8])
def test_a_flip_keeps_a_scan_its_mask_and_its_cropped_target_together(width, kept):
    z, mask, crop = scan(2, 10, width), torch.arange(width) % 3 == 0, T.CenterCrop(kept)
    flip, kinds = T.RandomFlip((-2, -1), 1.0), ("image", "kspace", "kspace", "kspace_mask", "real")
    sample = z, spectrum(z), mask * spectrum(z), mask, crop(z).abs()
    image, full, measured, mask, target = T.Compose([flip], kinds)(sample)
    assert_close(target, crop(z).abs().flip(-2, -1))
    assert_close(crop(image).abs(), target)
    assert_close(full, spectrum(image))
    assert torch.equal(measured, mask * full)  # what was not measured is still exactly zero


@pytest.mark.parametrize("transform", ALL, ids=repr)
def test_each_member_comes_back_as_the_type_that_it_was(transform):
    z = torch.randn(3, 8, 9, dtype=torch.complex64)
    x = pairnn.from_complex(z)
    native, rest = transform(z, {"pair": x, "view": pairnn.as_complex(x), "conjugate": z.conj()})
    assert native.dtype == rest["conjugate"].dtype == torch.complex64
    assert not isinstance(native, pairnn.Complex)
    assert isinstance(rest["view"], pairnn.Complex)
    assert_close(pairnn.from_complex(rest["view"]), rest["pair"])
    assert_close(pairnn.from_complex(z if transform.input_only else native), rest["pair"])


@pytest.mark.parametrize(
    ("transform", "shape", "labels"),
    [
        (T.RandomFlip(), (8, 1, 8, 8), (8,)),  # classes, or a label for each column
        (T.RandomCrop((4,)), (8, 1, 8), (8,)),
        (T.RandomCrop(4), (1, 6, 8), (8,)),
        (T.RandomFlip(), (4, 1, 6, 8), (4, 8)),  # one-hot rows
        (T.RandomRotation(5), (8, 1, 8, 8), (8, 8)),
    ],
)
def test_labels_that_could_be_classes_or_a_map_are_refused(transform, shape, labels):
    labels = torch.ones(labels, dtype=torch.long)
    with pytest.raises(ValueError, match=r"cannot tell.*kinds="):
        transform(scan(*shape), labels)
    assert transform(scan(*shape), labels, kinds=(None, "keep"))[1] is labels


@dataclasses.dataclass
class Box:
    target: torch.Tensor


@pytest.mark.parametrize(
    "hide", [Box, lambda x: collections.deque([x]), lambda x: collections.UserDict(x=x)]
)
def test_a_tensor_that_would_be_passed_over_is_refused(hide):
    z = scan(4, 4)
    with pytest.raises(TypeError, match="tuples, lists and dicts"):
        T.RandomFlip()(z, hide(z))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: T.RandomFlip()({"a": z}, kinds={"b": "image"}), r"keys \['a'\]"),
        (lambda z: T.RandomFlip()(z, z, kinds=("image",)), "2 items"),
        (lambda z: T.RandomFlip()(z, kinds="k-space"), "kspace"),
        (lambda z: T.RandomFlip()(z.abs(), kinds="real"), "needs a complex member"),
        (lambda z: T.RandomFlip()(z, z, kinds=(None, "map")), "must be a real"),
        (lambda z: T.RandomFlip()(z, z[::2, ::2]), "a crop or of a coarser grid"),
        (lambda z: T.RandomFlip()(z, z.real > 0, kinds=("kspace", None)), "cannot tell"),
        (lambda z: T.RandomFlip()(z, z.real[0, 1:], kinds=(None, "kspace_mask")), "fits no member"),
        (lambda z: T.CenterCrop(2)(z, z.real, kinds=("kspace", "kspace_mask")), "no mask fits"),
        (lambda z: T.Normalize(dim=-1)(z, kinds="kspace"), "changes its image"),
        (lambda z: T.RandomPhase()(z, pairnn.from_complex(z).short()), "int16"),
        (lambda z: T.Compose([torch.nn.Identity()]), "only pairnn's own"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(scan(6, 6))


def test_a_label_for_each_step_of_a_signal_moves_with_it():
    assert T.RandomFlip(p=1.0)(scan(2, 3), torch.arange(3))[1].tolist() == [2, 1, 0]
