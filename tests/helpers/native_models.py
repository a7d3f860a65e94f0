"""The networks of `pairnn.models`, written again on complex128 tensors with torch alone.

Each takes a model and an input, and reads nothing of the model but its state dict, its mode and
the U-Net's `scaling`, or a speech model's frames and strides.
"""

import itertools

import torch
from torch.nn import functional as F

EPS = 1e-5


class State:
    """The part of a state dict under a prefix: `state["a.b"]` goes deeper."""

    def __init__(self, model, prefix=""):
        self.model, self.prefix = model, prefix
        self.tensors = model.state_dict(keep_vars=True)

    def __getitem__(self, name):
        return State(self.model, f"{self.prefix}{name}.")

    def __contains__(self, name):
        return any(f"{key}.".startswith(f"{self.prefix}{name}.") for key in self.tensors)

    def __iter__(self):
        return (self[i] for i in itertools.takewhile(self.__contains__, itertools.count()))

    def real(self, name):
        return self.tensors[self.prefix + name]

    def complex(self, name):
        return torch.complex(*self.real(name).unbind(-1)) if name in self else None


def on_parts(function, z):
    return torch.complex(function(z.real), function(z.imag))


def crelu(z):
    return on_parts(torch.relu, z)


def linear(state, z):
    return z @ state.complex("weight").T + state.complex("bias")


def real_linear(state, x):
    return F.linear(x, state.real("weight"), state.real("bias"))


def conv(state, z, stride=1, same=True):
    weight = state.complex("weight")
    function = (F.conv1d, F.conv2d, F.conv3d)[z.ndim - 3]
    return function(z, weight, state.complex("bias"), stride, same * (weight.shape[-1] // 2))


def circular_norm(state, z, dims):
    """To mean 0 and E|z|^2 = 1 over `dims`, then a gain and a bias for each of the last axis."""
    z = z - z.mean(dims, keepdim=True)
    power = (z * z.conj()).real.mean(dims, keepdim=True)
    bias = state.complex("bias") if "bias" in state else 0
    return z / (power + EPS).sqrt() * state.real("weight") + bias


def whitening_norm(state, z):
    """W (2 (V + eps))^(-1/2) (z - mean) + b for each channel, by an eigendecomposition."""
    channels_first = z.transpose(0, 1)
    points = torch.stack((channels_first.real.flatten(1), channels_first.imag.flatten(1)), 1)
    if state.model.training:
        mean, covariance = points.mean(-1), torch.stack([p.cov(correction=0) for p in points])
    else:
        mean, covariance = state.real("running_mean"), state.real("running_var")
    values, vectors = torch.linalg.eigh(covariance)
    gain = vectors * (2 * (values[:, None] + EPS)).rsqrt() @ vectors.mT
    y = state.real("weight") @ gain @ (points - mean[..., None]) + state.real("bias")[..., None]
    return torch.complex(y[:, 0], y[:, 1]).view(channels_first.shape).transpose(0, 1)


def resnet(model, z):
    def conv_norm(state, z, stride=1):
        return whitening_norm(state[1], conv(state[0], z, stride))

    state = State(model)
    z = crelu(conv_norm(state["stem"], z))
    for block in state["blocks"]:
        stride = 2 if "shortcut" in block else 1  # only a new stage changes the shape
        y = conv_norm(block["second"], crelu(conv_norm(block["first"], z, stride)))
        z = crelu(y + (conv_norm(block["shortcut"], z, 2) if stride == 2 else z))
    return linear(state["head.2"], z.flatten(2).mean(2)).real


def unet(model, z, condition=None):
    def block(state, z, stride=1):
        for index, step in ((0, stride), (3, 1)):
            z = conv(state[index], z, step).movedim(1, -1)
            z = circular_norm(state[index + 1], z, tuple(range(1, z.ndim)))
            if index + 2 in state:
                z = (z.abs() + state[index + 2].real("bias")).relu() * z.sgn()
            else:
                z = crelu(z)
            z = z.movedim(-1, 1)
        if condition is None:
            return z
        return z * torch.stack([next(gains) for _ in z[0]], 1)[(..., *[None] * (z.ndim - 2))]

    state = State(model)
    if condition is not None:
        hidden = F.silu(real_linear(state["gains.0"], condition))
        gains = iter(1 + real_linear(state["gains.2"], hidden).T)
    size = z.abs().square().mean(tuple(range(1, z.ndim)), keepdim=True).sqrt()
    levels = [block(state["stem"], z / size if model.scaling else z)]
    for down in state["down"]:
        levels.append(block(down, levels[-1], 2))
    z = levels.pop()
    for up in state["up"]:
        skip = levels.pop()
        for dim in range(2, z.ndim):  # nearest neighbours
            count = skip.shape[dim]
            z = z.index_select(dim, torch.arange(count) * z.shape[dim] // count)
        z = block(up, torch.cat((skip, z), 1))
    return conv(state["head"], z) * (size if model.scaling == "equivariant" else 1)


def split_norm(state, z):
    def of_part(x, part):
        if state.model.training:
            variance, mean = torch.var_mean(x, (0, 1, 2), correction=0)
        else:
            variance, mean = (state.real(f"running_{k}")[:, part] for k in ("var", "mean"))
        y = (x - mean) / (2 * (variance + EPS)).sqrt()
        return y * state.real("weight")[:, part] + state.real("bias")[:, part]

    z = z.movedim(1, -1)
    return torch.complex(of_part(z.real, 0), of_part(z.imag, 1)).movedim(-1, 1)


def lstm(state, x):
    weights = [
        state.real(f"{name}_l0") for name in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
    ]
    h = c = x.new_zeros(len(x), weights[2].shape[1])
    outputs = []
    for step in x.unbind(1):
        i, f, g, o = (F.linear(step, *weights[:2]) + F.linear(h, *weights[2:])).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs, 1)


def enhancer(model, wave):
    """DCCRN or DCUNet, between a bank of filters and its transpose."""

    def convolve(name, z):
        layer, weights = model.get_submodule(name), state[name]
        given = z, weights.complex("weight"), weights.complex("bias"), layer.stride, layer.padding
        return (
            F.conv_transpose2d(*given, layer.output_padding)
            if layer.transposed
            else F.conv2d(*given)
        )

    def block(name, z):
        z = split_norm(state[name]["norm"], convolve(f"{name}.conv", z))
        slope = state[name].real("activation.weight")[0] if recurrent else (0.01, 0.01)
        re, im = (
            torch.where(x > 0, x, s * x) for x, s in zip((z.real, z.imag), slope, strict=True)
        )
        return torch.complex(re, im)

    state, n, hop, width = (
        State(model),
        model.stft.n_fft,
        model.stft.hop_length,
        model.stft.win_length,
    )
    recurrent, times = "lstms" in state, torch.arange(width).double()
    angles = (
        -2 * torch.pi / n * torch.arange(n // 2 + 1).double()[:, None] * (times + (n - width) // 2)
    )
    filters = (
        torch.exp(1j * angles) * torch.sin(torch.pi * times / width) * (4 * hop / width / n) ** 0.5
    )
    filters[[0, -1]] /= 2**0.5
    spectrum = F.conv1d(wave[:, None] + 0j, filters[:, None], stride=hop)
    frames = spectrum.shape[-1]
    z = (
        spectrum[:, None, :-1]
        if recurrent
        else F.pad(spectrum[:, None], (0, (1 - frames) % model.time_stride))
    )
    skips = []
    for index in range(len(model.encoders)):
        skips.append(z := block(f"encoders.{index}", z))
    skips.pop()
    if recurrent:
        y = z.flatten(1, 2).mT
        for pair in state["lstms"]:
            f, g = pair["real"], pair["imag"]
            y = torch.complex(lstm(f, y.real) - lstm(g, y.imag), lstm(f, y.imag) + lstm(g, y.real))
        z = torch.cat((linear(state["linear"], y).mT.reshape(z.shape), z), 1)
    for index in range(len(model.decoders)):
        z = torch.cat((block(f"decoders.{index}", z), skips.pop()), 1)
    mask = convolve("head", z)[:, 0, :, :frames]
    masked = spectrum * F.pad(mask.abs().tanh() * mask.sgn(), (0, 0, 0, int(recurrent)))
    output = F.conv_transpose1d(masked, filters.conj()[:, None], stride=hop).real[:, 0]
    return F.pad(output, (0, wave.shape[-1] - output.shape[-1]))


def fno(model, z):
    state, dims = State(model), tuple(range(2, z.ndim))
    z = conv(state["lift"], z)
    for spectral, pointwise in zip(state["spectral"], state["pointwise"], strict=True):
        weight, spectrum = spectral.complex("weight"), torch.fft.fftn(z, dim=dims)
        mixed = torch.zeros_like(spectrum)
        for k in itertools.product(*(range(-(n // 2), n // 2 + 1) for n in weight.shape[2:])):
            mixed[(..., *k)] = spectrum[(..., *k)] @ weight[(..., *k)].T
        z = on_parts(F.gelu, conv(pointwise, z) + torch.fft.ifftn(mixed, dim=dims))
    return conv(state["project"], z)


def real_fno(model, x):
    """For one axis."""

    def pointwise(state, x):
        return F.conv1d(x, state.real("weight"), state.real("bias"))

    state = State(model)
    x = pointwise(state["lift"], x)
    for spectral, local in zip(state["spectral"], state["pointwise"], strict=True):
        weight = spectral.complex("weight")
        low = torch.einsum("oik,nik->nok", weight, torch.fft.rfft(x)[..., : weight.shape[-1]])
        x = F.gelu(pointwise(local, x) + torch.fft.irfft(low, x.shape[-1]))
    return pointwise(state["project"], x)


def attention(state, z, heads):
    projected = z @ state.complex("in_proj_weight").T + state.complex("in_proj_bias")
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected.chunk(3, -1))
    weights = ((q @ k.mH).real / q.shape[-1] ** 0.5).softmax(-1)
    return linear(state["out_proj"], ((weights + 0j) @ v).transpose(1, 2).flatten(2))


def vit(model, z, heads):
    state = State(model)
    patch = state["patches"].complex("weight").shape[2:]
    z = conv(state["patches"], z, patch, same=False).flatten(2).mT
    z = z + state["position"].complex("weight")
    for layer in state["layers"]:
        z = z + attention(layer["self_attn"], circular_norm(layer["norm1"], z, -1), heads)
        hidden = crelu(linear(layer["linear1"], circular_norm(layer["norm2"], z, -1)))
        z = z + linear(layer["linear2"], hidden)
    return linear(state["head.0"], circular_norm(state["norm"], z, -1).mean(1)).real
