package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

// The geometry of Llama 3 8B in bfloat16. A block is 16 tokens, and has a page in each
// layer's keys and in each layer's values.
const (
	layers, kvHeads, headSize, elementBytes = 32, 8, 128, 2

	blockTokens = 16
	maxTokens   = 128 << 10
	tensors     = 2 * layers
	pageBytes   = blockTokens * kvHeads * headSize * elementBytes
)

func blocksFor(tokens int) int { return (tokens + blockTokens - 1) / blockTokens }

// request asks decode for room.
type request struct {
	ID     uint64
	Tokens int
}

// room is decode's answer.
type room struct {
	Key []byte
	blockTable
}

// blockTable says which of a pool's blocks hold a prompt, in order.
type blockTable struct {
	PoolBlocks int
	Blocks     []int
}

// offset returns where a page of the prompt lies in the pool.
func (t blockTable) offset(tensor, block int) int {
	return (tensor*t.PoolBlocks + t.Blocks[block]) * pageBytes
}

// compute stands in for the model: it writes a page that no other request or place has.
func compute(page []byte, id uint64, tensor, block int) {
	noise := rand.NewPCG(id, uint64(block*tensors+tensor))
	for at := 0; at < len(page); at += 8 {
		binary.LittleEndian.PutUint64(page[at:], noise.Uint64())
	}
}

// worker is what both roles have: a device, an engine, and a pool of pages.
type worker struct {
	device     *device.Device
	engine     *p2p.Engine
	pool       *p2p.Region
	poolBlocks int
}

func withWorker(ctx context.Context, name string, work func(context.Context, *worker) error) (err error) {
	w := &worker{poolBlocks: 2 * blocksFor(*tokens)}
	w.device, err = device.Open(*backend, 0, device.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.device.Close()) }()
	buffer, err := w.device.Alloc(device.ShareableMemory, tensors*w.poolBlocks*pageBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	w.engine, err = p2p.Open(p2p.Options{Name: name})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.engine.Close()) }() // and with it, the region
	w.pool, err = w.engine.Register(buffer.Span(), p2p.RegionOptions{Access: p2p.Private})
	if err != nil {
		return err
	}
	return work(ctx, w)
}

// allocate picks blocks as scattered as those of a pool that has served for a while.
func (w *worker) allocate(blocks int) blockTable {
	return blockTable{w.poolBlocks, rand.Perm(w.poolBlocks)[:blocks]}
}

func (w *worker) page(table blockTable, tensor, block int) device.Span {
	return w.pool.Span().Slice(table.offset(tensor, block), pageBytes)
}

// message is what the workers tell each other, as JSON. A bool says whether decode found the pages right.
type message interface{ request | room | bool }

func send[T message](ctx context.Context, to *p2p.Peer, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return to.Send(ctx, p2p.Untagged(), device.SpanOf(data))
}

// receive takes a message from any peer if from is nil, and says who sent it.
func receive[T message](ctx context.Context, w *worker, from *p2p.Peer) (value T, sender *p2p.Peer, err error) {
	data := make([]byte, 64<<10) // holds the longest block table
	envelope, err := w.engine.Recv(ctx, from, p2p.Untagged(), device.SpanOf(data))
	if err == nil {
		err = json.Unmarshal(data[:envelope.Len], &value)
	}
	return value, envelope.From, err
}
