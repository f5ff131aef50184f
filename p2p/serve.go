package p2p

import (
	"bytes"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// maxUnread bounds one peer's notifications in the queue, each counted with entryCost.
const maxUnread = 64 << 20

// effects are what follows a write's data at the target.
type effects struct {
	signal       *accessKey
	offset       int
	add          uint64
	notifies     bool
	notification []byte
}

// serve handles a request of the peer's. An error ends the link; a request that is
// merely refused is answered so.
func (l *lane) serve(in *wire.Frame) (err error) {
	link, e := l.link, l.link.engine
	reply := l.newReply(in.ID, in.Flags)
	if in.Kind != wire.Write && in.Kind != wire.Read && l != link.express() {
		return wire.Malformed("a frame of kind %d is on the bulk lane", in.Kind)
	}
	switch in.Kind {
	case wire.Write:
		reply.err = e.keys.resolve(link.peer, in.Ranges, true, &reply.payload)
		if reply.err == nil {
			reply.effects, reply.err = e.effectsOf(link.peer, in)
		}
		return l.receive(reply, in.Payload)
	case wire.Read:
		refusal := e.keys.resolve(link.peer, in.Ranges, false, &reply.payload)
		reply.Payload = reply.payload.size
		reply.refuse(refusal)
	case wire.Message:
		err = e.matcher.arrive(l, in, reply)
	case wire.Release:
		link.peer.released(in.Word, in.Failure())
	case wire.Withdraw:
		if in.Word == wire.NoKey {
			link.answerDisconnect(reply)
			return nil
		}
		e.matcher.withdraw(link.peer, in.Word)
	case wire.Credit:
		reply.Word = link.peer.waitMark()
		err = link.peer.credited(in.Word)
	case wire.Landed:
		link.peer.inline.confirm(in.Word)
	case wire.Stripe:
		link.replyAfter(reply, link.peer.reserveDescriptors)
		return nil
	case wire.Borrow:
		link.exportKey(in.Word, reply)
		return nil
	case wire.Admit:
		return link.admit(in.Word, in.Note, reply)
	case wire.Recall:
		link.releaseImport(in.Word, reply)
		return nil
	default:
		link.unmap(in.Word, reply)
		return nil
	}
	if err == nil {
		l.push(reply)
	}
	return err
}

func (l *lane) newReply(id uint32, request wire.Flags) *frame {
	reply := l.link.newFrame(wire.Frame{Kind: wire.Reply, ID: id}, nil)
	reply.lane, reply.lazy = l, request&wire.Lazy != 0
	return reply
}

// effectsOf checks a write's signal before any of its data lands.
func (e *Engine) effectsOf(from *Peer, in *wire.Frame) (fx effects, err error) {
	if in.Flags&wire.Notifies != 0 {
		fx.notifies, fx.notification = true, bytes.Clone(in.Note)
	}
	if in.Flags&wire.Signals == 0 {
		return fx, nil
	}
	fx.signal, err = e.keys.find(from, in.Signal.Key)
	if err != nil {
		return fx, err
	}
	if err := fx.signal.allows(true, in.Signal.Offset, signalSize); err != nil {
		return fx, err
	}
	fx.add = in.Signal.Len
	fx.offset, err = placeSignal(fx.signal.scatter, int(in.Signal.Offset))
	if err == nil {
		_, err = transport.Word(fx.signal.span, fx.offset)
	}
	return fx, err
}

// finishWrite applies the effects of a write whose data has landed, and answers it.
func (l *lane) finishWrite(reply *frame) {
	err := reply.err
	if err == nil {
		err = reply.effects.apply(l.link.peer)
	}
	reply.payload.reset()
	reply.refuse(err)
	l.push(reply)
}

// apply makes both effects, or neither.
func (fx *effects) apply(from *Peer) error {
	notification := Notification{from, fx.notification}
	if fx.notifies && from.unread.Load()+notification.cost() > maxUnread {
		return errs.New(errs.ErrBusy, "it has %d MiB of unread notifications from this engine", maxUnread>>20)
	}
	if fx.signal != nil {
		if err := fx.signal.holds.Hold(); err != nil {
			return err
		}
		if !from.signalsInFrames.Load() {
			from.signalsInFrames.Store(true)
		}
		word, _ := transport.Word(fx.signal.span, fx.offset) // checked on arrival
		wait.Synchronize()
		word.Add(fx.add)
		wait.WakeSignal(word)
		fx.signal.holds.Release()
	}
	if fx.notifies {
		from.unread.Add(notification.cost())
		from.engine.notifications.push(notification)
	}
	return nil
}
