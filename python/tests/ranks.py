"""Runs a test's function in a process for each rank. They fork from a server that has imported PyTorch, which saves seconds."""

import contextlib
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import traceback
from datetime import timedelta

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["numpy", "torch", "torch.distributed", "torch._dynamo"])

DEADLINE = 180


class Rank:
    def __init__(self, function, *arguments):
        self._results, child = _context.Pipe(duplex=False)
        self.process = _context.Process(target=_main, args=(child, function, arguments))
        self.process.start()
        child.close()

    def result(self):
        """Returns what the function returned, once its process has ended well."""
        assert self._results.poll(DEADLINE), "the rank hangs"
        failure, value = self._results.recv()
        assert not failure, failure
        self.process.join(DEADLINE)
        assert self.process.exitcode == 0
        return value


def _main(results, function, arguments):
    faulthandler.enable(sys.__stderr__)
    faulthandler.dump_traceback_later(DEADLINE - 5, file=sys.__stderr__)
    try:
        results.send((None, function(*arguments)))
    except BaseException:
        failure = traceback.format_exc()
        print(failure, file=sys.stderr)  # the first rank to be asked may only have seen this one go
        results.send((failure, None))


@contextlib.contextmanager
def started(size, function, *arguments):
    """Starts function(rank, size, *arguments) on each rank, and kills those that are left at the end."""
    ranks = [Rank(function, rank, size, *arguments) for rank in range(size)]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.process.kill()
            rank.process.join()


def run(size, function, *arguments):
    with started(size, function, *arguments) as ranks:
        return [rank.result() for rank in ranks]


@contextlib.contextmanager
def started_in_group(size, function, *arguments, backend="halyard", timeout=60, environment=()):
    """Is started, within PyTorch's default process group."""
    with (
        tempfile.TemporaryDirectory() as folder,
        started(size, _in_group, f"{folder}/store", backend, timeout, environment, function, arguments) as ranks,
    ):
        yield ranks


def run_in_group(size, function, *arguments, **options):
    with started_in_group(size, function, *arguments, **options) as ranks:
        return [rank.result() for rank in ranks]


def _in_group(rank, size, store, backend, timeout, environment, function, arguments):
    import torch
    import torch.distributed as dist

    os.environ.update(environment, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{store}", timedelta(seconds=timeout), size, rank)
    try:
        return function(rank, size, *arguments)
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
