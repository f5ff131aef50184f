package p2p_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

// A prefill worker writes a page into a decode worker's pool, and notifies it. Only the
// metadata passes between them by other means, so they could be separate processes.
func Example() {
	decode, decodeErr := p2p.Open(p2p.Options{Name: "decode"})
	prefill, prefillErr := p2p.Open(p2p.Options{Name: "prefill"})
	if err := errors.Join(decodeErr, prefillErr); err != nil {
		log.Fatal(err)
	}
	ctx, pool := context.Background(), []byte("________")
	if _, err := decode.Register(device.SpanOf(pool), p2p.RegionOptions{Name: "pool", Access: p2p.ReadWrite}); err != nil {
		log.Fatal(err)
	}
	if err := deliver(ctx, prefill, decode.Metadata(), []byte("page")); err != nil {
		log.Fatal(err)
	}
	done, err := decode.Notifications().Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s from %s: %s\n", done.Data, done.From.Name(), pool)
	if err := errors.Join(prefill.Close(), decode.Close()); err != nil {
		log.Fatal(err)
	}
	// Output: request 7 from prefill: ____page
}

func deliver(ctx context.Context, engine *p2p.Engine, metadata, page []byte) error {
	source, err := engine.Register(device.SpanOf(page), p2p.RegionOptions{})
	if err != nil {
		return err
	}
	peer, err := engine.AddPeer(metadata)
	if err != nil {
		return err
	}
	key, err := peer.Key("pool")
	if err != nil {
		return err
	}
	transfer, err := peer.Prepare(p2p.Write, []p2p.Piece{{Local: source, Remote: key, RemoteOffset: 4, Len: len(page)}})
	if err != nil {
		return err
	}
	if err := transfer.Post(p2p.PostOptions{Notification: []byte("request 7")}); err != nil {
		return err
	}
	return errors.Join(transfer.Wait(ctx), source.Close())
}
