package p2p

import (
	"io"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// stagesPerStager lets the device fill or empty one stage while the stream uses the other.
	stagesPerStager = 2
	maxSpareStages  = 8
)

// stage is pinned memory through which one frame passes between a stream and a device.
type stage struct{ buffer *device.Buffer }

func (s *stage) bytes(size int) []byte { return transport.Bytes(s.buffer.Span())[:size] }

// stagePool keeps the engine's stages that were used last.
type stagePool struct {
	mu    sync.Mutex
	spare []*stage
}

func (p *stagePool) get(on *device.Device, payload int) (*stage, error) {
	size := smallFrame
	if payload > size {
		size = wire.MaxPayload
	}
	p.mu.Lock()
	for i, s := range slices.Backward(p.spare) {
		if span := s.buffer.Span(); span.Device() == on && span.Len() == size {
			p.spare = slices.Delete(p.spare, i, i+1)
			p.mu.Unlock()
			return s, nil
		}
	}
	p.mu.Unlock()
	buffer, err := on.Alloc(device.PinnedMemory, size)
	if err != nil {
		return nil, err
	}
	return &stage{buffer}, nil
}

func (p *stagePool) put(s *stage) {
	var oldest *stage
	p.mu.Lock()
	p.spare = append(p.spare, s)
	if len(p.spare) > maxSpareStages {
		oldest = p.spare[0]
		p.spare = slices.Delete(p.spare, 0, 1)
	}
	p.mu.Unlock()
	if oldest != nil {
		_ = oldest.buffer.Close() // the device's own Close retries a failure, and reports it
	}
}

func (p *stagePool) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return lifetime.CloseEach(p.spare, func(s *stage) error { return s.buffer.Close() })
}

// stager copies between stages and devices for one direction of a lane, beside the
// goroutine that works the stream. Its stages are its own, so a stalled peer starves no other.
type stager struct {
	link   *link
	jobs   worker[stageJob]
	places chan struct{}
	batch  device.Batch
}

type stageJob struct {
	frame *frame
	stage *stage // with the payload, if it is incoming
}

func (s *stager) start(l *link, run func(stageJob)) {
	s.link, s.places = l, make(chan struct{}, stagesPerStager)
	s.jobs.start(l.engine, run)
}

func (s *stager) acquire(c *payload) (*stage, error) {
	select {
	case s.places <- struct{}{}:
	case <-s.link.down:
		return nil, s.link.peer.Err()
	}
	st, err := s.link.engine.stages.get(c.device, c.size)
	if err != nil {
		<-s.places
	}
	return st, err
}

func (s *stager) release(st *stage) {
	s.link.engine.stages.put(st)
	<-s.places
}

// copy returns when the bytes are visible where they went.
func (s *stager) copy(c *payload, st *stage, toStage bool) error {
	if err := c.hold(); err != nil {
		return err
	}
	defer c.release()
	at, staged := 0, st.buffer.Span()
	for _, span := range c.spans {
		dst, src := span, staged.Slice(at, span.Len())
		at += span.Len()
		if toStage {
			dst, src = src, dst
		}
		if transport.OnCPU(span) {
			copy(transport.Bytes(dst), transport.Bytes(src))
		} else {
			s.batch.Add(span.Device(), dst, src)
		}
	}
	return s.batch.Run()
}

// gather stages an outgoing frame, and queues it.
func (l *lane) gather(job stageJob) {
	f := job.frame
	var err error
	f.stage, err = l.out.stager.acquire(&f.payload)
	if err == nil {
		err = l.out.stager.copy(&f.payload, f.stage, true)
	}
	if err != nil && f.Kind != wire.Reply {
		f.fail(err)
		return
	}
	f.refuse(err)
	l.push(f)
	l.flush()
}

func (f *frame) unstage() {
	if f.stage != nil {
		f.lane.out.stager.release(f.stage)
		f.stage = nil
	}
}

// receiveStaged is receive for payload on a device. It reads on while the device copies.
func (l *lane) receiveStaged(f *frame, size int) error {
	st, err := l.in.stager.acquire(&f.payload)
	if err != nil {
		f.err = err
		return l.receive(f, size)
	}
	if _, err := io.ReadFull(l, st.bytes(size)); err != nil {
		l.in.stager.release(st)
		return l.arrived(f, err)
	}
	l.link.readers.Retain() // so that the link does not end before the frame
	l.in.stager.jobs.submit(stageJob{f, st})
	return nil
}

func (l *lane) scatter(job stageJob) {
	defer l.link.readers.Release()
	job.frame.err = l.in.stager.copy(&job.frame.payload, job.stage, false)
	l.in.stager.release(job.stage)
	_ = l.arrived(job.frame, nil) // returns only what it is given
	l.flush()
}
