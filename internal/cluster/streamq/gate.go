package streamq

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Words are allocated ahead, since allocating may wait for the streams that are held up.
const (
	wordsPerBlock = 4096
)

// Pool makes the gates of one device. Its two locks are never held together.
type Pool struct {
	life   lifetime.Handle
	device *device.Device
	// byValue has streams wait on a word. Otherwise they wait in a host function, where
	// a GPU's driver may hold up other streams' too.
	byValue bool

	// making is held over the driver's calls, which may wait for a gate to be opened.
	making sync.Mutex
	unused device.Span // words

	mu    sync.Mutex
	spare []*Gate
}

// Gate is a point on a stream.
type Gate struct {
	pool    *Pool
	arrival *device.Event
	word    device.Span
	value   uint64
	// Without a word, the stream waits in hold for a token on opened.
	opened chan struct{}
	hold   func(context.Context) error
}

// NewPool returns a pool for the device's streams.
func NewPool(dev *device.Device) (*Pool, error) {
	p := &Pool{device: dev, byValue: !dev.Info().HostAccessible && dev.Supports(device.CapStreamValues).Supported}
	p.life.Init("gates", dev.Options().CloseTimeout)
	if p.byValue {
		if err := p.addWords(); err != nil {
			return nil, p.life.Fail(err)
		}
	}
	return p, nil
}

func (p *Pool) addWords() error {
	block, err := p.device.Alloc(device.PinnedMemory, wordsPerBlock*wordSize)
	if err != nil {
		return err
	}
	p.life.Defer(block.Close)
	p.unused = block.Span()
	bytes, err := device.UnsafeSlice[byte](p.unused)
	clear(bytes)
	return err
}

func (p *Pool) takeSpare() (g *Gate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.spare) - 1; last >= 0 {
		g, p.spare = p.spare[last], p.spare[:last]
	}
	return g
}

func (p *Pool) take() (g *Gate, err error) {
	if g := p.takeSpare(); g != nil {
		return g, nil
	}
	p.making.Lock()
	defer p.making.Unlock()
	g = &Gate{pool: p}
	if p.byValue {
		if p.unused.Len() == 0 {
			if err := p.addWords(); err != nil {
				return nil, err
			}
		}
		g.word, p.unused = p.unused.Slice(0, wordSize), p.unused.Slice(wordSize, p.unused.Len()-wordSize)
	} else {
		g.opened = make(chan struct{}, 1)
		g.hold = g.awaitToken
	}
	g.arrival, err = p.device.NewEvent(device.EventOptions{})
	if err != nil {
		return nil, err
	}
	p.life.Defer(g.arrival.Close)
	return g, nil
}

// Place puts a gate behind the stream's work so far. It must be opened, once.
func (p *Pool) Place(stream *device.Stream) (*Gate, error) {
	g, err := p.take()
	if err != nil {
		return nil, err
	}
	g.value++
	err = stream.Record(g.arrival)
	switch {
	case err != nil:
	case p.byValue:
		err = stream.WaitValue(g.word, g.value)
	default:
		err = stream.HostFunc(g.hold)
	}
	if err != nil {
		p.put(g)
		return nil, err
	}
	return g, nil
}

func (g *Gate) awaitToken(context.Context) error {
	<-g.opened
	g.pool.put(g)
	return nil
}

// Await returns when the stream has come to the gate or has failed, or ctx ends.
func (g *Gate) Await(ctx context.Context) error { return g.arrival.Wait(ctx) }

// Open lets the stream go on. A word only grows, so its gate can be placed again at once;
// another can once its token is taken.
func (g *Gate) Open() {
	if !g.pool.byValue {
		g.opened <- struct{}{}
		return
	}
	(*atomic.Uint64)(g.word.UnsafePointer()).Store(g.value)
	g.pool.put(g)
}

func (p *Pool) put(g *Gate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = append(p.spare, g)
}

// Close needs every gate to have been opened.
func (p *Pool) Close() error { return p.life.Close() }
