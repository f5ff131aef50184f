"""The transfer engine."""

import gc
import weakref

import numpy as np
import pytest
import ranks
from support import PATIENCE, eventually

import halyard
from halyard import Pieces

PAGE = 4096


@pytest.fixture
def pair():
    with halyard.Engine("near") as near, halyard.Engine("far") as far:
        yield near, far, near.add_peer(far.metadata())


def writer(rank, size, address, secret, transport):
    with halyard.Engine("writer", transport=transport) as engine:
        peer = engine.dial(address, secret, timeout=PATIENCE)
        assert (peer.name, peer.transport) == ("owner", transport.lower())
        pages = engine.register(np.arange(8, dtype="u1").repeat(PAGE))
        peer.notify("ready")
        key = engine.notification().data
        assert transport.lower() in peer.route(pages, key)
        with peer.prepare("Write", Pieces(pages, key, np.array([7, 5, 6]) * PAGE, np.arange(3) * PAGE, PAGE)) as transfer:
            transfer.post(bytes(100_000), signal=halyard.Signal(peer.key("counter"), 0, 5)).wait()
            assert engine.notification().data == b"revoked"
            with pytest.raises(halyard.StaleKeyError):
                transfer.post().wait()
        assert peer.stats().bytes_out >= 3 * PAGE
        assert engine.stats().errors == 1
        peer.send(np.arange(50_000), tag=0x105)
        engine.notification()  # which never comes


@pytest.mark.parametrize("transport", ["SHM", "tcp"])
def test_another_process_writes_through_a_grant_and_dies(transport):
    with halyard.Engine("owner") as engine, ranks.started(1, writer, engine.address, engine.secret, transport) as (other,):
        pool = np.zeros((6, PAGE), "u1")
        region, counter = engine.register(pool), engine.register(np.zeros(1, "u8"), "READ_WRITE", name="counter")
        ready = engine.notification(PATIENCE)
        assert engine.peer_event(PATIENCE) == (ready.sender_id, "writer", None)
        peer = engine.find_peer(ready.sender_id)
        with region.grant(peer, np.array([4, 0, 2]) * PAGE, PAGE, "read_write") as grant:
            peer.notify(grant.key)
            assert engine.notification(PATIENCE) == (bytes(100_000), "writer", peer.id)
            peer.wait_value(counter, 0, 5, timeout=PATIENCE)
        peer.notify("revoked")
        assert (pool == np.array([[5], [0], [6], [0], [7], [0]])).all()
        envelope = engine.probe(tag=0x100, ignore=0xFF, timeout=PATIENCE)
        assert envelope == (peer.id, 400_000, 0x105)
        received = np.zeros(50_000, int)
        assert engine.recv(received, peer, tag=0x105) == envelope
        assert (received == np.arange(50_000)).all()
        waiting = engine.post_recv(received, peer)
        other.process.kill()
        with pytest.raises(ConnectionError):
            waiting.wait(PATIENCE)
        assert isinstance(engine.peer_event(PATIENCE).error, halyard.PeerLostError)


def test_a_read_of_several_regions(pair):
    near, far, _ = pair
    for index in range(40):  # more metadata than the first try has room for
        far.register(bytes([index] * 4), "read_only", name=f"layer {index}")
    peer, first, second = near.add_peer(far.metadata()), bytearray(4), bytearray(2)
    peer.read(
        Pieces(near.register(first), peer.key("layer 7"), [[0], [3]], 0, 1),
        Pieces(region := near.register(second), peer.key("layer 39"), 0, 2, 2),
        Pieces(region, peer.key("layer 0"), [], [], 1),
        notification=b"",
    )
    assert (list(first), list(second), far.notification(PATIENCE).data) == ([7, 0, 0, 7], [39, 39], b"")


def test_bad_pieces_and_regions_are_refused(pair):
    near, far, peer = pair
    local, constant, key = near.register(bytearray(8)), near.register(bytes(8)), far.register(bytearray(8), "read_write").key
    for pieces, why in (
        (Pieces(local, key, [0, -1], 0, 1), "local_offsets has the negative number -1"),
        (Pieces(local, key, 0, [0.5], 1), "remote_offsets must be integers"),
        (Pieces(local, key, 0, 0, True), "lengths must be integers"),
        (Pieces(local, key, 0, 0, 1 << 63), "beyond any memory"),
        (Pieces(local, key, [0, 1], [0], 1), "differ in shape"),
        (Pieces(local, key, [0, [1]], 0, 1), "local_offsets"),
        (Pieces(local, key, 0, 8, 1), "piece"),
        (Pieces(local, key[1:], 0, 0, 1), "64 bytes"),
        (Pieces(bytearray(8), key, 0, 0, 1), "must be a Region"),
        (Pieces(constant, key, 0, 0, 1), "read-only"),
    ):
        with pytest.raises(ValueError, match=why):
            peer.prepare("read", pieces)
    for use in (lambda: near.register(bytes(8), "read_write"), lambda: constant.grant(peer, 0, 8, "read_write")):
        with pytest.raises(ValueError, match="read-only"):
            use()
    with pytest.raises(halyard.Error):
        near.dial(far.address, "wrong")
    with pytest.raises(ValueError, match="metadata"):
        near.add_peer(b"nonsense")


def test_waits_time_out_and_lose_nothing(pair):
    near, far, peer = pair
    into = bytearray(2)
    for wait in (far.notification, far.peer_event, far.probe, lambda timeout: far.recv(into, timeout=timeout)):
        with pytest.raises(TimeoutError):
            wait(timeout=0.001)
    with far.post_recv(into) as cancelled:
        cancelled.cancel()
        with pytest.raises(halyard.CancelledError):
            cancelled.wait()
    peer.send(b"ok")
    assert far.recv(into, timeout=0).tag is None
    assert into == b"ok"
    near.close()
    assert peer.closed
    with pytest.raises(halyard.ClosedError):
        peer.notify(b"")


def test_dropped_regions_and_requests_keep_their_arrays(pair):
    _, far, peer = pair
    registered, received = np.zeros(8), np.zeros(8)
    is_registered, is_received = weakref.ref(registered), weakref.ref(received)
    far.register(registered)
    far.post_recv(received)
    del registered, received
    gc.collect()
    for _ in range(8):
        far.post_recv(bytearray(1), tag=1).close()
    peer.send(np.ones(8))
    eventually(lambda: is_received().all())
    eventually(lambda: far.post_recv(bytearray(1), tag=1) and is_received() is None)
    assert is_registered() is not None
    far.close()
    assert is_registered() is None


def test_a_transfer_waits_for_its_event(pair):
    near, far, peer = pair
    with halyard.open_device("host") as device, device.stream() as stream, device.event() as event:
        with device.alloc(1, "uint64", "pinned") as word, device.alloc(8, memory="shareable") as buffer:
            source, target = np.zeros(8, "u1"), np.asarray(buffer)
            key = far.register(target, "read_write").key
            device.fill(word)
            stream.wait_value(word, 1)
            device.fill(source, 9, stream=stream)
            stream.record(event)
            transfer = peer.prepare("write", Pieces(near.register(source), key, 0, 0, 8)).post(after=event)
            assert not transfer.done()
            with pytest.raises(halyard.BusyError):
                transfer.post()
            device.copy(word, np.ones(1, "u8"))
        transfer.wait(PATIENCE)
    assert target.tolist() == [9] * 8
