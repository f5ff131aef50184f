"""What the tests of the package without PyTorch share."""

import ctypes
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import ranks

import halyard

REPOSITORY = Path(__file__).parents[2]
PATIENCE = 60


def use_simulators(*backends):
    files = {
        "cuda": {"CUDA": "libcuda.so.1", "NCCL": "libnccl.so.2"},
        "maca": {"MACA": "libmcruntime.so"},
        "hip": {"HIP": "libamdhip64.so.7", "RCCL": "librccl.so.1"},
        "musa": {"MUSA": "libmusa.so.1"},
        "cann": {"CANN": "libascendcl.so", "HCCL": "libhccl.so"},
    }
    for variable in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
        del os.environ[variable]
    for backend in backends:
        os.environ.update({f"HALYARD_{name}_LIBRARY": str(REPOSITORY / "build/sim" / file) for name, file in files[backend].items()})


def job_name():
    return f"python-{uuid.uuid4().hex}"


def join(rank, size, name, backend="host"):
    return halyard.init(rank=rank, size=size, name=name, backend=backend, timeout=PATIENCE)


def _in_job(rank, size, name, function):
    with join(rank, size, name) as job:
        function(job)


def run_in_job(size, function):
    ranks.run(size, _in_job, job_name(), function)


def run_python(*arguments):
    """Returns the output of a program that must end well and warn of nothing."""
    ended = subprocess.run([sys.executable, "-W", "error", *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Legacy(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context_and_deleter", ctypes.c_uint64 * 2))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_uint64 * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class Producer:
    """A DLPack producer over any address, of one dimension. It notes the streams that consumers name."""

    def __init__(self, address, count, dtype=(2, 32), device=(1, 0), *, flags=0, stride=None, offset=0, major=1):
        strides = stride and ctypes.pointer(ctypes.c_int64(stride))
        self.tensor = _Tensor(address, device, 1, (*dtype, 1, 0), ctypes.pointer(ctypes.c_int64(count)), strides, offset)
        self.versioned = _Versioned((major, 0), (0, 0), flags, self.tensor)
        self.streams = []

    def __dlpack_device__(self):
        return tuple(self.tensor.device)

    def order(self, stream):
        self.streams.append(stream)

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        assert max_version[0] == 1
        self.order(stream)
        return _new_capsule(ctypes.addressof(self.versioned), b"dltensor_versioned", None)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        self.order(stream)
        self.legacy = _Legacy(self.tensor)
        return _new_capsule(ctypes.addressof(self.legacy), b"dltensor", None)
