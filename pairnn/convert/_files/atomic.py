"""Writing a file so that it appears whole or not at all, and nothing else is left behind."""

from __future__ import annotations

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._errors import first_line

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_UNCHANGED = "Nothing was changed."
_draft_folders: set[Path] = set()


def followed(path: str | os.PathLike[str]) -> Path:
    """Where writing to `path` would land. The end of a link need not exist."""
    return Path(os.path.realpath(path))


def check_destination(path: Path, force: bool, option: str = "force=True") -> None:
    target = followed(path)
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    if os.path.lexists(target) and not target.is_file():
        raise OSError(f"{path} is a device, a pipe or a loop of links. Give the name of a file.")
    if target.exists() and not force:
        raise FileExistsError(f"{path} exists. Use {option} to replace it.")


@contextmanager
def atomically(path: Path, force: bool, option: str = "force=True") -> Iterator[Path]:
    """A name to write to. The file, with any written beside it, moves to `path` on success.

    As with `open`, a link is followed, and a file that is replaced keeps its permissions.
    """
    target = followed(path)
    try:
        with _draft_folder(target.parent) as folder:
            draft = folder / target.name
            draft.touch()
            usual = draft.stat()  # what the umask allows; safetensors would make it private
            yield draft
            files = sorted(folder.iterdir(), key=lambda file: file == draft)
            moves = {file: followed(target.with_name(file.name)) for file in files}
            for file, place in moves.items():
                check_destination(place, force, option)
                _finish(file, next((p.stat() for p in (place, target) if p.exists()), usual))
            for file, place in moves.items():
                file.replace(place)
    except OSError as error:
        if str(error).endswith(_UNCHANGED) or isinstance(error, FileExistsError):
            raise  # in our words already, perhaps about another file written within this block
        # The system's own message would name the draft.
        reason = error.strerror or first_line(error).rstrip(".")
        failure = type(error)(f"Cannot write {path}: {reason}. {_UNCHANGED}")
        failure.errno = error.errno
        raise failure from error


def _finish(file: Path, like: os.stat_result) -> None:
    """Flush the file, since a lack of room may show only then, and give it the mode of `like`."""
    with file.open("r+b") as handle:
        os.fsync(handle.fileno())
    if hasattr(os, "chown"):
        for owner in (-1, like.st_uid):  # anybody may keep a group of theirs; only root, an owner
            with suppress(OSError):
                os.chown(file, owner, like.st_gid)
    file.chmod(like.st_mode)


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """A private folder, which is removed even if the process is told to stop."""
    folder = parent / f".pairnn-{uuid.uuid4().hex}"
    # A program's own handler stays: it either lets the write finish, or raises.
    may_handle = threading.current_thread() is threading.main_thread()
    unhandled = [s for s in _STOPS if may_handle and signal.getsignal(s) is signal.SIG_DFL]
    _draft_folders.add(folder)
    try:
        for number in unhandled:
            signal.signal(number, _clean_up_and_stop)
        folder.mkdir(0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _draft_folders.discard(folder)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _clean_up_and_stop(number: int, frame: Any) -> None:
    for folder in list(_draft_folders):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process outlives its own signal
