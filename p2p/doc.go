// Package p2p moves memory between processes that come and go, outside any job: a paged
// KV cache from a prefill worker into a decode worker, say.
//
// Each process opens an [Engine] and registers memory as a [Region]. One gives the other
// its metadata, by any means, and the other adds it as a [Peer]:
//
//	// The owner.
//	pool, err := engine.Register(buffer.Span(), p2p.RegionOptions{Name: "kv", Access: p2p.ReadWrite})
//	publish(engine.Metadata())
//
//	// The other side.
//	peer, err := engine.AddPeer(metadata)
//	key, err := peer.Key("kv")
//	err = peer.Write(ctx, p2p.Piece{Local: pages, Remote: key, RemoteOffset: 4096, Len: 1024})
//
// [Peer.Prepare] makes a [Transfer] that can be posted without waiting, again and again,
// with a notification or a signal to follow its data. [Peer.Send] and [Engine.Recv]
// pass messages. Any goroutine may make any call, and nothing needs polling to progress.
//
// Work with one peer is not ordered, except that messages match in the order of sending.
// See docs/p2p.md for the paths, the limits and what a peer is trusted with.
package p2p
