"""Reads a buffer from another process through libhalyard, with ctypes alone.

python3 read.py [path of libhalyard.so.1]
"""

import ctypes
import hashlib
import multiprocessing
import os
import sys
from ctypes import byref, c_char_p, c_int64, c_uint32, c_uint64, c_void_p, sizeof

PENDING, READ, PRIVATE, READ_ONLY = 1, 2, 0, 1
SIZE = 8 << 20

Key = ctypes.c_uint8 * 64


class RegionOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_uint64),
        ("address", c_uint64),
        ("length", c_uint64),
        ("memory", c_uint32),
        ("access", c_uint32),
        ("device", c_uint64),
        ("backend", c_char_p),
        ("name", c_char_p),
        ("name_length", c_uint64),
    ]


class Piece(ctypes.Structure):
    _fields_ = [
        ("local", c_uint64),
        ("local_offset", c_uint64),
        ("remote", c_void_p),
        ("remote_offset", c_uint64),
        ("length", c_uint64),
    ]


library = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libhalyard.so.1")
library.halyard_last_error.restype = c_char_p


def call(name: str, *arguments: object) -> int:
    status: int = getattr(library, "halyard_" + name)(*arguments)
    if status < 0:
        raise RuntimeError(library.halyard_last_error().decode(errors="replace"))
    return status


def make(name: str, *arguments: object) -> c_uint64:
    """Makes a call whose last argument takes a handle or a length."""
    result = c_uint64()
    call(name, *arguments, byref(result))
    return result


def register(engine: c_uint64, buffer: ctypes.Array, access: int, name: bytes = b"") -> c_uint64:
    options = RegionOptions(
        size=sizeof(RegionOptions),
        address=ctypes.addressof(buffer),
        length=sizeof(buffer),
        access=access,
        name=name,
        name_length=len(name),
    )
    return make("region_register", engine, byref(options))


def own(pipe: "multiprocessing.connection.Connection") -> None:
    engine = make("engine_create", None)
    buffer = ctypes.create_string_buffer(os.urandom(SIZE), SIZE)
    register(engine, buffer, READ_ONLY, b"data")
    metadata = ctypes.create_string_buffer(4096)
    length = make("engine_metadata", engine, metadata, c_uint64(len(metadata)))
    pipe.send((metadata.raw[: length.value], hashlib.sha256(buffer).digest()))
    pipe.recv()
    call("engine_destroy", engine)


def main() -> None:
    # A forked child could not use the library.
    context = multiprocessing.get_context("spawn")
    pipe, owners_end = context.Pipe()
    owner = context.Process(target=own, args=(owners_end,), daemon=True)
    owner.start()
    owners_end.close()
    metadata, digest = pipe.recv()

    engine = make("engine_create", None)
    buffer, key = ctypes.create_string_buffer(SIZE), Key()
    peer = make("peer_add", engine, metadata, c_uint64(len(metadata)))
    call("peer_key", peer, b"data", c_uint64(4), key)
    piece = Piece(local=register(engine, buffer, PRIVATE), remote=ctypes.addressof(key), length=SIZE)
    request = make("request_prepare", peer, READ, byref(piece), c_uint64(1))
    call("request_post", request, None)
    while call("request_wait", request, c_int64(100)) == PENDING:
        pass  # short waits let Ctrl-C through
    call("engine_destroy", engine)

    pipe.send("done")
    owner.join()
    if hashlib.sha256(buffer).digest() != digest or owner.exitcode != 0:
        sys.exit("the buffer is wrong, or its owner failed")
    print(f"{SIZE} bytes arrived intact")


if __name__ == "__main__":
    main()
