"""Signal handlers during waits. Run as a program, this measures how long Ctrl-C takes."""

import contextlib
import functools
import os
import signal
import socket
import threading
import time

import numpy as np
import pytest
import ranks
from support import job_name, join, run_python

import halyard


def during(wait, action, delay=0.1):
    threading.Timer(delay, action).start()
    return wait()


def interrupted(wait, delay):
    """Returns the seconds from Ctrl-C to the exception. The timer's thread runs only if the wait has released the GIL."""
    sent = []
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        during(wait, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT)), delay)
    return time.monotonic() - sent[0]


def every_wait(rank, size, name, delay):
    loader = threading.Thread(target=halyard.device_count, args=("host",))
    loader.start()
    loader.join()
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context
        job = keep(join(rank, size, name))
        comm, device = job.comm, job.device
        spare, memory = keep(comm.split(0)), keep(job.group.symmetric(device, 8))
        if rank == 1:
            with pytest.raises(halyard.Error):  # as rank 0 gives up or leaves
                comm.post_recv(bytearray(1), 0).wait()
            return None
        engine, stream, event = keep(halyard.Engine(connect_timeout=600)), keep(device.stream()), keep(device.event())
        word, silent = keep(device.alloc(1, "uint64", "pinned")), keep(socket.create_server(("127.0.0.1", 0)))
        device.fill(word)
        stream.wait_value(word, 1)
        stack.callback(lambda: (device.fill(word, 1), stream.wait()))
        stream.record(event)
        peer, region = engine.add_peer(engine.metadata()), engine.register(np.zeros(2, "u8"), "read_write")
        waits = {
            "join": lambda: join(0, 2, job_name()),
            "form": lambda: job.group.form("alone", [0, 1]),
            "posted message": comm.post_recv(bytearray(1), 1).wait,
            "transfer": peer.prepare("write", halyard.Pieces(region, region.key, 0, 8, 8)).post(after=event).wait,
            "notification": engine.notification,
            "receive": lambda: engine.recv(bytearray(1)),
            "dial": lambda: engine.dial(f"127.0.0.1:{silent.getsockname()[1]}", "secret"),
            "signal": lambda: memory.wait(1, 1),
            "stream": stream.wait,
            "event": event.wait,
            "split": lambda: spare.split(0),
            "collective": lambda: comm.all_reduce(np.zeros(1)),
        }
        return {kind: interrupted(wait, delay) for kind, wait in waits.items()}


def test_ctrl_c_ends_every_wait():
    delays, _ = ranks.run(2, every_wait, job_name(), 0.1)
    assert max(delays.values()) < 10


def handlers(rank, size):
    def on(number, handler):
        signal.signal(number, lambda *_: handler())
        return lambda: os.kill(os.getpid(), number)

    def fail(error):
        raise error

    def wait_and_notify():
        with pytest.raises(TimeoutError):
            engine.notification(0.1)
        peer.notify("from the handler")

    def send_both():
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.pthread_kill(threading.get_ident(), number)

    with halyard.Engine() as engine:
        peer = engine.add_peer(engine.metadata())
        assert during(engine.notification, on(signal.SIGUSR1, wait_and_notify)).data == b"from the handler"

        with pytest.raises(SystemExit):
            during(engine.notification, on(signal.SIGUSR1, functools.partial(fail, SystemExit(3))))

        signal.signal(signal.SIGUSR1, lambda *_: fail(KeyError()))
        signal.signal(signal.SIGUSR2, lambda *_: fail(IndexError()))
        with pytest.raises(LookupError) as raised:
            during(engine.notification, send_both, 0.2)
        assert {type(raised.value), type(raised.value.__context__)} == {KeyError, IndexError}

        with pytest.raises(TimeoutError):
            engine.notification(0.1)
        interrupted(engine.notification, 0.05)


def test_a_handler_may_call_the_library_and_what_it_raises_arrives():
    ranks.run(1, handlers)


def test_ctrl_c_leaves_with_blocks_whose_work_is_stuck():
    run_python(
        "-c",
        """
import os, threading, numpy, halyard
join = lambda rank: halyard.init(rank=rank, size=2, name=f"python-{os.getpid()}", backend="host")
idle = []
other = threading.Thread(target=lambda: idle.append(join(1)))
other.start()
try:
    with join(0) as job, job.device.stream() as stream:
        job.comm.post_send(numpy.zeros(1 << 20), 1)
        job.comm.all_reduce(numpy.zeros(1), stream=stream)
        raise KeyboardInterrupt
except KeyboardInterrupt:
    assert job.closed and stream.closed
other.join()
idle[0].close()
""",
    )


if __name__ == "__main__":
    for waited in (0.2, 5):
        rounds = [ranks.run(2, every_wait, job_name(), waited + 0.007 * turn)[0] for turn in range(5 if waited < 1 else 1)]
        print(f"after {waited} s:", ", ".join(f"{kind} {1000 * max(each[kind] for each in rounds):.0f} ms" for kind in rounds[0]))
