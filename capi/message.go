package capi

// #include "entry.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/halyard/halyard/p2p"
)

// receiving has the Cancel of a send, after which its memory is touched no more.
type receiving struct{ *p2p.Receiving }

func (r receiving) Cancel() {
	if !r.Receiving.Cancel() {
		_ = r.Wait(context.Background()) // a poll gives the result; the loss of a silent sender ends the wait
	}
}

func loadTag(tag *C.halyard_tag) p2p.Tag {
	if tag == nil {
		return p2p.Untagged()
	}
	return p2p.Tagged(uint64(tag.value)).Ignoring(uint64(tag.ignore))
}

func storeEnvelope(into *C.halyard_envelope, envelope p2p.Envelope) {
	tag, tagged := envelope.Tag.Value()
	into.sender_id, into.length = C.uint64_t(idOf(envelope.From)), C.uint64_t(envelope.Len)
	into.tag, into.tagged = C.uint64_t(tag), boolean(tagged)
}

// source returns the peer and connection that a receive or a probe names. Handle 0 is any: no peer, and no p2p.Peer.
// A broken connection serves for as long as it has such a message.
func (e *engine) source(handle C.halyard_peer, tag p2p.Tag) (*peer, *connection, error) {
	if handle == 0 {
		return nil, &connection{}, nil
	}
	p, err := find[*peer](uint64(handle))
	switch {
	case err != nil:
		return nil, nil, err
	case p.engine != e:
		return nil, nil, invalid("the peer belongs to another engine")
	}
	if c := p.latest.Load(); c.Err() != nil {
		if _, left := e.p2p.Probe(c.Peer, tag); left {
			return p, c, nil
		}
	}
	c, err := p.use()
	return p, c, err
}

//export goRequestSend
func goRequestSend(handle C.halyard_peer, s C.halyard_span, cTag *C.halyard_tag, after C.halyard_event, into *C.halyard_request) C.halyard_status {
	return guardChild(handle, into, func(p *peer) error {
		span, tag := loadSpan(&s, reads), loadTag(cTag)
		event, err := optionalEvent(after)
		if err := cmp.Or(err, span.Err()); err != nil {
			return err
		}
		return p.engine.store(into, func() (object, error) {
			c, err := p.use()
			if err != nil {
				return nil, err
			}
			r := p.engine.newRequest(p)
			r.op, r.conn = p2p.Send, c
			r.work, err = c.PostSend(tag, span, p2p.SendOptions{After: event})
			return r, err
		})
	})
}

//export goRequestRecv
func goRequestRecv(handle C.halyard_engine, from C.halyard_peer, s C.halyard_span, cTag *C.halyard_tag, into *C.halyard_request) C.halyard_status {
	return guardChild(handle, into, func(e *engine) error {
		span, tag := loadSpan(&s, writes), loadTag(cTag)
		return e.store(into, func() (object, error) {
			p, c, err := e.source(from, tag)
			if err != nil {
				return nil, err
			}
			posted, err := e.p2p.PostRecv(c.Peer, tag, span, p2p.Report{})
			r := e.newRequest(p)
			r.op, r.conn = p2p.Recv, c
			r.work = receiving{posted}
			return r, err
		})
	})
}

//export goRequestEnvelope
func goRequestEnvelope(handle C.halyard_request, into *C.halyard_envelope) C.halyard_status {
	return guardFill(handle, into, func(r *request) error {
		if r.op != p2p.Recv {
			return invalid("the request is not a receive")
		}
		envelope := r.work.(receiving).Envelope()
		if envelope.From == nil {
			return errPending
		}
		storeEnvelope(into, envelope)
		return nil
	})
}

//export goEngineProbe
func goEngineProbe(handle C.halyard_engine, from C.halyard_peer, cTag *C.halyard_tag, timeout C.int64_t, into *C.halyard_envelope) C.halyard_status {
	return guardFill(handle, into, func(e *engine) error {
		tag := loadTag(cTag)
		return withTimeout(context.Background(), milliseconds(timeout), func(ctx context.Context) error {
			for {
				_, c, err := e.source(from, tag)
				if err != nil {
					return err
				}
				envelope, err := e.p2p.WaitProbe(ctx, c.Peer, tag)
				if err == nil {
					storeEnvelope(into, envelope)
				}
				if from == 0 || !c.brokeUnder(err) {
					return err
				}
				if ctx.Err() != nil {
					return ctx.Err()
				}
			}
		})
	})
}
