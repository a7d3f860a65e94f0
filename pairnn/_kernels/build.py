"""Compiles every file in csrc/ into one library for each instruction set.

`pip install` runs this through setup.py. After a change to the C++, rebuild in place with

    make kernels                               # or: python pairnn/_kernels/build.py
    make kernels VARIANTS=avx512               # or: python pairnn/_kernels/build.py avx512

Only what changed is compiled again. `CXX` and `CXXFLAGS` choose the compiler and add to its flags.
This file imports the standard library alone, since torch is absent while pip builds.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "csrc"
VARIANTS = {  # the fastest first
    "avx512": "-mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma",
    "avx2": "-mavx2 -mfma",
    "portable": "",
}
TUNING = {"avx512": ["-mtune=skylake-avx512"], "avx2": ["-mtune=haswell"]}
# No -ffast-math: NaN must show, and sums must keep their order.
FLAGS = "-std=c++17 -O2 -ftree-vectorize -ffp-contract=fast -fno-math-errno"
FLAGS += " -fvisibility=hidden -Wall"
WINDOWS = sys.platform == "win32"
SUFFIX = ".dll" if WINDOWS else ".so"


def _digest(paths: Iterable[Path], *words: str) -> str:
    contents = [path.read_bytes() for path in sorted(paths)]
    return hashlib.sha256(b"\0".join([*contents, *map(str.encode, words)])).hexdigest()[:12]


def library_name(variant: str) -> str:
    """It holds a digest of the sources, so a library built from other sources is never loaded."""
    return f"{variant}-{_digest([*SOURCES.rglob('*.h'), *SOURCES.rglob('*.cpp')])}{SUFFIX}"


def variants_for_this_machine() -> list[str]:
    return list(VARIANTS) if platform.machine().lower() in ("x86_64", "amd64") else ["portable"]


def _words(text: str) -> list[str]:
    """The words of a command. On Windows a backslash is part of a path, and escapes nothing."""
    return shlex.split(text.replace("\\", "\\\\") if WINDOWS else text)


def compiler() -> list[str]:
    """The command that compiles C++: `CXX`, or else the usual one of this system."""
    if chosen := os.environ.get("CXX"):
        return [chosen] if shutil.which(chosen) else _words(chosen)
    if WINDOWS:
        # Microsoft's compiler lacks vector types, and MinGW's g++ misaligns them on the stack. So
        # pip installs Zig's clang for the build. Given no target, it would build for this one chip.
        if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
            machine = "aarch64" if platform.machine() == "ARM64" else "x86_64"
            program = str(Path(zig.origin).with_name("zig.exe"))
            return [program, "c++", "-target", f"{machine}-windows-gnu"]
        raise FileNotFoundError("found no C++ compiler. Run `pip install ziglang`.")
    if found := next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None):
        return [found]
    raise FileNotFoundError("found no C++ compiler. Install g++ or clang++, or name one in CXX.")


def _produce(command: list[str], target: Path) -> None:
    """Run a compiler. The target appears whole or not at all, and without by-products."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        unfinished = Path(folder, target.name)
        subprocess.run([*command, "-o", str(unfinished)], check=True)
        unfinished.replace(target)


def build(variant: str, folder: Path, cache: Path) -> Path:
    """Make one variant's library in `folder`, keeping object files in `cache`."""
    flags = f"{FLAGS} {VARIANTS[variant]}".split()
    if not WINDOWS:  # where code is relocatable anyway, and Zig has other names for processors
        flags += ["-fPIC", *TUNING.get(variant, ())]
    command = [*compiler(), *flags, *_words(os.environ.get("CXXFLAGS", ""))]

    def compile_one(source: Path) -> str:
        target = cache / f"{source.stem}-{_digest([source, *SOURCES.rglob('*.h')], *command)}.o"
        if not target.exists():
            _produce([*command, "-c", str(source)], target)
        return str(target)

    for directory in (folder, cache):
        directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sorted(SOURCES.rglob("*.cpp"))))
    library = folder / library_name(variant)
    _produce([*command, "-shared", *objects], library)
    for stale in set(folder.glob(f"{variant}-*{SUFFIX}")) - {library}:
        stale.unlink()
    return library


if __name__ == "__main__":
    for name in sys.argv[1:] or variants_for_this_machine():
        print(build(name, HERE, HERE.parents[1] / "build" / "kernels"))
