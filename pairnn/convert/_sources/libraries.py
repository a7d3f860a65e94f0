"""The libraries whose models the command fetches, and whose architectures a file may name."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import ConversionError
from .checkpoints import carry_over
from .torchvision import Recipe, architectures, family, shapes_of, suggestion, usual_shapes

Config = dict[str, Any]
_FROM_MODEL = "_from_model_config"
_MEDIA = {
    "pixel_values": "IMAGE",
    "input_values": "AUDIO",
    "input_features": "AUDIO",
    "input_ids": "SEQUENCE",
}


def noise_for(model: nn.Module, shape: tuple[int, ...]) -> dict[str, Tensor]:
    """A random input, under the name of the first argument of `forward`."""
    return {next(iter(inspect.signature(model.forward).parameters)): torch.randn(shape)}


class Library:
    """What pairnn needs of a library. It is imported only when one of its models is met."""

    name: str
    extra: str
    """The extra of pairnn's that installs it."""

    @property
    def module(self) -> ModuleType:
        try:
            return importlib.import_module(self.name)
        except ImportError as error:
            raise ConversionError(
                f'{self.name} cannot be imported ({error}). Run pip install ".[{self.extra}]".'
            ) from error

    def names(self) -> list[str]:
        """What `fetch` takes."""
        raise ConversionError(f"{self.name} takes a folder or a repository of the hub: no list.")

    def build(self, architecture: str, config: Config) -> nn.Module:
        """The real model, with fresh weights."""
        raise NotImplementedError

    def identify(self, model: Any) -> Iterator[tuple[str, Config]]:
        """The arguments of `build` that may have made `model`, the likeliest first."""
        raise NotImplementedError

    def fetch(self, name: str, trained: bool, channels: int | None, classes: int | None) -> Any:
        """The real model that users know by `name`, adapted to these numbers where given."""
        raise NotImplementedError

    def example(self, model: Any) -> dict[str, Tensor]:
        """A batch of one input of the usual size, under the names of `forward`'s arguments."""
        raise NotImplementedError

    def generation(self, model: Any) -> Config:
        """The settings of the model's `generate`, as JSON data."""
        return {}

    def set_generation(self, model: Any, settings: Config) -> None:
        raise ConversionError(f"a model of {self.name} has no generation settings.")


class Torchvision(Library):
    """Its configuration is a `Recipe`, which also serves the command."""

    name, extra = "torchvision", "convert"

    def names(self) -> list[str]:
        return architectures()

    def build(self, architecture: str, config: Config) -> nn.Module:
        return Recipe.checked(architecture, config).build(initialise=False)

    def identify(self, model: Any) -> Iterator[tuple[str, Config]]:
        shapes = shapes_of(model.state_dict())

        def distance(name: str) -> int:
            """The number of keys and of sizes that differ. `zip` leaves out the pair axes."""
            real = usual_shapes(name)
            sizes = (zip(real[k], shapes[k], strict=False) for k in real.keys() & shapes.keys())
            return len(real.keys() ^ shapes.keys()) + sum(a != b for both in sizes for a, b in both)

        if names := [name for name in architectures() if family(name) == type(model).__module__]:
            config = dataclasses.asdict(Recipe.matching(min(names, key=distance), shapes))
            config["transform_input"] = getattr(model, "transform_input", False)
            yield config.pop("architecture"), config

    def example(self, model: Any) -> dict[str, Tensor]:
        size = getattr(model, "image_size", 224)
        return noise_for(model, (1, 3, size, size))


class Timm(Library):
    """Its configuration is the keyword arguments of `timm.create_model`."""

    name = extra = "timm"

    def names(self) -> list[str]:
        return self.module.list_models(pretrained=True)

    def build(self, architecture: str, config: Config) -> nn.Module:
        if not self.module.is_model(architecture) or ":" in architecture:
            raise ConversionError(f"timm has no architecture {architecture!r}.")
        return self.module.create_model(architecture, **config)

    def identify(self, model: Any) -> Iterator[tuple[str, Config]]:
        if published := getattr(model, "pretrained_cfg", None):
            name, models = published["architecture"], self.module.models
            if (tagged := f"{name}.{published.get('tag')}") in models.list_pretrained(f"{name}.*"):
                name = tagged  # the weights' entry sets defaults, such as the image size
            # timm's own account follows `reset_classifier`, but leaves out the drop rates, and
            # has arguments that not every architecture takes back.
            given = getattr(model, "_model_args", {})
            yield name, given | models.get_model_args(model)
            yield name, given

    def fetch(self, name: str, trained: bool, channels: int | None, classes: int | None) -> Any:
        if ":" not in name and not self.module.is_model(name):
            raise ConversionError(
                f"timm has no such model.{suggestion(name, self.module.list_models())} "
                "`pairnn convert timm: --list` shows them all."
            )
        return self.module.create_model(name, trained, in_chans=channels, num_classes=classes)

    def example(self, model: Any) -> dict[str, Tensor]:
        shape = self.module.models.get_model_input_config(model)["input_size"]
        return noise_for(model, (1, *shape))


class Transformers(Library):
    """Its architecture is a model class of the library itself, and its configuration the usual."""

    name = extra = "transformers"

    def _class(self, architecture: str, model_type: Any) -> Any:
        """Classes such as `WhisperEncoder` are found only beside their configuration."""
        if not isinstance(model_type, str) or model_type not in self.module.CONFIG_MAPPING:
            raise ConversionError(f"transformers has no model_type {model_type!r}.")
        home = self.module.CONFIG_MAPPING[model_type].__module__
        module = importlib.import_module(home.replace(".configuration_", ".modeling_"))
        kind = vars(module).get(architecture)
        if not (isinstance(kind, type) and issubclass(kind, self.module.PreTrainedModel)):
            raise ConversionError(f"transformers has no {model_type} model {architecture!r}.")
        return kind

    def build(self, architecture: str, config: Config) -> nn.Module:
        kind = self._class(architecture, config.get("model_type"))
        return kind(self.module.CONFIG_MAPPING[config["model_type"]].from_dict(dict(config)))

    def identify(self, model: Any) -> Iterator[tuple[str, Config]]:
        if isinstance(model, self.module.PreTrainedModel):
            config = model.config.to_dict()
            if any(hasattr(module, "num_experts") for module in model.modules()):
                config["experts_implementation"] = "eager"  # the others have no rule
            attention = {"attn_implementation": model.config._attn_implementation}
            yield type(model).__name__, config | attention
            yield type(model).__name__, config  # a backbone may lack that kind of attention

    def fetch(self, name: str, trained: bool, channels: int | None, classes: int | None) -> Any:
        config = self.module.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = self.module.MODEL_MAPPING.get(type(config), None)
        with suppress(ConversionError):  # the class that was published may be remote code
            kind = self._class((config.architectures or [""])[0], config.model_type)
        if classes:
            config.num_labels = classes
            if kind and not kind.__name__.endswith(("Classification", "Segmentation")):
                heads = f"MODEL_FOR_{_MEDIA[kind.main_input_name]}_CLASSIFICATION_MAPPING"
                kind = getattr(self.module, heads).get(type(config), None)
        if kind is None:
            raise ConversionError(f"transformers has no such class of {config.model_type} model.")
        # Its kernels are code from the hub, too.
        options = {"dtype": torch.float32, "use_kernels": False}
        options["ignore_mismatched_sizes"] = bool(classes)
        model = kind.from_pretrained(name, config=config, **options) if trained else kind(config)
        if not trained and model.can_generate():
            with suppress(OSError):  # the repository has no settings of its own
                model.generation_config = self.module.GenerationConfig.from_pretrained(name)
        if not channels:
            return model
        if not hasattr(config, "num_channels"):
            raise ConversionError(f"{kind.__name__} takes no image, so it has no channels to set.")
        model.config.num_channels = channels
        result = carry_over(model, kind(model.config))
        if model.can_generate():
            result.generation_config = model.generation_config
        return result

    def generation(self, model: Any) -> Config:
        if not model.can_generate():
            return {}
        settings = model.generation_config.to_diff_dict()
        for key, value in settings.items():
            try:  # JSON would turn the keys of a dict into strings without a word
                settings[key] = json.loads(json.dumps(value, default=lambda x: x.tolist()))
                if isinstance(value, dict) and value.keys() != settings[key].keys():
                    raise TypeError
            except (TypeError, AttributeError) as error:
                raise ConversionError(
                    f"a file cannot hold generation_config.{key}. Pass it to generate instead."
                ) from error
        return {k: x for k, x in settings.items() if k[0] != "_" or k == _FROM_MODEL}

    def set_generation(self, model: Any, settings: Config) -> None:
        kind = self.module.GenerationConfig
        own = {key: x for key, x in settings.items() if key != _FROM_MODEL}
        if wrong := [key for key in own if key.startswith("_") or hasattr(kind, key)]:
            raise ConversionError(f"{wrong[0]!r:.80} is no generation setting.")
        model.generation_config = kind.from_dict(own)  # with the flag, it drops a model's own keys
        setattr(model.generation_config, _FROM_MODEL, settings.get(_FROM_MODEL))

    def example(self, model: Any) -> dict[str, Tensor]:
        config, name = model.config, model.main_input_name
        if name == "pixel_values":
            size = getattr(config, "image_size", 224)
            # Dinov2's image_size is that of its table of positions. It is given smaller images.
            size = 224 if config.model_type.startswith("dinov2") and size > 224 else size
            sizes = size if isinstance(size, (list, tuple)) else (size, size)
            example = torch.randn(1, config.num_channels, *sizes)
        elif name == "input_values":
            example = torch.randn(1, 16000)
        elif name == "input_features":
            example = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
        elif name == "input_ids":
            example = torch.randint(config.vocab_size, (1, 8))
        else:
            raise ConversionError(f"its input is {name}. Give complexify an example in Python.")
        if config.is_encoder_decoder and "decoder_input_ids" in (
            inspect.signature(model.forward).parameters
        ):
            return {name: example, "decoder_input_ids": torch.zeros(1, 4, dtype=torch.long)}
        return {name: example}


LIBRARIES = {library.name: library for library in (Torchvision(), Timm(), Transformers())}
