// Command interop is one end of a conversation between two releases' engines. It uses only
// what the first release has. With "serve" it prints its address and metadata, and echoes
// messages until it is notified; given those two words it is the client.
package main

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

const (
	size   = 5 << 20
	secret = "read from a file\n"
	// burst is more messages than the least window of credit holds.
	burst = 20_000
)

var echoed, counted = p2p.Tagged(1), p2p.Tagged(2)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	engine := must(p2p.Open(p2p.Options{Secret: secret, PeerTimeout: 4 * time.Second}))
	if os.Args[1] == "serve" {
		serve(ctx, engine)
	} else {
		ask(ctx, engine, os.Args[1], must(hex.DecodeString(os.Args[2])))
	}
	check(engine.Close())
}

func register(engine *p2p.Engine, name string, memory []byte) *p2p.Region {
	return must(engine.Register(device.SpanOf(memory), p2p.RegionOptions{Name: name, Access: p2p.ReadWrite}))
}

func serve(ctx context.Context, engine *p2p.Engine) {
	pool := register(engine, "pool", make([]byte, size))
	check(register(engine, "closed", make([]byte, 1)).Close())
	fmt.Printf("%s %x\n", engine.Address(), engine.Metadata())
	room := device.SpanOf(make([]byte, size))
	must(engine.Register(room, p2p.RegionOptions{Access: p2p.ReadOnly}))
	for got := (p2p.Envelope{Len: 1}); got.Len > 0; {
		got = must(engine.Recv(ctx, nil, echoed, room))
		check(got.From.Send(ctx, echoed, room.Slice(0, got.Len)))
	}
	client := engine.Peers()[0]
	check(client.Notify(ctx, must(grantSwapped(pool, client).MarshalBinary())))
	time.Sleep(3 * time.Second / 2) // for the client to fill the window, and to ask for signs of life
	for range burst {
		must(engine.Recv(ctx, nil, counted, room))
	}
	must(engine.Notifications().Wait(ctx))
}

// grantSwapped returns a key to the region's second half and then its first, or in a release
// that has no such grant the region's own. The type of a range is known only by reflection.
func grantSwapped(region *p2p.Region, to *p2p.Peer) p2p.Key {
	grant := reflect.ValueOf(region).MethodByName("GrantRanges")
	if !grant.IsValid() {
		return region.Key()
	}
	ranges := reflect.New(grant.Type().In(1))
	check(json.Unmarshal(fmt.Appendf(nil, `[{"Offset": %d, "Len": %[1]d}, {"Len": %[1]d}]`, size/2), ranges.Interface()))
	results := grant.Call([]reflect.Value{reflect.ValueOf(to), ranges.Elem(), reflect.ValueOf(p2p.ReadWrite)})
	if !results[1].IsNil() {
		log.Panic(results[1])
	}
	return results[0].Interface().(*p2p.Grant).Key()
}

func ask(ctx context.Context, engine *p2p.Engine, address string, metadata []byte) {
	peer := must(engine.AddPeer(metadata))
	if must(engine.Dial(ctx, address, secret)) != peer || len(peer.Keys()) != 1 {
		log.Panicf("the metadata has given %v with the keys %v", engine.Peers(), peer.Keys())
	}
	content, back := bytes.Repeat([]byte("halyard"), size)[:size], make([]byte, size)
	same := func(what string, length int) {
		if !bytes.Equal(content[:length], back[:length]) {
			log.Panicf("%s of %d bytes has come back wrong", what, length)
		}
		clear(back)
	}
	pool := must(peer.Key("pool"))
	out, in := register(engine, "out", content), register(engine, "in", back)
	check(peer.Write(ctx, p2p.Piece{Local: out, Remote: pool, Len: size}))
	check(peer.Read(ctx, p2p.Piece{Local: in, Remote: pool, Len: size}))
	same("a transfer", size)
	for _, length := range []int{8, 32 << 10, 33 << 10, size, 0} {
		check(peer.Send(ctx, echoed, device.SpanOf(content[:length])))
		must(engine.Recv(ctx, peer, echoed, device.SpanOf(back)))
		same("a message", length)
	}
	var granted p2p.Key
	check(granted.UnmarshalBinary(must(engine.Notifications().Wait(ctx)).Data))
	for range 2 { // the second time, the key has been offered already
		check(peer.Write(ctx, p2p.Piece{Local: out, Remote: granted, Len: size}))
		check(peer.Read(ctx, p2p.Piece{Local: in, Remote: pool, Len: size}))
		if granted != pool {
			copy(back, slices.Concat(back[size/2:], back[:size/2]))
		}
		same("a write through a grant", size)
	}
	sent := engine.NewCounter()
	for range burst {
		must(peer.PostSend(counted, device.Span{}, p2p.SendOptions{Report: p2p.Report{Counter: sent}}))
	}
	check(sent.Wait(ctx, burst))
	if releasing, ok := any(peer).(interface{ Release() }); ok {
		releasing.Release()
		time.Sleep(100 * time.Millisecond) // for the proposal, which must not end the connection
	}
	check(peer.Notify(ctx, nil))
}
