"""Another allocator's GPU memory, on the simulators."""

import ctypes
import os
import subprocess

import numpy as np
import pytest
import ranks
from support import PATIENCE, REPOSITORY, LegacyProducer, Producer, job_name, join, use_simulators

import halyard

SIMULATORS = REPOSITORY / "build/sim"
COUNT = 1 << 14


@pytest.fixture(scope="module", autouse=True)
def _simulators():
    subprocess.run(["make", "-s", "sim"], cwd=REPOSITORY, check=True)


class Framework:
    """Allocates on a GPU, and fills what it allocates on a stream of its own, late."""

    def __init__(self, gpu):
        use_simulators("cuda")
        self.gpu, self.cuda = gpu, ctypes.CDLL(str(SIMULATORS / "libcuda.so.1"))
        context, self.stream, self.event = (ctypes.c_void_p() for _ in range(3))
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), gpu)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)
        self.call("cuEventCreate", ctypes.byref(self.event), 2)

    def call(self, name, *arguments):
        assert getattr(self.cuda, name)(*arguments) == 0, name

    def full(self, byte, kind=Producer):
        address = ctypes.c_uint64()
        self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(COUNT))
        self.call("cuLaunchHostFunc", self.stream, ctypes.CDLL(None).usleep, ctypes.c_void_p(30_000))
        self.call("cuMemsetD8Async", address, byte, ctypes.c_size_t(COUNT), self.stream)
        tensor = kind(address.value, COUNT, (1, 8), (2, self.gpu))
        tensor.order = lambda stream: self.order(tensor, stream)
        return tensor

    def order(self, tensor, stream):
        tensor.streams.append(stream)
        self.call("cuEventRecord", self.event, self.stream)
        self.call("cuStreamWaitEvent", ctypes.c_void_p(stream), self.event, 0)


def content(device, tensor):
    device.copy(host := np.zeros(COUNT, "u1"), tensor)
    return set(host.tolist())


def collectives(rank, size, name):
    framework = Framework(rank)
    with join(rank, size, name, "CUDA") as job:
        comm, device = job.comm, job.device
        assert (comm.library, device.info.index) == ("nccl", rank)
        for byte in (1, 2):  # a first call waits for the whole device anyway
            comm.all_reduce(tensor := framework.full(rank + byte))
            assert content(device, tensor) == {2 * byte + 1}
            assert content(device, framework.full(byte)) == {byte}
        with (
            device.stream(high_priority=True) as own,
            device.wrap_stream(framework.stream.value) as foreign,
            device.wrap_stream(0) as default,
        ):
            for stream, number in ((own, own.native), (foreign, framework.stream.value), (default, 1)):
                comm.all_reduce(tensor := framework.full(rank + 2, LegacyProducer), stream=stream)
                assert tensor.streams == [number]
                stream.wait(PATIENCE)
                assert content(device, tensor) == {5}
        (comm.post_recv(tensor, 0) if rank else comm.post_send(framework.full(7), 1)).wait()
        assert content(device, tensor) == {7 if rank else 5}
        with pytest.raises(ValueError, match="is on GPU 5, but the call is on cuda device"):
            comm.all_reduce(Producer(4096, 1, device=(2, 5)))
        with pytest.raises(NotImplementedError):
            comm.all_reduce(tensor, op="bit_or")
        comm.barrier()


def test_collectives_follow_the_producers_stream():
    ranks.run(2, collectives, job_name())


def buffers(rank, size):
    Framework(1)
    assert halyard.device_count("cuda") == 8
    with halyard.open_device("cuda", 1) as device, halyard.open_device("cuda", 1) as again, device.stream() as stream:
        with device.alloc(COUNT) as buffer, device.alloc(COUNT, memory="pinned") as pinned, device.alloc(1, memory="managed") as managed:
            assert [each.__dlpack_device__() for each in (buffer, pinned, managed)] == [(2, 1), (1, 0), (13, 1)]
            device.fill(buffer, 4, stream=stream)
            device.copy(pinned, buffer, stream=stream)
            assert (np.from_dlpack(pinned) == 4).all()
            assert content(again, buffer) == {4}  # through DLPack
            with pytest.raises(ValueError, match="cannot reach"):
                np.asarray(buffer)
            with pytest.raises(BufferError):
                buffer.__dlpack__(dl_device=(1, 0))
            with device.export_dmabuf(buffer) as exported:
                assert os.pread(exported.fileno(), exported.length, exported.offset) == bytes([4] * COUNT)
        with device.pin(word := np.zeros(1, "u8")):
            stream.write_value(word, 6)
            stream.wait()
        assert word[0] == 6


def test_buffers():
    ranks.run(1, buffers)


def other_vendors(rank, size):
    use_simulators("cuda", "hip", "cann")
    with halyard.open_device("cuda", 1) as nvidia, halyard.open_device("hip", 1) as amd, halyard.open_device("cann", 1) as huawei:
        for device, device_type in ((amd, 10), (huawei, 12)):
            with device.alloc(COUNT) as buffer, halyard.open_device(device.info.backend, 1) as again, device.stream() as stream:
                assert buffer.__dlpack_device__() == (device_type, 1)
                device.fill(buffer, 4, stream=stream)
                assert content(again, buffer) == {4}
                with pytest.raises(ValueError, match=f"on a {device.info.backend} device, but the call is on cuda"):
                    nvidia.fill(buffer)
        with amd.alloc(1, memory="managed") as managed:
            assert managed.__dlpack_device__() == (10, 1)

        hip, address = ctypes.CDLL(os.environ["HALYARD_HIP_LIBRARY"]), ctypes.c_uint64()
        assert (hip.hipSetDevice(1), hip.hipMalloc(ctypes.byref(address), ctypes.c_size_t(COUNT))) == (0, 0)
        tensor = Producer(address.value, COUNT, (1, 8), (10, 1))
        with amd.wrap_stream(0) as default:
            amd.fill(tensor, 7, stream=default)
            default.wait()
        assert tensor.streams == [0]
        with halyard.Engine() as sender, halyard.Engine(backend="cuda") as receiver:
            receiver.register(pool := np.zeros(COUNT, "u1"), "read_write", name="pool")
            peer = sender.add_peer(receiver.metadata())
            peer.write(halyard.Pieces(sender.register(tensor), peer.key("pool"), 0, 0, COUNT))
            assert (pool == 7).all()
            with pytest.raises(NotImplementedError, match=r"on a rocm device, but the backend .* is cuda"):
                receiver.register(tensor)
        for device, refused, reason in ((nvidia, tensor, "on a rocm device"), (amd, Producer(4096, 1, device=(2, 1)), "on a cuda device")):
            with pytest.raises(ValueError, match=reason):
                device.fill(refused)
        with pytest.raises(NotImplementedError, match="orders no stream"):
            huawei.fill(Producer(4096, 1, device=(12, 1)))


def test_other_vendors():
    ranks.run(1, other_vendors)


def transfers(rank, size, metadata):
    framework = Framework(2)
    with halyard.Engine(backend="cuda") as engine, halyard.open_device("cuda", 2) as device:
        peer = engine.add_peer(metadata)
        peer.write(halyard.Pieces(engine.register(framework.full(8)), peer.key("pool"), 0, 0, COUNT))
        peer.send(framework.full(9))
        engine.recv(tensor := framework.full(0))
        assert content(device, tensor) == {1}


def test_transfers():
    with halyard.Engine() as engine:
        engine.register(pool := np.zeros(COUNT, "u1"), "read_write", name="pool")
        with ranks.started(1, transfers, engine.metadata()) as (other,):
            envelope = engine.recv(message := np.zeros(COUNT, "u1"), timeout=PATIENCE)
            engine.find_peer(envelope.sender_id).send(np.ones(COUNT, "u1"))
            other.result()
    assert (pool == 8).all()
    assert (message == 9).all()
