"""Puts libhalyard and its header into the package that pyproject.toml describes."""

import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithLibrary(build_py):
    def run(self) -> None:
        for tool in ("go", "make"):
            if not shutil.which(tool):
                raise SystemExit(f"building Halyard from source needs Go, gcc and make, and {tool} is not on PATH")
        subprocess.run(["make", "capi"], check=True)
        package = Path("python" if self.editable_mode else self.build_lib, "halyard")
        if not self.editable_mode:
            shutil.rmtree(package, ignore_errors=True)  # or files of an earlier checkout would ship
        super().run()
        (package / "native").mkdir(exist_ok=True)
        built = Path("build/capi")
        for file in (built / "include/halyard.h", built / "lib/libhalyard.so.1", *built.glob("lib/libhalyard_*.so")):
            shutil.copy(file, package / "native")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": "build/python"}},
)
