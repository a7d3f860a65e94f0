"""The public models that benchmarks/zoo.py converts, with random weights and small inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Case = tuple[nn.Module, dict[str, Any] | tuple[Any, ...]]
"""A model, and the arguments of a call."""


SHORTENED_ABOVE = 60e6


class _TooLarge(BaseException):
    pass


def _parameter_count(name: str, limit: float, **options: Any) -> float:
    """That of one of timm's models. Building it stops as soon as it has more than `limit`."""
    import timm

    sizes = {}

    def count(module: nn.Module, key: str, parameter: Tensor) -> None:
        sizes[id(module), key] = parameter.numel()
        if sum(sizes.values()) > 1.3 * limit:  # a constructor may replace layers that it has made
            raise _TooLarge

    hook = nn.modules.module.register_module_parameter_registration_hook(count)
    with hook, suppress(_TooLarge), torch.device("meta"):
        return sum(p.numel() for p in timm.create_model(name, **options).parameters())
    return math.inf


def smallest_of(family: str) -> str:
    """Its name; for a large one that can be built with two blocks, also that option."""
    import timm

    small = "test", "atto", "pico", "nano", "xxs", "tiny", "xs", "small", "base", ""
    names = timm.list_models(module=family)
    best, size = "", math.inf
    for name in sorted(names, key=lambda name: [word in name for word in small].index(True)):
        if (count := _parameter_count(name, size)) < size:
            best, size = name, count
    for options in ({"depth": 2}, {"num_layers": 2}) if size > SHORTENED_ABOVE else ():
        with suppress(Exception):  # it takes no such option
            if _parameter_count(best, size, **options) < size:
                return f"{best}, {next(iter(options))}=2"
    return best


def _timm(description: str) -> Case:
    import timm

    name, _, shortened = description.partition(", ")
    create = partial(timm.create_model, name, **{shortened[:-2]: 2} if shortened else {})
    config = timm.get_pretrained_cfg(name)
    channels, usual, _ = config.input_size if config else (3, 224, 224)

    is_fixed, model = config is not None and config.fixed_input_size, None
    for side in (64, 128, usual) if is_fixed else (64, 84, 96, 128, 224, usual):
        x = torch.randn(1, channels, side, side)
        with suppress(Exception), torch.no_grad():  # the next size may do
            if model is None or is_fixed:
                model = create(**{"img_size": side} if is_fixed else {}).eval()
            model(x)
            return model, (x,)
    return create(), (x,)


def _torchvision(name: str) -> Case:
    from pairnn.convert._sources.torchvision import Recipe

    recipe = Recipe.default(name)
    if name.startswith("vit_"):  # four patches
        recipe = replace(recipe, image_size=2 * int(name.rpartition("_")[2]))
    return recipe.build(), (torch.randn(recipe.example_shape()),)


_BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT = _BLOCKS | {"intermediate_size": 48}
_VIT = _BERT | {"image_size": 32, "patch_size": 8}
_TEXT = _BERT | {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = _TEXT | {"num_key_value_heads": 1, "head_dim": 16}
_SPEECH = _BERT | {"conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 3]}
_SPEECH |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
_STAGES = {"hidden_sizes": [16, 32, 32, 64], "depths": [1] * 4}
_SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
_SEQ2SEQ = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 48}
_SEQ2SEQ |= {"decoder_ffn_dim": 48, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
_TRANSFORMERS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("ViTForImageClassification", "Dinov2Model", "DeiTModel"), _VIT),
    **dict.fromkeys(("CLIPVisionModel", "SiglipVisionModel", "DINOv3ViTModel"), _VIT),
    "ViTMAEForPreTraining": _VIT | {"decoder_hidden_size": 32, "decoder_num_hidden_layers": 1},
    "BeitModel": _VIT | {"use_relative_position_bias": True},
    **dict.fromkeys(("ResNetForImageClassification", "ConvNextModel", "ConvNextV2Model"), _STAGES),
    "SegformerForSemanticSegmentation": _STAGES | {"num_attention_heads": [1, 2, 2, 4]},
    **dict.fromkeys(("PoolFormerModel", "PvtV2Model"), _STAGES | {"num_attention_heads": [1] * 4}),
    **dict.fromkeys(("SwinModel", "Swinv2Model", "Swin2SRForImageSuperResolution"), _SWIN),
    **{name: {} for name in ("MobileNetV2Model", "MobileViTModel", "LevitModel")},
    **dict.fromkeys(("Wav2Vec2Model", "HubertModel", "WavLMModel"), _SPEECH),
    **dict.fromkeys(("Wav2Vec2ConformerModel", "Data2VecAudioModel"), _SPEECH),
    "WhisperEncoder": _SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 20},
    "EncodecModel": {"hidden_size": 16, "num_filters": 4, "codebook_size": 16},
    **dict.fromkeys(("BertModel", "RobertaModel", "GPT2LMHeadModel", "DebertaV2Model"), _TEXT),
    **dict.fromkeys(("LlamaForCausalLM", "Qwen3Model", "MambaModel"), _LLAMA),
    "T5EncoderModel": {"d_model": 32, "d_ff": 48, "num_layers": 2, "vocab_size": 50},
    "BartModel": _SEQ2SEQ | {"vocab_size": 50},
}


def _transformers(name: str) -> Case:
    import transformers
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    kind = WhisperEncoder if name == "WhisperEncoder" else getattr(transformers, name)
    model = kind(kind.config_class(**_TRANSFORMERS[name]))
    if model.main_input_name == "input_ids":
        mask = (torch.arange(7) < torch.tensor([[7], [5]])).long()
        return model, {"input_ids": torch.randint(3, 50, (2, 7)), "attention_mask": mask}
    side = _TRANSFORMERS[name].get("image_size", 224 if name == "LevitModel" else 64)
    shapes = {"pixel_values": (3, side, side), "input_features": (8, 40), "input_values": (800,)}
    shape = (1, 1280) if name == "EncodecModel" else shapes[model.main_input_name]
    return model, {model.main_input_name: torch.randn(2, *shape)}


_SIZES = {"spatial_dims": 2, "in_channels": 1, "out_channels": 2}
_LEVELS = _SIZES | {"channels": (4, 8, 16), "strides": (2, 2)}
_MONAI: dict[str, dict[str, Any]] = {
    "UNet": _LEVELS | {"num_res_units": 2},
    "AttentionUnet": _LEVELS,
    "BasicUNet": _SIZES | {"features": (4, 4, 8, 8, 16, 4)},
    "BasicUNetPlusPlus": _SIZES | {"features": (4, 4, 8, 8, 16, 4)},
    "DynUNet": _SIZES
    | {"kernel_size": [3] * 4, "strides": [1, 2, 2, 2], "upsample_kernel_size": [2] * 3}
    | {"filters": [4, 8, 8, 16], "deep_supervision": True},
    "FlexibleUNet": _SIZES | {"backbone": "efficientnet-b0"},
    "UNETR": _SIZES | {"img_size": 64, "hidden_size": 24, "mlp_dim": 32, "num_heads": 2},
    "SwinUNETR": _SIZES | {"feature_size": 12},
    "SegResNet": _SIZES | {"spatial_dims": 3},
    "SegResNetDS": _SIZES | {"init_filters": 8},
    "VNet": _SIZES,
    "HighResNet": _SIZES,
    "MedNeXt": _SIZES | {"init_filters": 4},
    "RegUNet": {"spatial_dims": 2, "in_channels": 1, "num_channel_initial": 4, "depth": 2},
    "VarAutoEncoder": {"spatial_dims": 2, "in_shape": (1, 64, 64), "out_channels": 1}
    | {"latent_size": 4, "channels": (4, 8), "strides": (2, 2)},
    "DiffusionModelUNet": _SIZES
    | {"channels": (8, 8), "attention_levels": (False, True), "num_res_blocks": 1}
    | {"norm_num_groups": 4},
}


def _monai(name: str) -> Case:
    from monai.networks import nets

    options = _MONAI[name]
    side = 16 if options["spatial_dims"] == 3 else 32 if name == "DiffusionModelUNet" else 64
    x = torch.randn(2, 1, *[side] * options["spatial_dims"])
    steps = (torch.tensor([3, 700]),) if name == "DiffusionModelUNet" else ()
    return getattr(nets, name)(**options), (x, *steps)


_TORCH: dict[str, Callable[[], nn.Module]] = {
    "RNN": partial(nn.RNN, 8, 6, 2, bidirectional=True),
    "GRU": partial(nn.GRU, 8, 6, 2, batch_first=True),
    "LSTM": partial(nn.LSTM, 8, 6, 2, bidirectional=True),
    "TransformerEncoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2
    ),
    "Transformer": partial(nn.Transformer, 8, 2, 1, 1, 16, activation="gelu", batch_first=True),
}


def _torch(name: str) -> Case:
    return _TORCH[name](), tuple(torch.randn(1 + (name == "Transformer"), 2, 5, 8))


BUILDERS = {
    "timm": _timm,
    "transformers": _transformers,
    "monai": _monai,
    "torch": _torch,
    "torchvision": _torchvision,
}


def names(library: str) -> list[str]:
    """The library's models; for timm, its families."""
    if library == "timm":
        import timm

        return [family for family in timm.list_modules() if timm.list_models(module=family)]
    if library == "torchvision":
        from pairnn.convert._sources.torchvision import architectures

        return architectures()
    return list({"transformers": _TRANSFORMERS, "monai": _MONAI, "torch": _TORCH}[library])
