"""Jobs and communicators, with a process for each rank."""

import gc
import os
import pickle
import signal
import weakref

import numpy as np
import pytest
import ranks
from support import PATIENCE, Producer, eventually, job_name, join, run_in_job

import halyard


def every_collective(job):
    comm, rank = job.comm, job.rank
    assert (comm.size, comm.library, job.group.local_rank, job.group.machines) == (3, "host", rank, 1)
    for dtype in ("i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"):
        for op, expected in {"sum": 9, "PROD": 24, "Max": 4, "min": 2, "avg": 3}.items():
            data = np.full(5, rank + 2, dtype)
            comm.all_reduce(data, op=op)
            assert data.tolist() == [expected] * 5
    for op, expected in {"bit_and": 8, "bit_or": 15, "bit_xor": 15}.items():
        result = np.zeros(1, "i4")
        comm.all_reduce(np.array([8 | 1 << rank], "i4"), result, op=op)
        assert result[0] == expected
    flags = np.array([rank == 1, False])
    comm.all_reduce(flags)
    assert flags.tolist() == [True, False]
    halves = np.full(2, 0x3F80, "u2")  # 1 in bfloat16
    comm.all_reduce(Producer(halves.ctypes.data, 2, (4, 16)), factor=rank + 1)
    assert halves.tolist() == [0x40C0] * 2

    data = np.array([rank + 1.0])
    comm.reduce(data, root=1)
    assert data[0] == (6 if rank == 1 else rank + 1)
    text = b"root" if rank == 2 else bytearray(4)
    comm.broadcast(text, root=2)
    assert text == b"root"
    one, three = np.array([rank]), np.zeros(3, int)
    comm.all_gather(one, three)
    assert three.tolist() == [0, 1, 2]
    comm.reduce_scatter(three, one)
    assert one[0] == 3 * rank
    comm.gather(one, three if rank == 0 else None, root=0)
    comm.scatter(three + 1 if rank == 0 else None, one, root=0)
    assert one[0] == 3 * rank + 1
    comm.all_to_all(np.arange(3) + 10 * rank, three)
    assert three.tolist() == [rank, 10 + rank, 20 + rank]

    for dtype in ("i4", "c16"):  # the library knows only the first
        gathered = np.zeros(4, dtype)
        comm.all_gather(np.full(rank, rank, dtype), gathered, counts=[0, 1, 2], offsets=[0, 3, 0])
        assert gathered.tolist() == [2, 2, 0, 1]
        received = np.zeros(3 * rank, dtype)
        comm.all_to_all(np.full(3, rank, dtype), received, send_counts=np.arange(3), recv_counts=rank)
        assert received.tolist() == np.repeat([0, 1, 2], rank).tolist()
    part = np.zeros(rank, int)
    comm.reduce_scatter(np.arange(3), part, counts=np.arange(3))
    assert part.tolist() == [[], [0], [3, 6]][rank]

    with comm.batch(timeout=PATIENCE) as calls:
        calls.send(np.full(1 << 17, rank), (rank + 1) % 3)
        calls.recv(large := np.zeros(1 << 17, int), (rank - 1) % 3)
        calls.all_reduce(np.array([1]), one)
    assert (large == (rank - 1) % 3).all()
    assert one[0] == 3
    with pytest.raises(halyard.ClosedError):
        calls.all_reduce(one)
    with job.device.stream() as stream:
        comm.all_reduce(np.array([2]), one, stream=stream)
        comm.barrier(stream=stream)
        stream.wait()
    assert one[0] == 6
    comm.barrier()
    assert comm.stats()["calls"] > 50


def test_every_collective():
    run_in_job(3, every_collective)


def parts_and_shared_memory(job):
    comm, rank = job.comm, job.rank
    part = comm.split(None if rank == 1 else 0, -rank)
    if rank == 1:
        assert part is None
    else:
        with part, job.group.form("ends", [0, 2]) as group, group.communicator(job.device) as formed:
            assert (part.rank, formed.rank) == (1 - rank // 2, rank // 2)
            for ends in (part, formed):
                ends.all_reduce(total := np.array([rank + 1]))
                assert total[0] == 4
    with comm.alloc(1024, "float32") as buffer, comm.window(view := np.asarray(buffer)):
        view[:] = rank
        comm.all_reduce(view)
        assert (view == 3).all()
        comm.barrier()
    with pytest.raises(halyard.Error, match=r"must come from comm\.alloc"):
        comm.window(np.zeros(1024))
    with pytest.raises(halyard.InvalidArgumentError, match=r"^send "):
        comm.all_reduce([1, 2])
    with pytest.raises(halyard.InvalidArgumentError, match=r"^data "):
        comm.broadcast([1, 2], root=0)
    with job.group.symmetric(job.device, 1, "int32") as memory:
        following, mine = (rank + 1) % 3, np.asarray(memory.local)
        with pytest.raises(TimeoutError):
            memory.wait(following, 1, timeout=0)
        np.asarray(memory.peers[following])[0] = rank
        memory.signal(following)
        memory.wait((rank - 1) % 3, 1)
        memory.barrier()
    assert mine[0] == (rank - 1) % 3
    with pytest.raises(halyard.ClosedError):
        np.asarray(memory.local)


def test_parts_and_shared_memory():
    run_in_job(3, parts_and_shared_memory)


def refusals(job):
    comm, data = job.comm, np.zeros(2, "f4")
    for use, why in (
        (lambda: comm.all_reduce(data, np.zeros(2, "i4")), "send is of float32, but recv is of int32"),
        (lambda: comm.all_reduce(bytes(8)), "read-only"),
        (lambda: comm.all_reduce(data, op="mean"), "one of: sum"),
        (lambda: comm.all_reduce(data, op="max", factor=2), "only with a sum"),
        (lambda: comm.all_reduce(data, op="bit_or"), "float32"),
        (lambda: comm.all_reduce(np.zeros(2, "c8")), "cannot be reduced"),
        (lambda: comm.broadcast(data, root=1 << 32), "root"),
        (lambda: comm.broadcast(data, root=2), "2"),
        (lambda: comm.all_gather(data, data, counts=[1]), "differ in shape"),
        (lambda: comm.all_gather(data, data, counts=[1, -1]), "negative"),
        (lambda: comm.all_gather(data, data, offsets=[0, 1]), "need counts"),
        (lambda: comm.all_to_all(data, data, send_counts=1), "need counts"),
        (lambda: comm.post_recv(bytes(1)), "read-only"),
        (lambda: comm.post_send(data, 0, tag=1 << 32), "tag"),
        (comm.close, "belongs to its job"),
    ):
        with pytest.raises(halyard.Error, match=why):
            use()

    def issue_nothing():
        with comm.batch() as calls:
            calls.all_reduce(np.zeros(job.rank + 1))
            calls.all_reduce(data, timeout=1)

    with pytest.raises(ValueError, match="of the batch"):
        issue_nothing()
    comm.barrier()


def test_a_refused_call_leaves_the_communicator_usable():
    run_in_job(2, refusals)


def posted_messages(job):
    comm = job.comm
    if job.rank == 1:
        comm.barrier()
        for message in [comm.post_send(np.full(1 << 16, tag), 0, tag=tag) for tag in (1, 2)]:
            assert message.wait() == 0
        comm.barrier()
        return
    dropped, wanted = np.zeros(1 << 16, int), np.zeros(1 << 16, int)
    alive = weakref.ref(dropped)
    comm.post_recv(dropped, 1, tag=1)
    message = comm.post_recv(wanted, tag=2)
    del dropped
    gc.collect()
    with pytest.raises(TimeoutError):
        message.wait(0.01)
    assert not message.done()
    assert alive() is not None
    comm.barrier()
    assert message.wait() == message.wait() == 1
    assert (wanted == 2).all()
    comm.barrier()
    eventually(lambda: comm.post_send(b"", 0) and comm.post_recv(bytearray(), 0) and alive() is None)
    unmatched = comm.post_recv(wanted, 0, tag=9)
    job.close()
    with pytest.raises(halyard.Error):
        unmatched.wait()
    with pytest.raises(halyard.ClosedError):
        comm.barrier()


def test_posted_messages():
    run_in_job(2, posted_messages)


def failures(job):
    with pytest.raises(halyard.AbortedError, match="different call") as differing:
        job.comm.all_reduce(np.zeros(2 if job.rank == 1 else 1))
    assert pickle.loads(pickle.dumps(differing.value)).rank == 1
    failed = job.comm
    job.rebuild()
    assert failed.closed
    if job.rank == 0:
        with pytest.raises(TimeoutError) as late:
            job.comm.barrier(timeout=0.05)
        assert late.value.rank in (1, 2)
    else:
        with pytest.raises(halyard.Error):
            job.comm.post_recv(bytearray(1), 0).wait()
    job.rebuild()
    if job.rank == 2:
        job.comm.abort("bad loss")
    with pytest.raises(halyard.AbortedError, match="bad loss") as aborted:
        job.comm.barrier()
    assert aborted.value.rank == 2
    job.rebuild()


def test_a_failure_names_the_rank_and_can_be_mended():
    run_in_job(3, failures)


def elastic(rank, size, name):
    with halyard.init(name=name, join=True, backend="host") if rank == 3 else join(rank, 3, name) as job:
        if rank == 0:
            for survivor in (1, 2):  # which have then joined
                job.comm.recv(bytearray(1), survivor)
            os.kill(os.getpid(), signal.SIGKILL)
        if rank != 3:
            job.comm.send(b"!", 0)
            with pytest.raises(halyard.PeerLostError) as lost:
                job.comm.barrier()
            assert lost.value.rank == 0
            job.shrink()
            assert (job.size, job.group.previous_rank(job.rank)) == (2, rank)
            job.grow(3)
        job.comm.all_reduce(total := np.array([rank]))
        return job.rank, int(total[0]), job.group.previous_rank(2)


def test_a_job_shrinks_and_grows():
    with ranks.started(4, elastic, job_name()) as started:
        assert [rank.result() for rank in started[1:]] == [(0, 6, None), (1, 6, None), (2, 6, None)]


def launched(rank, size, name):
    halyard.device_count("host")  # the variables are read at the call, not as Go is loaded
    os.environ.update(HALYARD_RANK=str(rank), HALYARD_SIZE=str(size), HALYARD_JOB=name, HALYARD_BACKEND="host")
    with halyard.init() as job:
        return job.rank, job.size


def test_init_reads_the_launchers_variables():
    assert ranks.run(2, launched, job_name()) == [(0, 2), (1, 2)]
    with pytest.raises(ValueError, match="go together"):
        halyard.init(rank=1)
    with pytest.raises(halyard.Error, match="timed out"):
        halyard.init(rank=0, size=2, name=job_name(), backend="host", timeout=0.05)
