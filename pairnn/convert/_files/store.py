"""Converted models on disk: safetensors, with the model's description in its metadata."""

from __future__ import annotations

import os
import re
from pathlib import Path

from torch import Tensor, nn

from ..._core.checks import check_module
from .._errors import ConversionError, first_line, refusal
from .._sources.checkpoints import mismatches
from .._sources.torchvision import shapes_of
from .._tree import as_state, assign, named_state
from .atomic import atomically, check_destination
from .description import Description, check_dtype, describe
from .trial import try_out

METADATA_KEY = "pairnn"


def save(model: nn.Module, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Store a converted model, fine-tuned or not, so that `load` gives it back exactly.

    The model comes from torchvision, timm or transformers. It may have another configuration, and
    layers that you replaced or removed. The file holds its tensors and a description of its
    architecture, and no code. It appears whole or not at all. Before it is written, the model that
    it describes is built, and must give this one's answers on a random complex input.

    An option that you set is stored if it is a number, a string, a NumPy array, a tensor or a list
    of them. Ctrl-C, SIGTERM and SIGHUP leave nothing behind, but a `.pairnn-*` folder can outlive
    SIGKILL, or a signal during a write from a thread other than the main one.

    Args:
        model: A result of `complexify` or `load`.
        path: The safetensors file to write. A symbolic link is followed. A folder, a device or a
            pipe is refused.
        force: Whether to replace an existing file, which then keeps its mode, and its owner and
            group where the system allows. Other hard links to it keep the old content.

    Raises:
        ConversionError: If `load` could not rebuild the model. Nothing is written.
        OSError: If the file exists or cannot be written.

    Examples:
        >>> import tempfile, torchvision
        >>> from pairnn.convert import complexify, save
        >>> model = complexify(torchvision.models.squeezenet1_1(), torch.randn(1, 3, 32, 32))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(model, f"{folder}/model.safetensors")
    """
    check_module("save", model=model)
    check_destination(Path(path), force)
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    try:
        description = _vetted(describe(model).to_json())
    except ConversionError as error:
        raise ConversionError(
            f"save: load could not rebuild this model: {error}\nNothing was written. Store "
            "model.state_dict() with torch.save or safetensors instead, and load it into a model "
            "that you build again with the same code."
        ) from error
    # Copies, since safetensors refuses tensors that share memory, as a recurrent layer's may.
    state = _stored(model)
    tensors = {key: x.detach().to("cpu", copy=True).contiguous() for key, x in state.items()}
    with atomically(Path(path), force) as draft:
        _write(tensors, draft, {METADATA_KEY: description.to_json()})


def _write(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str]) -> None:
    """safetensors' writer, which would report a full disk in an error class of its own."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    try:
        save_file(tensors, path, metadata)
    except SafetensorError as error:
        code = re.search(r"(?:os error|code:) (\d+)", str(error))
        details = (int(code[1]), os.strerror(int(code[1]))) if code else (first_line(error),)
        raise OSError(*details) from error


def load(path: str | os.PathLike[str]) -> nn.Module:
    """The model in a file from `save` or `pairnn convert`: on the CPU, in eval mode, as stored.

    It uses no network and runs no code from the file, and the library that the model came from
    must be installed. Before it reads a tensor, it takes these steps:

    1. It looks the architecture up among the library's own, and each added layer among those of
       `torch.nn` and `pairnn.nn`. It refuses a configuration with keys such as `pretrained`,
       `checkpoint_path` or `auto_map`, or that names an attention kernel on the hub.
    2. Unless the model is an unchanged one of torchvision, a second Python process builds it
       without weights. The file is refused if that opens another file, uses the network, starts a
       program, makes more than 20,000 modules or takes more than ten minutes. On Linux the process
       is also limited to 3 GiB of memory and 120 seconds of CPU time. This takes as long as
       importing the library, and `save` does it too.
    3. It builds the model without weights, and compares the shapes with the file's. So the weights
       take no more memory than the file holds.

    Args:
        path: The safetensors file.

    Raises:
        ConversionError: If the file is damaged, or describes a model that cannot be built safely.

    Examples:
        >>> from pairnn.convert import load
        >>> model = load("r18.safetensors")  # doctest: +SKIP
    """
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise ConversionError(
                    "it describes no model. If it holds real weights, convert them with "
                    "`pairnn convert NAME --weights FILE`."
                )
            description = _vetted(file.metadata()[METADATA_KEY])
            shapes = {key: tuple(file.get_slice(key).get_shape()) for key in list(file.keys())}
            model = description.skeleton(shapes)
            blanks = _stored(model)
            if problems := mismatches(shapes_of(blanks), shapes):
                name = f"{description.architecture} of this version of {description.library}"
                raise refusal(f"its tensors do not fit {name}.", problems)
            values = {id(x): _read(file.get_tensor(key), key, x) for key, x in blanks.items()}
    except SafetensorError as error:
        raise ConversionError(
            f"load: {path} is truncated, or not a safetensors file ({first_line(error)})."
        ) from error
    except ConversionError as error:
        raise ConversionError(f"load: cannot use {path}: {error}") from error
    for key, blank in named_state(model).items():
        assign(model, key, values[id(blank)])
    return model.eval()


def _vetted(text: str) -> Description:
    description = Description.from_json(text)
    if not description.is_stock:  # the few numbers of a stock model only size meta tensors
        try_out(text)
    return description


def _stored(model: nn.Module) -> dict[str, Tensor]:
    """Each parameter and buffer under its first name, even a buffer that a state dict omits."""
    first: dict[int, tuple[str, Tensor]] = {}
    for key, x in named_state(model).items():
        first.setdefault(id(x), (key, x))
    return dict(first.values())


def _read(value: Tensor, key: str, blank: Tensor) -> Tensor:
    check_dtype(key, value, blank)
    return as_state(value.clone(), blank)  # safetensors maps a file that may be replaced
