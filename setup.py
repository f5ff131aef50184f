"""Puts libhalyard and its header into the package that pyproject.toml describes."""

import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


def version() -> str:
    """Is git's, as the programs' is: 1.2.3 at the tag v1.2.3, 1.2.3.post4+gCOMMIT four commits later, and 0.0.0+gCOMMIT before any tag."""
    if not Path(".git").exists():
        return "0.0.0"
    described = subprocess.check_output(["git", "describe", "--tags", "--long", "--always", "--match", "v[0-9]*"], text=True).strip()
    tagged = re.fullmatch(r"v(.+)-(\d+)-(g\w+)", described)
    if not tagged:
        return f"0.0.0+g{described}"
    release, distance, commit = tagged.groups()
    return release if distance == "0" else f"{release}.post{distance}+{commit}"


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
            (package / "native" / file.name).unlink(missing_ok=True)  # a running program may have it mapped
            shutil.copy(file, package / "native")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=version(),
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": "build/python"}},
)
