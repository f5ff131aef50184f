"""Devices, buffers, streams, and what counts as an array."""

import array
import copy
import ctypes
import gc
import weakref

import numpy as np
import pytest
from support import LegacyProducer, Producer, eventually

import halyard


@pytest.fixture
def device():
    with halyard.open_device("HOST") as opened:
        yield opened


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        return any(line.startswith(f"{address:x}-") for line in maps)


def test_a_device_describes_itself(device):
    assert device.info in halyard.devices("host")
    assert device.info.host_accessible
    assert device.free_memory() > 0
    assert device.supports("VMM")
    assert not device.supports("kernels")
    assert device.why_not("kernels")
    with pytest.raises(ValueError, match="nonesuch"):
        halyard.open_device("nonesuch")
    with pytest.raises(MemoryError):
        device.alloc(1 << 55)


def test_a_closed_object_raises_and_closes_again(device):
    for made, use in (
        (device.alloc(8), np.from_dlpack),
        (device.stream(), halyard.Stream.wait),
        (device.event(), halyard.Event.done),
        (device, lambda closed: closed.alloc(8)),
    ):
        with pytest.raises(TypeError):
            copy.copy(made)
        made.close()
        made.close()
        with pytest.raises(halyard.ClosedError, match="is closed"):
            use(made)


@pytest.mark.parametrize("view", [np.asarray, np.from_dlpack])
def test_a_buffer_is_freed_with_its_last_view(device, view):
    with device.alloc((2, 3), np.float32, "Shareable") as buffer:
        whole, address = view(buffer), buffer.address
        device.copy(buffer, np.arange(6, dtype="f4"))
    row = whole[1]
    del whole
    assert row.tolist() == [3, 4, 5]
    assert is_mapped(address)
    del row
    assert not is_mapped(address)


def test_a_buffer_without_views_is_freed_by_close_alone(device):
    with device.alloc(8, memory="shareable") as buffer:
        address = buffer.address
        buffer.__dlpack__()
    assert not is_mapped(address)
    address = (buffer := device.alloc(8, memory="shareable")).address
    with pytest.warns(ResourceWarning, match="buffer"):
        del buffer
    assert is_mapped(address)


def test_pytorch_views_a_buffer_of_bfloat16(device):
    import torch

    with device.alloc(3, "BFloat16") as buffer, device.alloc((0, 2), "int64") as empty:
        device.copy(buffer, torch.tensor([1, 2, 3], dtype=torch.bfloat16))
        assert torch.from_dlpack(buffer).tolist() == torch.from_dlpack(buffer.__dlpack__()).tolist() == [1, 2, 3]
        assert torch.from_dlpack(empty).shape == (0, 2)
        with pytest.raises(halyard.InvalidArgumentError, match="gradient"):
            device.fill(torch.ones(1, requires_grad=True))


def test_any_array_is_taken(device):
    source = np.arange(4, dtype="f4")
    address = source.ctypes.data
    for given in (
        array.array("f", source),
        (ctypes.c_float * 4)(*source),
        memoryview(source.tobytes()).cast("f"),
        Producer(address, 4, flags=1),
        Producer(address - 8, 4, offset=8, stride=1),
        LegacyProducer(address, 4),
    ):
        into = np.zeros((2, 2), "f4")
        device.copy(into, given)
        assert into.ravel().tolist() == [0, 1, 2, 3]
        assert getattr(given, "streams", [None]) == [None]


def test_unfit_arrays_are_refused(device):
    good = np.ones(4, "f4")
    address = good.ctypes.data
    for given, why in (
        (np.zeros(8, "f4")[::2], "not contiguous"),
        (np.zeros((2, 2), "f4").T, "not contiguous"),
        (Producer(address, 2, stride=2), "not contiguous"),
        (np.frombuffer(bytes(16), "f4"), "read-only"),
        (bytes(16), "read-only"),
        (Producer(address, 4, flags=1), "read-only"),
        (Producer(address, 4, flags=2), "a copy"),
        (Producer(address, 4, major=2), "DLPack 2"),
        (Producer(address, 4, device=(2, 0)), "on GPU 0"),
        (Producer(address, 4, device=(8, 0)), "DLPack type 8"),
        (Producer(address, 4, dtype=(17, 4)), "4 bits"),
        (np.zeros(4, ">f4"), "byte-swapped"),
        (np.zeros(4, "i4"), "is of int32, but the source is of float32"),
        (np.zeros(2, object), "Python objects"),
        (np.zeros(5, "f4"), "20"),
        ([0.0] * 4, "DLPack or the buffer protocol"),
    ):
        with pytest.raises(halyard.Error, match=why):
            device.copy(given, good)


def test_bad_options_are_refused(device):
    with device.event() as event:
        for use, why in (
            (lambda: device.alloc(-1), "dimension"),
            (lambda: device.alloc((1 << 40, 1 << 40)), "length"),
            (lambda: device.alloc(1, "float7"), "one of: int8"),
            (lambda: device.alloc(1, memory="disk"), "one of: device"),
            (lambda: device.fill(bytearray(1), 256), "byte"),
            (lambda: device.fill(bytearray(1), stream=0), "must be a Stream"),
            (lambda: device.supports("vmm\0"), "zero character"),
            (lambda: event.wait(-1), "timeout"),
            (lambda: event.wait(float("nan")), "timeout"),
        ):
            with pytest.raises(halyard.InvalidArgumentError, match=why):
                use()


def test_a_stream_keeps_arrays_until_its_work_is_done(device):
    with device.stream() as stream, device.event() as event, device.alloc(1, "uint64", "pinned") as word, device.alloc(4, "int32") as to:
        device.fill(word)
        stream.wait_value(word, 1)
        source = np.arange(4, dtype="i4")
        alive = weakref.ref(source)
        device.copy(to, source, stream=stream)
        stream.record(event)
        del source
        gc.collect()
        with pytest.raises(TimeoutError):
            stream.wait(0.01)
        assert alive() is not None
        assert not event.done()
        np.asarray(word)[0] = 1
        event.wait()
        eventually(lambda: device.fill(to, stream=stream) or alive() is None)  # without a wait on the stream
        device.fill(to, 1, stream=stream)
        assert np.asarray(to).tolist() == [0x01010101] * 4
