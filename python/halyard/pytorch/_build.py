"""Builds the C++ backend against the installed PyTorch, whose ABI changes with each release."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from halyard import _library

_SOURCES = Path(__file__).parent / "csrc"
_MODULE = "halyard_c10d"


def _cache() -> Path:
    digest = hashlib.sha256(repr((torch.version.git_version, torch.__config__.show().split("Build settings")[-1])).encode())
    for source in [*sorted(_SOURCES.iterdir()), _library.NATIVE / "halyard.h"]:
        digest.update(source.read_bytes())
    root = os.environ.get("TORCH_EXTENSIONS_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_extensions")
    return Path(root, "halyard", f"torch-{torch.__version__}-{sysconfig.get_config_var('SOABI')}-{digest.hexdigest()[:16]}")


def _compile(target: Path) -> None:
    from torch.utils import cpp_extension

    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", f"-I{_library.NATIVE}"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{path}" for path in (*cpp_extension.include_paths(), sysconfig.get_path("include", "posix_prefix"))),
        *(str(_SOURCES / "module.cpp"), str(_library.LIBRARY), "-o", str(target)),
        *(f"-L{path}" for path in cpp_extension.library_paths()),
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    needs = "Halyard's PyTorch backend needs a C++20 compiler (CXX names one) and Python's headers"
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RuntimeError(f"{needs}, and {command[0]} does not run: {error}") from error
    except subprocess.CalledProcessError as error:
        raise RuntimeError(f"{needs}, and did not build for PyTorch {torch.__version__}:\n{error.stderr[:4000]}") from error


def build() -> Path:
    """Returns the extension's file. Of ranks that start together, one builds it and the others wait."""
    cache = _cache()
    extension = cache / f"{_MODULE}.so"
    if extension.exists():
        return extension
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel releases it if this rank is killed
            if not extension.exists():
                print(f"halyard: building the backend for PyTorch {torch.__version__}, once", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    partial = Path(scratch, extension.name)
                    _compile(partial)
                    partial.replace(extension)
    except OSError as error:
        raise RuntimeError(f"Halyard cannot keep its PyTorch backend in {cache} ({error}); set TORCH_EXTENSIONS_DIR") from error
    return extension


@functools.cache
def load() -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE, build())
    assert spec is not None
    assert spec.loader is not None
    _library.load()  # the extension then finds it by its soname
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
