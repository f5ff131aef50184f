package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

func decode(ctx context.Context, w *worker) (err error) {
	// Renamed into place, so that prefill never reads half of it.
	if err := os.WriteFile(*metadata+"~", w.engine.Metadata(), 0o600); err != nil {
		return err
	}
	if err := os.Rename(*metadata+"~", *metadata); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(*metadata)) }()
	for range *requests {
		r, from, err := receive[request](ctx, w, nil)
		if err == nil {
			err = serve(ctx, w, from, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func serve(ctx context.Context, w *worker, from *p2p.Peer, r request) error {
	if r.Tokens < 1 || r.Tokens > w.poolBlocks*blockTokens {
		return fmt.Errorf("a prompt of %d tokens does not fit in a pool of %d", r.Tokens, w.poolBlocks*blockTokens)
	}
	table := w.allocate(blocksFor(r.Tokens))
	grant, err := w.pool.Grant(from, 0, w.pool.Span().Len(), p2p.ReadWrite)
	if err != nil {
		return err
	}
	// Once the grant is revoked, no late write can spoil the blocks' next use.
	if err := errors.Join(awaitPages(ctx, w, from, grant.Key(), table), grant.Revoke(ctx)); err != nil {
		return err
	}
	err = verify(w, r.ID, table)
	if err == nil {
		fmt.Printf("decode: request %016x: all %d pages are right\n", r.ID, tensors*len(table.Blocks))
	}
	return errors.Join(err, send(ctx, from, err == nil))
}

// awaitPages offers the room, and returns when the notification that follows the data has come.
func awaitPages(ctx context.Context, w *worker, from *p2p.Peer, key p2p.Key, table blockTable) error {
	encoded, err := key.MarshalBinary()
	if err != nil {
		return err
	}
	if err := send(ctx, from, room{encoded, table}); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		select {
		case <-from.Gone():
			stop()
		case <-ctx.Done():
		}
	}()
	if _, err := w.engine.Notifications().Wait(ctx); err != nil {
		return errors.Join(err, from.Err())
	}
	return nil
}

func verify(w *worker, id uint64, table blockTable) error {
	want, got := make([]byte, pageBytes), make([]byte, pageBytes)
	for tensor := range tensors {
		for block := range table.Blocks {
			if err := w.device.Copy(device.SpanOf(got), w.page(table, tensor, block)); err != nil {
				return err
			}
			compute(want, id, tensor, block)
			if !bytes.Equal(got, want) {
				return fmt.Errorf("request %016x: block %d is wrong in layer %d", id, block, tensor/2)
			}
		}
	}
	return nil
}
