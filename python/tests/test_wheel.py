"""Each way of installing the package gives one that works outside the checkout."""

import shutil
import sys
import venv
import zipfile

import programs
import pytest

BUILD_DEADLINE = 600


def git(checkout, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "-c", "tag.gpgsign=false")
    return programs.run(["git", "-C", checkout, *identity, *arguments]).strip()


@pytest.fixture
def checkout(tmp_path):
    """A repository whose one commit has the working tree's files."""
    copy = tmp_path / "checkout"
    for name in git(programs.REPOSITORY, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (programs.REPOSITORY / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(programs.REPOSITORY / name, copy / name)
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "First"]):
        git(copy, *command)
    return copy


class Environment:
    """A virtual environment that has this one's PyTorch, and no Halyard."""

    def __init__(self, folder):
        venv.create(folder, system_site_packages=True, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"

    def run(self, command):
        return programs.run(command, BUILD_DEADLINE, cwd=self.folder, PYTHONPATH="")

    def install(self, *what):
        self.run([self.python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", *what])

    def describe(self):
        """Returns the package's version and the file of its library, which must load."""
        code = "import importlib.metadata as m, halyard._library as l; l.load(); print(m.version('halyard'), l.LIBRARY)"
        return self.run([self.python, "-c", code]).split()

    def assert_runs_the_example(self):
        shutil.copy(programs.REPOSITORY / "examples/python/ddp.py", self.folder)
        output = self.run(programs.torchrun("--standalone", "--nproc-per-node", 2, "ddp.py", python=self.python))
        assert sorted(output.splitlines()) == [f"rank {rank} of 2: y = 3.00 x + 2.00" for rank in range(2)]


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "environment")


def test_make_wheel(checkout, environment):
    git(checkout, "tag", "v1.2.3")
    programs.run(["make", "-C", checkout, "wheel"], BUILD_DEADLINE)
    assert git(checkout, "status", "--porcelain") == ""
    (wheel,) = checkout.glob("dist/*")
    assert wheel.name.startswith("halyard-1.2.3-py3-none-linux_")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name and "libhalyard_" not in name}
    sources = git(checkout / "python", "ls-files", "halyard").splitlines()
    assert packed == {*sources, "halyard/native/halyard.h", "halyard/native/libhalyard.so.1"}
    environment.install(wheel)
    shutil.rmtree(checkout)
    environment.assert_runs_the_example()


def test_pip_install_from_a_git_url(checkout, environment):
    git(checkout, "tag", "v1.2.3")
    git(checkout, "commit", "--quiet", "--allow-empty", "--message", "Second")
    environment.install(f"git+{checkout.as_uri()}")
    assert environment.describe()[0] == f"1.2.3.post1+g{git(checkout, 'rev-parse', '--short', 'HEAD')}"
    shutil.rmtree(checkout)
    environment.assert_runs_the_example()


def test_pip_install_of_a_checkout(checkout, environment):
    site = environment.folder / f"lib/python3.{sys.version_info.minor}/site-packages"
    version = f"0.0.0+g{git(checkout, 'rev-parse', '--short', 'HEAD')}"
    for options, folder in (([], site), (["--editable"], checkout / "python")):
        environment.install(*options, checkout)
        assert environment.describe() == [version, f"{folder}/halyard/native/libhalyard.so.1"]
        assert git(checkout, "status", "--porcelain") == ""
