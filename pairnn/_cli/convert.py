"""Turn a pretrained real model into a complex one that starts with the same answers."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import logging
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..convert import ConversionError, save
from ..convert._complexify.api import IMAG_CHOICES, convert
from ..convert._complexify.check import TOLERANCE
from ..convert._complexify.rules.functions import as_pair
from ..convert._errors import first_line
from ..convert._files.atomic import atomically, check_destination, followed
from ..convert._sources.checkpoints import Wanted, carry_over, filled, pretrained, read_weights
from ..convert._sources.libraries import LIBRARIES, Library, noise_for
from ..convert._sources.repositories import weight_files
from ..convert._sources.torchvision import INCEPTIONS
from ..deploy import to_onnx

_EXTRAS = {
    "convert": ("torchvision", "safetensors", "huggingface_hub"),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
}

Inputs = dict[str, Tensor]


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 1000000, not {text!r}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "name",
        nargs="?",
        metavar="NAME",
        help="a torchvision model such as resnet18, or timm:NAME, or transformers:REPO",
    )
    add("-o", "--output", type=Path, metavar="OUT.safetensors", help="where to write the model")
    add(
        "--weights",
        default="DEFAULT",
        help="DEFAULT, a file or folder, hf:REPO, a torchvision weights name, or none",
    )
    add("--prefix", help="which model to take from weights that hold several, such as ema.")
    add(
        "--imag",
        choices=IMAG_CHOICES,
        default="zeros",
        help="how imaginary weights start; noise lets them learn from real input (default: zeros)",
    )
    add(
        "--readout",
        choices=("real", "abs", "none"),
        default="real",
        help="what the model returns of each complex output (default: real)",
    )
    add(
        "--mix-parts",
        action="store_true",
        help="let activations mix the real and imaginary parts; best for tuning on complex data",
    )
    add("--in-channels", type=_count, metavar="N", help="adapt the first convolution to N channels")
    add("--num-classes", type=_count, metavar="N", help="start a new head with N classes")
    add(
        "--transform-input",
        action="store_true",
        help="GoogLeNet and Inception: rescale the input, as torchvision's weights expect",
    )
    add("--onnx", type=Path, metavar="FILE", help="also export to ONNX, with a free batch size")
    add("--force", action="store_true", help="replace existing files")
    add(
        "--list",
        action="store_true",
        help="list the models of torchvision, or with timm: those of timm",
    )


def run(args: argparse.Namespace) -> int:
    for extra in ("convert", "onnx") if args.onnx else ("convert",):
        missing = [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]
        if missing:
            return _fail(f'{", ".join(missing)} not found. Run pip install ".[{extra}]".')
    source, name = (
        args.name.split(":", 1) if ":" in (args.name or "") else ("torchvision", args.name)
    )
    if source not in LIBRARIES:
        return _fail(f"{source}: is not a library. Use {', '.join(LIBRARIES)}.", 2)
    if not args.list and not (name and args.output):
        return _fail(
            "give a model and a file, as in: pairnn convert resnet18 -o r18.safetensors", 2
        )
    if args.onnx and args.output and followed(args.onnx) == followed(args.output):
        return _fail("-o and --onnx name the same file.", 2)
    sources = [followed(p) for p in weight_files(Path(args.weights))]
    if source == "transformers" and name:
        sources += map(followed, weight_files(Path(name)))
    if any(followed(p) in sources for p in (args.output, args.onnx) if p):
        return _fail("the output would replace the --weights file. Give it another name.", 2)
    if args.transform_input and (source != "torchvision" or name not in INCEPTIONS):
        return _fail(f"--transform-input is for {' and '.join(INCEPTIONS)} only.", 2)
    try:
        if args.list:
            print("\n".join(LIBRARIES[source].names()))
            return 0
        # Fresh layers and noise come from a fixed seed, so one command always writes one model.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            _convert(LIBRARIES[source], name, args)
    except (ConversionError, OSError) as error:
        return _fail(str(error))
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"pairnn convert: {message}", file=sys.stderr)
    return status


def _convert(library: Library, name: str, args: argparse.Namespace) -> None:
    for path in filter(None, (args.output, args.onnx)):
        check_destination(path, args.force, "--force")
    if library.name == "torchvision":
        real, small, usual = _torchvision_model(name, args)
    else:
        real, usual = _other_model(library, name, args)
        small = usual
    readout = None if args.readout == "none" else args.readout
    model, error = convert(real.eval(), (), args.imag, readout, {}, small, args.mix_parts)
    count = sum(parameter.numel() for parameter in real.parameters())
    print(f"Converted {args.name} (weights {args.weights}, {count:,} parameters).")
    print(
        f"Input {', '.join(f'{key} {tuple(as_pair(x).shape)}' for key, x in usual.items())}, "
        f"imag {args.imag}, readout {args.readout}{', parts mixed' * args.mix_parts}."
    )
    print(f"Error against the original in float64: {error:.1e} (limit {TOLERANCE:.0e}).")
    with ExitStack() as outputs:  # if either file cannot be made, neither appears
        if args.onnx:
            draft = outputs.enter_context(atomically(args.onnx, args.force, "--force"))
            error = _export(model, usual, draft)
            print(f"Error of ONNX Runtime against PyTorch: {error:.1e}.")
        save(model, args.output, force=args.force)
    for path in filter(None, (args.output, args.onnx)):
        print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")


def _other_model(library: Library, name: str, args: argparse.Namespace) -> tuple[nn.Module, Inputs]:
    """A model that its library fetches and adapts, and an input for it."""
    is_published = args.weights == "DEFAULT"
    content = None if is_published or args.weights.lower() == "none" else read_weights(args.weights)
    try:
        real = library.fetch(name, is_published, args.in_channels, args.num_classes)
        example = library.example(real)
    except Exception as error:  # each library and its hub client have errors of their own
        raise ConversionError(f"Cannot make {args.name}: {first_line(error)}") from error
    if content is not None:
        wanted = Wanted(name, list(real.state_dict()), lambda shapes: real)
        filled(wanted, content, args.weights, args.prefix, print)
    return real, example


def _torchvision_model(name: str, args: argparse.Namespace) -> tuple[nn.Module, Inputs, Inputs]:
    """The model, a small input for the check, and one of the usual size."""
    real, found = pretrained(name, args.weights, args.transform_input, args.prefix)
    channels, classes = args.in_channels or found.in_channels, args.num_classes or found.num_classes
    recipe = dataclasses.replace(found, in_channels=channels, num_classes=classes)
    if recipe.transform_input and channels != 3:
        recipe = dataclasses.replace(recipe, transform_input=False)
        print("Left out the rescaling of the input, which is for RGB.")
    elif name in INCEPTIONS and not recipe.transform_input and args.weights.lower() != "none":
        print("Note: if these weights descend from torchvision's, add --transform-input.")
    if channels != found.in_channels:
        print(f"Spread the first convolution from {found.in_channels} to {channels} channels.")
    if classes != found.num_classes:
        print(f"Replaced the head for {found.num_classes} classes by an untrained one.")
    real = real if recipe == found else carry_over(real, recipe.build())
    usual = 1, channels, *recipe.usual_size()
    return real, noise_for(real, recipe.example_shape()), noise_for(real, usual)


class _ByName(nn.Module):
    """Takes in a list what the model takes by these names."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs: list[Tensor]) -> Any:  # torch 2.9 cannot export `*inputs`
        return self.model(**dict(zip(self.names, inputs, strict=True)))


def _export(model: nn.Module, example: Inputs, path: Path) -> float:
    """Write the ONNX file with a free batch size, and return its error."""
    model = _ByName(model, list(example)).eval()
    inputs = [as_pair(x) for x in example.values()]
    with torch.no_grad():
        outputs = model(inputs)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the exporter's notes on torch's own internals
            report = to_onnx(
                model,
                ([torch.cat((x, x)) for x in inputs],),  # the exporter takes a size of 1 as fixed
                path,
                dynamic_shapes=([{0: "batch"} for _ in inputs],),
                input_names=list(example) if len(example) > 1 else ["input"],
                output_names=list(outputs) if isinstance(outputs, dict) else ["output"],
                force=True,  # it is an empty draft
            )
    except torch.onnx.OnnxExporterError as error:
        raise ConversionError(
            f"ONNX export failed: {first_line(error.__cause__ or error)}"
        ) from error
    except ValueError as error:
        raise ConversionError(
            f"{error} For those options, convert without --onnx and call pairnn.deploy.to_onnx."
        ) from error
    finally:
        logger.setLevel(level)
    return report.error
