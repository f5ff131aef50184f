"""The backend is built once, or the error says what is missing. Scripts stand in for the compiler."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from halyard.pytorch import _build


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets the compiler's script, in which $1 is the file to write."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", f"sh {tmp_path}/compiler")
    return lambda script: (tmp_path / "compiler").write_text(f'while [ "$1" != -o ]; do shift; done; shift; {script}')


def test_ranks_that_start_together_build_once(compiler, tmp_path):
    compiler(f'echo run >>{tmp_path}/runs; echo first >"$1"; sleep 0.5; echo second >>"$1"')
    with ThreadPoolExecutor(4) as threads:  # flock treats them as it does processes
        assert list(threads.map(lambda _: _build.build().read_text(), range(4))) == 4 * ["first\nsecond\n"]
    assert (tmp_path / "runs").read_text() == "run\n"


def test_each_release_of_pytorch_has_its_own_build(compiler, monkeypatch):
    compiler('touch "$1"')
    first = _build.build()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert _build.build() != first


def test_a_failed_build_shows_why_and_leaves_nothing(compiler, tmp_path):
    compiler('echo half >"$1"; echo "Python.h: No such file" >&2; exit 1')
    with pytest.raises(RuntimeError, match=r"(?s)Python's headers.*Python\.h: No such file"):
        _build.build()
    assert [path.name for path in tmp_path.glob("cache/halyard/*/*")] == ["lock"]
    compiler('echo whole >"$1"')
    assert _build.build().read_text() == "whole\n"


@pytest.mark.usefixtures("compiler")
def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "/nowhere/c++")
    with pytest.raises(SystemExit, match=r"needs a C\+\+20 compiler \(CXX names one\).*/nowhere/c\+\+ does not run"):
        runpy.run_module("halyard.pytorch", run_name="__main__")


@pytest.mark.usefixtures("compiler")
def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(RuntimeError, match=f"{tmp_path}/cache.*set TORCH_EXTENSIONS_DIR"):
        _build.build()
