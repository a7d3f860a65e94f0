"""torchvision's architectures, and the few numbers that say which variant of one is meant."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..._core.trees import leaves, map_tensors
from .._errors import ConversionError
from .._tree import like

Shapes = Mapping[str, tuple[int, ...]]
INCEPTIONS = ("googlenet", "inception_v3")
AUXILIARY_HEADS = ("aux1.", "aux2.", "AuxLogits.", "aux_classifier.")


def architectures() -> list[str]:
    """The names of torchvision's classification models, and then of its segmentation models."""
    from torchvision import models

    return [*models.list_models(models), *models.list_models(models.segmentation)]


def family(name: str) -> str:
    """The Python module that defines this architecture."""
    from torchvision import models

    return models.get_model_builder(name).__module__


def suggestion(name: str, choices: list[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), lowered, n=1)
    return f" Did you mean {lowered[nearest[0]]}?" if nearest else ""


def check_architecture(name: str) -> None:
    if name not in architectures():
        raise ConversionError(
            f"{name!r} is not a torchvision classification or segmentation model."
            f"{suggestion(name, architectures())} `pairnn convert --list` shows them all."
        )


def shapes_of(state: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in state.items()}


class _EmptyOnMeta(TorchFunctionMode):
    """Layers get their weights from `torch.empty`. Under `torch.device("meta")` RegNet, which
    works out its widths with tensors, could not be built."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            return func(*args, **{**kwargs, "device": "meta"})
        if func.__name__.endswith(("normal_", "uniform_")) and leaves((args, kwargs))[0].is_meta:
            # Draws on meta would be most of the work. Others must happen, or `trunc_normal_` would
            # wait for ever for values within its bounds.
            return args[0] if args else kwargs["tensor"]
        if any(x.is_meta for x in leaves(args)):  # some constructors run a layer, to learn a size
            args, kwargs = map_tensors(lambda x: x.to("meta"), (args, kwargs))
        return func(*args, **kwargs)


@contextmanager
def weightless() -> Iterator[None]:
    """In this block, new layers take no memory for their weights and draw no random numbers."""
    with torch.random.fork_rng([]), _EmptyOnMeta():
        yield


def first_convolution(model: nn.Module) -> str:
    return next(name for name, module in model.named_modules() if isinstance(module, nn.Conv2d))


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A real torchvision model, all but its weights. docs/model-files.md describes the fields."""

    architecture: str
    num_classes: int
    in_channels: int = 3
    image_size: int = 224
    auxiliary: bool = False
    transform_input: bool = False

    @classmethod
    def default(cls, name: str) -> Recipe:
        check_architecture(name)
        return cls(
            name, 21 if "segmentation" in family(name) else 1000, auxiliary=name in INCEPTIONS
        )

    @classmethod
    def checked(cls, name: str, fields: Mapping[str, Any]) -> Recipe:
        """From the other fields as a file has them."""
        kinds = {field.name: field.type for field in dataclasses.fields(cls)[1:]}
        if fields.keys() != kinds.keys():
            raise ConversionError(f"its configuration must have the fields {', '.join(kinds)}.")
        for key, x in fields.items():
            if type(x).__name__ != kinds[key] or (type(x) is int and not 0 < x < 2**31):
                raise ConversionError(f"its configuration cannot have {key} = {x!r:.80}.")
        check_architecture(name)
        return cls(name, **fields)

    @classmethod
    def matching(cls, name: str, shapes: Shapes) -> Recipe:
        """The variant of `name` that a state dict, real or pair, is for, if it is for any."""
        recipe, usual = cls.default(name), usual_shapes(name)

        def size(key: str, dim: int, default: int) -> int:
            return max(shapes[key][dim], 1) if len(shapes.get(key, ())) > dim else default

        stem = next(key for key, shape in usual.items() if len(shape) == 4)
        head = [key for key in usual if key.endswith(".weight")][-1]
        image_size = recipe.image_size
        if name.startswith("vit_"):
            patch = int(name.rpartition("_")[2])
            tokens = size("encoder.pos_embedding", 1, (image_size // patch) ** 2 + 1)
            image_size = patch * max(math.isqrt(tokens - 1), 1)
        return cls(
            name,
            size(head, 0, recipe.num_classes),
            size(stem, 1, 3),
            image_size,
            any(key.startswith(AUXILIARY_HEADS) for key in shapes),
        )

    def build(self, initialise: bool = True) -> nn.Module:
        """The model with fresh weights. Nothing is downloaded."""
        from torchvision import models

        name, options = self.architecture, dict[str, Any](num_classes=self.num_classes)
        if name in INCEPTIONS:
            options |= {"aux_logits": self.auxiliary, "transform_input": self.transform_input}
            options["init_weights"] = initialise
        elif name.startswith("vit_"):
            options["image_size"] = self.image_size
        elif "segmentation" in family(name):
            options["weights_backbone"] = None
            options["aux_loss"] = self.auxiliary and not name.startswith("lraspp")
        model = models.get_model(name, weights=None, **options)
        if self.in_channels != 3:
            path = first_convolution(model)
            stem = like(nn.Conv2d, model.get_submodule(path), in_channels=self.in_channels)
            if initialise:
                stem.to_empty(device="cpu").reset_parameters()
            model.set_submodule(path, stem)
        return model

    def skeleton(self) -> nn.Module:
        """The model on the meta device: no memory is taken for its weights, whatever their size."""
        with weightless():
            return self.build(initialise=False).to("meta")

    def example_shape(self) -> tuple[int, ...]:
        """One small image that the model accepts, in training mode too."""
        name, size = self.architecture, 64
        if name.startswith(("vit_", "maxvit")):
            size = self.image_size
        elif name == "inception_v3":
            size = 299 if self.auxiliary else 75
        return 1, self.in_channels, size, size

    def usual_size(self) -> tuple[int, int]:
        """The height and width that the architecture is usually given."""
        size = 299 if self.architecture == "inception_v3" else self.image_size
        return size, size


@functools.cache
def usual_shapes(name: str) -> Shapes:
    """The keys and shapes of an architecture's state dict, without auxiliary heads."""
    recipe = dataclasses.replace(Recipe.default(name), auxiliary=False)
    return shapes_of(recipe.skeleton().state_dict())
