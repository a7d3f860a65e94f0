"""A trial build, in a process of its own that may reach nothing and take little.

A configuration is only data, but a library's constructors do whatever it says: make a billion
layers, fill a table of any size, or look a name up on a hub. No list of keys can foresee all that.
So a description is built in the caller's process only after it has been built harmlessly here.
"""

from __future__ import annotations

import functools
import itertools
import os
import subprocess
import sys
import traceback
from pathlib import PurePath
from typing import Any

from torch import nn

from .._errors import ConversionError
from .description import Description

MEMORY = 3 * 2**30
MODULES = 20_000
CPU_SECONDS = 120
_WALL_SECONDS = 600
_OUTWARD = ("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_VERDICT = "pairnn's verdict:"


@functools.lru_cache(maxsize=8)
def try_out(description: str) -> None:
    """Raise a `ConversionError` unless the description builds within the limits."""
    command = [sys.executable, "-c", _CHILD, *sys.path]
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves memory
    try:
        child = subprocess.run(
            command,
            input=description.encode(),
            capture_output=True,
            env=os.environ | one_thread,
            timeout=_WALL_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ConversionError(f"its model was not built in {_WALL_SECONDS} seconds.") from error
    _, finished, problem = child.stdout.decode(errors="replace").rpartition(_VERDICT)
    if not finished:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ConversionError(
            f"a trial build of its model, limited to {MEMORY >> 30} GiB and {CPU_SECONDS} seconds, "
            f"ended with status {child.returncode}. {last_words}".strip()
        )
    if problem.strip():
        raise ConversionError(problem.strip())


_CHILD = f"""
import sys
sys.path[:] = sys.argv[1:]
from {__name__} import Confinement
print({_VERDICT!r}, Confinement().problem(sys.stdin.read()))
"""


class _Overstep(BaseException):
    """Not an `Exception`, which a library might catch."""


class Confinement:
    """Restricts this process for the rest of its life."""

    def __init__(self) -> None:
        self.oversteps: list[str] = []
        self.modules = itertools.count()
        if sys.platform == "linux":
            import resource

            for kind, limit in (resource.RLIMIT_DATA, MEMORY), (resource.RLIMIT_CPU, CPU_SECONDS):
                limit = min(x for x in (limit, *resource.getrlimit(kind)) if x >= 0)
                resource.setrlimit(kind, (limit, limit))
        # torch's hook for new submodules would miss copies, which is how some stacks are made.
        setattr(nn.Module, "__new__", self._new_module)  # noqa: B010
        sys.addaudithook(self._watch)

    def problem(self, description: str) -> str:
        """Why the description must not be built, or nothing."""
        self.oversteps, self.modules = [], itertools.count()
        try:
            Description.from_json(description).skeleton({})
        except (ConversionError, _Overstep) as error:
            self.oversteps.append(str(error))
        return self.oversteps[0] if self.oversteps else ""

    def _refuse(self, deed: str) -> None:
        self.oversteps.append(f"building its model would {deed}.")
        raise _Overstep

    def _new_module(self, kind: type[nn.Module], /, *args: Any, **kwargs: Any) -> nn.Module:
        if next(self.modules) > MODULES:
            self._refuse(f"make more than {MODULES:,} modules")
        return object.__new__(kind)

    def _watch(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not _is_installed(args[0]) and not _is_importing():
            self._refuse(f"open {args[0]}")
        if event.startswith(_OUTWARD) and not _is_importing():
            self._refuse(f"use the network or start a program ({event})")


def _is_importing() -> bool:
    """A library loads its own modules as it needs them, and they look around as they load."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


def _is_installed(file: Any) -> bool:
    """Whether this is source code, a package's metadata, or timm's table for a pruned model."""
    path = PurePath(str(file))
    return path.suffix == ".py" or path.parent.name.endswith((".dist-info", ".egg-info", "_pruned"))
