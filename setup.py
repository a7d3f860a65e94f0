"""Builds the optional C++ kernels. Everything else about the package is in setup.cfg."""

import runpy
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

KERNELS = Path("pairnn", "_kernels")
builder = runpy.run_path(str(KERNELS / "build.py"))


class BuildKernels(build_ext):
    def run(self):
        folder = KERNELS if self.editable_mode or self.inplace else self.build_lib / KERNELS
        for variant in builder["variants_for_this_machine"]():
            try:
                builder["build"](variant, folder, Path("build", "kernels"))
            except (OSError, subprocess.CalledProcessError) as error:
                self.warn(f"pairnn is installed without its {variant} kernels: {error}")


class PlatformDistribution(Distribution):
    def has_ext_modules(self):
        return True


class AnyPythonWheel(bdist_wheel):
    """The kernels have a plain C interface, so one wheel serves every Python of a platform."""

    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel},
    distclass=PlatformDistribution,
)
