package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

func prefill(ctx context.Context, w *worker) error {
	blob, err := os.ReadFile(*metadata)
	for errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil { // decode may still be starting
		time.Sleep(20 * time.Millisecond)
		blob, err = os.ReadFile(*metadata)
	}
	if err != nil {
		return err
	}
	peer, err := w.engine.AddPeer(blob)
	if err != nil {
		return err
	}
	for range *requests {
		if err := handOver(ctx, w, peer, request{rand.Uint64(), *tokens}); err != nil {
			return err
		}
	}
	return nil
}

func handOver(ctx context.Context, w *worker, to *p2p.Peer, r request) error {
	mine, page := w.allocate(blocksFor(r.Tokens)), make([]byte, pageBytes)
	for tensor := range tensors {
		for block := range mine.Blocks {
			compute(page, r.ID, tensor, block)
			if err := w.device.Copy(w.page(mine, tensor, block), device.SpanOf(page)); err != nil {
				return err
			}
		}
	}
	if err := send(ctx, to, r); err != nil {
		return err
	}
	theirs, _, err := receive[room](ctx, w, to)
	if err != nil {
		return err
	}
	if err := write(ctx, w, to, mine, theirs); err != nil {
		return err
	}
	right, _, err := receive[bool](ctx, w, to)
	if err == nil && !right {
		return errors.New("decode could not verify the pages")
	}
	return err
}

// write moves all the pages as one transfer.
func write(ctx context.Context, w *worker, to *p2p.Peer, mine blockTable, theirs room) error {
	var key p2p.Key
	if err := key.UnmarshalBinary(theirs.Key); err != nil {
		return err
	}
	route, err := to.Route(ctx, w.pool, key)
	if err != nil {
		return err
	}
	start := time.Now()
	pieces := make([]p2p.Piece, 0, tensors*len(mine.Blocks))
	for tensor := range tensors {
		for block := range mine.Blocks {
			pieces = append(pieces, p2p.Piece{
				Local: w.pool, LocalOffset: mine.offset(tensor, block),
				Remote: key, RemoteOffset: theirs.offset(tensor, block), Len: pageBytes,
			})
		}
	}
	transfer, err := to.Prepare(p2p.Write, pieces)
	if err != nil {
		return err
	}
	if err := transfer.Post(p2p.PostOptions{Notification: []byte("written")}); err != nil {
		return err
	}
	if err := transfer.Wait(ctx); err != nil {
		return err
	}
	fmt.Printf("prefill: wrote %d pages, %d MiB, in %v (%s, %s)\n",
		len(pieces), len(pieces)*pageBytes>>20, time.Since(start).Round(10*time.Microsecond), route.Transport, route.Path)
	return nil
}
