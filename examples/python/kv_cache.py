"""Moves the scattered pages of one request's KV cache from a prefill process into a decode process.

python examples/python/kv_cache.py
"""

import multiprocessing

import numpy as np
from numpy.typing import NDArray

import halyard

LAYERS, PAGES = 8, 256
PAGE_SHAPE = (2, 16, 4, 64)  # keys and values, tokens, heads, head size
PAGE_BYTES = int(np.prod(PAGE_SHAPE)) * 2
REQUEST_PAGES = 40
TIMEOUT = 60


def new_cache() -> NDArray[np.float16]:
    """A GPU tensor of any library that has DLPack would do as well."""
    return np.zeros((LAYERS, PAGES, *PAGE_SHAPE), np.float16)


def free_pages() -> NDArray[np.int64]:
    return np.random.default_rng().choice(PAGES, REQUEST_PAGES, replace=False)


def offsets(pages: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns where those pages of every layer lie in a cache."""
    return np.add.outer(np.arange(LAYERS) * PAGES, pages).ravel() * PAGE_BYTES


def attention() -> NDArray[np.float16]:
    """Stands in for the model."""
    return np.random.default_rng(1).random((LAYERS, REQUEST_PAGES, *PAGE_SHAPE)).astype(np.float16)


def prefill(address: str, secret: str) -> None:
    cache, pages = new_cache(), free_pages()
    cache[:, pages] = attention()
    with halyard.Engine("prefill") as engine:
        pool = engine.register(cache)
        decoder = engine.dial(address, secret, timeout=TIMEOUT)
        decoder.notify("request 1", timeout=TIMEOUT)
        key = engine.notification(TIMEOUT).data
        # Behind the grant's key the pages lie back to back, wherever the decoder keeps them.
        local = offsets(pages)
        pieces = halyard.Pieces(pool, key, local, np.arange(len(local)) * PAGE_BYTES, PAGE_BYTES)
        transport = decoder.route(pool, key).partition(",")[0]  # the rest says which path it takes there, and why
        print(f"prefill: writing {len(local)} pages over {transport}", flush=True)
        decoder.write(pieces, notification="request 1 is written", timeout=TIMEOUT)


def decode() -> None:
    cache, pages = new_cache(), free_pages()
    with halyard.Engine("decode") as engine:
        pool = engine.register(cache)
        # A forked child could not use Halyard, now that this process has.
        worker = multiprocessing.get_context("spawn").Process(target=prefill, args=(engine.address, engine.secret))
        worker.start()
        prefiller = engine.find_peer(engine.notification(TIMEOUT).sender_id)
        with pool.grant(prefiller, offsets(pages), PAGE_BYTES, "read_write") as grant:
            prefiller.notify(grant.key, timeout=TIMEOUT)
            done = engine.notification(TIMEOUT)
        # The grant is revoked, so no late write can land.
        worker.join()
    if worker.exitcode or not np.array_equal(cache[:, pages], attention()) or np.delete(cache, pages, axis=1).any():
        raise SystemExit("decode: the cache is wrong")
    print(f"decode: {done.data.decode()}; verified {LAYERS * REQUEST_PAGES * PAGE_BYTES >> 20} MiB")


if __name__ == "__main__":
    decode()
