"""Public models that use torch's complex dtype, unmodified and tiny, to hold `from_native` to.

`public-requirements.txt` pins the packages. Weights and examples are random: seed torch first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Built = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[[], Built]


class PublicModel(NamedTuple):
    name: str
    package: str
    field: str
    build: Builder
    """Returns the model and its positional inputs."""
    branches: str
    """Why no graph can hold it, if none can: mostly that it picks a path or a size by values."""


MODELS: list[PublicModel] = []


def public(name: str, package: str, field: str, branches: str = "") -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        MODELS.append(PublicModel(name, package, field, build, branches))
        return build

    return register


class Pipeline(nn.Module):
    """Calls `run(*parts, *inputs)`, for packages that leave it to the user to join their parts."""

    def __init__(self, run: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.run = run
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.run(*self.parts, *inputs)


def complex_noise(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64)


def column_mask(width: int) -> Tensor:
    """Every third line of k-space, and the four at its centre."""
    lines = torch.arange(width)
    return (lines % 3 == 0) | ((lines - (width - 1) / 2).abs() < 2)


@public("FNO", "neuraloperator", "neural operators")
def fno() -> Built:
    from neuralop.models import FNO

    model = FNO((6, 6), in_channels=2, out_channels=1, hidden_channels=8, n_layers=2)
    return model.eval(), (torch.randn(2, 2, 16, 16),)


@public("Tucker FNO", "neuraloperator", "neural operators")
def tucker_fno() -> Built:
    from neuralop.models import TFNO

    model = TFNO((6, 6), in_channels=2, out_channels=1, hidden_channels=8, n_layers=2, rank=0.5)
    return model.eval(), (torch.randn(2, 2, 16, 16),)


@public("MVDR", "torchaudio", "beamforming")
def mvdr() -> Built:
    from torchaudio.transforms import MVDR

    speech_mask = torch.rand(2, 9, 40)
    return MVDR(), (complex_noise(2, 3, 9, 40), speech_mask, 1 - speech_mask)


@public("RTF MVDR", "torchaudio", "beamforming")
def rtf_mvdr() -> Built:
    from torchaudio import functional as audio

    def beamform(speech: Tensor, noise: Tensor) -> Tensor:
        steering = audio.rtf_power(audio.psd(speech), audio.psd(noise), reference_channel=0)
        weights = audio.mvdr_weights_rtf(steering, audio.psd(noise), reference_channel=0)
        return audio.apply_beamforming(weights, speech + noise)

    speech = complex_noise(2, 3, 9, 1) * complex_noise(2, 1, 9, 40)
    return beamform, (speech, complex_noise(2, 3, 9, 40))


@public("Delay and sum", "speechbrain", "beamforming")
def delay_and_sum() -> Built:
    from speechbrain.processing.features import ISTFT, STFT
    from speechbrain.processing.multi_mic import DelaySum

    def beamform(stft, steer, istft, sound, delays):
        return istft(steer(stft(sound), delays))

    frames = {"sample_rate": 2000, "win_length": 16, "hop_length": 4, "n_fft": 32}
    model = Pipeline(beamform, STFT(**frames), DelaySum(), ISTFT(**frames))
    return model, (torch.randn(2, 128, 3), torch.randn(2, 17, 6))


@public("Phase vocoder", "torchaudio", "speech")
def phase_vocoder() -> Built:
    from torchaudio.transforms import InverseSpectrogram, Spectrogram, TimeStretch

    stretch = TimeStretch(n_freq=17, fixed_rate=1.25)
    model = nn.Sequential(Spectrogram(32, power=None), stretch, InverseSpectrogram(32))
    return model, (torch.randn(2, 128),)


@public("DCUNet", "asteroid", "speech", "`_fix_dcu_input_dims` takes `int` of a tensor of strides")
def dcunet() -> Built:
    from asteroid.models import DCUNet

    stft = {"stft_n_filters": 64, "stft_kernel_size": 64, "stft_stride": 16}
    return DCUNet("mini", fix_length_mode="pad", **stft).eval(), (torch.randn(2, 320),)


@public("Hybrid Transformer Demucs", "demucs", "speech", "`pad1d` asserts `(out[...] == x0).all()`")
def demucs() -> Built:
    from demucs.htdemucs import HTDemucs

    sizes = {"channels": 8, "depth": 2, "nfft": 128, "t_layers": 2, "t_heads": 2, "dconv_comp": 2}
    unit_gains = {"dconv_init": 1.0, "t_layer_scale": False}
    model = HTDemucs(["voice", "rest"], use_train_segment=False, **sizes, **unit_gains)
    return model.eval(), (torch.randn(2, 2, 256),)


@public("Open-Unmix", "openunmix", "speech", "`Separator` loops on `int(cur_frame[-1])`")
def open_unmix() -> Built:
    from openunmix.model import OpenUnmix, Separator

    targets = {name: OpenUnmix(17, hidden_size=8, nb_layers=1) for name in ("voice", "rest")}
    return Separator(targets, n_fft=32, n_hop=16).eval(), (torch.randn(2, 2, 128),)


@public("VarNet", "fastmri", "MRI", "`batched_mask_center` slices at `int(mask_from)`")
def varnet() -> Built:
    from fastmri.models import VarNet

    model = VarNet(num_cascades=2, sens_chans=2, sens_pools=1, chans=4, pools=1)
    mask = column_mask(16).reshape(1, 1, 1, 16, 1)
    return model.eval(), (torch.randn(1, 3, 16, 16, 2) * mask, mask)


@public("NUFFT and adjoint", "torchkbnufft", "MRI", "`table_interp` indexes `factors` by a mask")
def nufft() -> Built:
    from torchkbnufft import KbNufft, KbNufftAdjoint

    def normal(forward, adjoint, image, coils, trajectory):
        return adjoint(forward(image, trajectory, smaps=coils), trajectory, smaps=coils)

    model = Pipeline(normal, KbNufft((12, 12), numpoints=3), KbNufftAdjoint((12, 12), numpoints=3))
    trajectory = (2 * torch.rand(2, 40) - 1) * torch.pi
    return model, (complex_noise(1, 1, 12, 12), complex_noise(1, 3, 12, 12), trajectory)


@public(
    "MoDL",
    "deepinv",
    "MRI",
    "has a parameter named `lambda`, which torch writes into code as it is",
)
def modl() -> Built:
    from deepinv.models import DnCNN, MoDL
    from deepinv.physics import MRI

    network = MoDL(DnCNN(2, 2, depth=3, nf=4, pretrained=None), num_iter=2)
    # Most of these are unused, and the gradient of the first step size is only rounding error.
    network.params_algo.requires_grad_(False)
    mask = column_mask(16).float().repeat(16, 1)
    model = Pipeline(lambda network, physics, kspace: network(kspace, physics), network, MRI(mask))
    return model.eval(), (torch.randn(2, 2, 16, 16) * mask,)


@public("Ptychography", "deepinv", "optics")
def ptychography() -> Built:
    from deepinv.physics import Ptychography

    shifts = torch.tensor([[-2, -2], [-2, 2], [2, -2], [2, 2]])
    model = Ptychography((1, 12, 12), probe=complex_noise(1, 12, 12), shifts=shifts)
    return model, (complex_noise(2, 1, 12, 12),)


@public("Diffractive network", "torchoptics", "optics", "`propagator` compares the planes' `z`")
def diffractive_network() -> Built:
    from torchoptics import Field, System
    from torchoptics.elements import PhaseModulator

    spacing = 1e-5

    def intensity(system, light):
        field = Field(light, wavelength=7e-7, spacing=spacing)
        return system.measure_at_z(field, 3e-3).intensity()

    plates = [PhaseModulator(nn.Parameter(torch.randn(16, 16)), z, spacing) for z in (1e-3, 2e-3)]
    return Pipeline(intensity, System(*plates)), (complex_noise(2, 16, 16),)


@public("LMMSE equalizer", "sionna", "radio")
def lmmse_equalizer() -> Built:
    with torch.random.fork_rng(devices=[]):  # Importing sionna reseeds torch.
        from sionna.phy.mimo import lmmse_equalizer

    interference = complex_noise(5, 4, 8)
    covariance = interference @ interference.mH / 8 + torch.eye(4)
    return lmmse_equalizer, (complex_noise(5, 4), complex_noise(5, 4, 2), covariance)


@public("OFDM link", "sionna", "radio")
def ofdm_link() -> Built:
    with torch.random.fork_rng(devices=[]):  # Importing sionna reseeds torch.
        from sionna.phy.mapping import Demapper
        from sionna.phy.ofdm import OFDMDemodulator, OFDMModulator

    def link(modulate, demodulate, demap, symbols, noise):
        return demap(demodulate(modulate(symbols) + noise), noise.var())

    model = Pipeline(
        link,
        OFDMModulator(cyclic_prefix_length=4, device="cpu"),
        OFDMDemodulator(16, l_min=-1, cyclic_prefix_length=4, device="cpu"),
        Demapper("app", "qam", num_bits_per_symbol=4, device="cpu"),
    )
    example = (complex_noise(2, 3, 16), 0.5 * complex_noise(2, 60))
    model(*example)  # Blocks finish building, and check their settings, on the first call.
    return model, example


@public("S5", "s5-pytorch", "state-space models")
def s5() -> Built:
    from s5 import S5

    return S5(width=4, state_width=6).eval(), (torch.randn(2, 8, 4),)


@public("LRU", "LRU-pytorch", "state-space models")
def lru() -> Built:
    from LRU_pytorch import LRU

    return LRU(3, 4, state_features=6, rmin=0.5, rmax=0.95).eval(), (torch.randn(2, 5, 3),)


TRANSFORMER = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
# At the default scale of the weights attention is uniform, which would hide a wrong rotation.
DECODER = {**TRANSFORMER, "num_attention_heads": 2, "initializer_range": 0.3, "use_cache": False}


@public("Llama 4", "transformers", "rotary attention")
def llama4() -> Built:
    from transformers import Llama4ForCausalLM, Llama4TextConfig

    sizes = {"num_key_value_heads": 1, "head_dim": 8, "intermediate_size_mlp": 32}
    config = Llama4TextConfig(num_local_experts=2, **sizes, **DECODER)
    return Llama4ForCausalLM(config).eval(), (torch.randint(32, (2, 6)),)


@public("DeepSeek-V2", "transformers", "rotary attention")
def deepseek_v2() -> Built:
    from transformers import DeepseekV2Config, DeepseekV2ForCausalLM

    heads = {"qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 8}
    ranks = {"kv_lora_rank": 8, "q_lora_rank": 8}
    config = DeepseekV2Config(first_k_dense_replace=1, **heads, **ranks, **DECODER)
    return DeepseekV2ForCausalLM(config).eval(), (torch.randint(32, (2, 6)),)


@public("FNet", "transformers", "Fourier mixing")
def fnet() -> Built:
    from transformers import FNetConfig, FNetModel

    return FNetModel(FNetConfig(**TRANSFORMER)).eval(), (torch.randint(32, (2, 6)),)


@public("CNN", "complexPyTorch", "complex layers")
def complexpytorch_cnn() -> Built:
    from complexPyTorch import complexLayers as layers

    model = nn.Sequential(
        layers.ComplexConv2d(1, 4, 3),
        layers.ComplexBatchNorm2d(4),
        layers.ComplexReLU(),
        layers.ComplexMaxPool2d(2),
        nn.Flatten(),
        layers.ComplexLinear(64, 3),
    )
    model(complex_noise(8, 1, 10, 10))  # Moves the running statistics off their constants.
    return model.eval(), (complex_noise(2, 1, 10, 10),)


@public("Vision transformer", "torchcvnn", "complex layers")
def torchcvnn_vit() -> Built:
    from torchcvnn.nn import RMSNorm, ViT

    embed = nn.Linear(4, 8, dtype=torch.complex64)
    model = ViT(embed, num_layers=1, num_heads=2, embed_dim=8, hidden_dim=16, norm_layer=RMSNorm)
    return model.eval(), (complex_noise(2, 6, 4),)
