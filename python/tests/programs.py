"""Runs programs, such as torchrun, as a user who has set no HALYARD_ variable would."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from ranks import DEADLINE

REPOSITORY = Path(__file__).parents[2]


def torchrun(*arguments, python=sys.executable):
    return [python, "-m", "torch.distributed.run", *arguments]


@contextlib.contextmanager
def started(command, cwd=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HALYARD_")}
    # torchrun --standalone would otherwise use the address of the machine's name.
    environment = inherited | {"OMP_NUM_THREADS": "1", "PET_LOCAL_ADDR": "127.0.0.1"} | variables
    with subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True) as program:
        try:
            yield program
        finally:
            program.terminate()  # torchrun then ends its ranks


def output(program, deadline=DEADLINE):
    """Returns what a program prints, once it has ended well."""
    printed, _ = program.communicate(timeout=deadline)
    assert program.returncode == 0, printed
    return printed


def run(command, deadline=DEADLINE, **options):
    with started(command, **options) as program:
        return output(program, deadline)
