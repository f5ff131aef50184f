package p2p

import (
	"io"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// stagesPerStager lets the device fill or empty one stage while the stream uses the other.
const stagesPerStager = 2

// stager copies between stages and devices for one direction of a lane, beside the
// goroutine that works the stream. It waits only for its own stages, so a stalled peer starves no other.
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
	return s.link.engine.stages.get(c.device, c.size), nil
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
	at, staged := 0, st.span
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
