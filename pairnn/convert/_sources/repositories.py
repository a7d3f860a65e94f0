"""Weights as the Hugging Face hub and `save_pretrained` lay them out, whole or in shards."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import ConversionError, first_line
from .state_files import read_file

_INDEX = ".index.json"
_NAMES = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", _INDEX)]


def _shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        beside = all(Path(name).name == name for name in names)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConversionError(f"{index} is not an index of shards, with a weight_map.") from error
    if not beside:
        raise ConversionError(f"{index} names a shard outside its own folder.")
    return names


def _read(path: Path, fetch: Callable[[str], Path]) -> Any:
    """A file's content, or for an index that of all its shards."""
    if not path.name.endswith(_INDEX):
        return read_file(path)
    state: dict[str, Any] = {}
    for name in _shard_names(path):
        shard = read_file(fetch(name))
        if not isinstance(shard, dict) or shard.keys() & state.keys():
            raise ConversionError(f"The shard {name} must be a state dict with keys of its own.")
        state |= shard
    return state


def _main_file(path: Path) -> Path:
    found = [path / name for name in _NAMES if (path / name).exists()] if path.is_dir() else [path]
    if not found:
        raise ConversionError(f"{path} has none of {', '.join(_NAMES)}.")
    return found[0]


def read_local(path: Path) -> Any:
    """The content of a file, an index of shards, or a folder that holds either."""
    main = _main_file(path)
    return _read(main, main.parent.joinpath)


def weight_files(path: Path) -> list[Path]:
    """The files that `read_local` would read."""
    with suppress(ConversionError, OSError):
        main = _main_file(path)
        shards = _shard_names(main) if main.name.endswith(_INDEX) else []
        return [main, *map(main.parent.joinpath, shards)]
    return [path]


def read_hub(repository: str, revision: str | None) -> Any:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        except Exception as error:  # the hub's HTTP client, and its errors, change between releases
            raise ConversionError(
                f"Cannot download hf:{repository}: {first_line(error)}"
            ) from error

    failure = ConversionError(f"hf:{repository} has none of {', '.join(_NAMES)}.")
    for name in _NAMES:
        try:
            path = fetch(name)
        except ConversionError as error:
            if isinstance(error.__cause__, LocalEntryNotFoundError):  # the next may be in the cache
                failure = error
            elif not isinstance(error.__cause__, EntryNotFoundError):
                raise
        else:
            return _read(path, fetch)
    raise failure
