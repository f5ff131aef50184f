package acme

import (
	"context"
	"encoding/gob"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/job"
)

// link is a socket to one rank and another from it. What arrives is read at once and
// kept, so a send never waits for its receive. A call on a broken link waits for the abort:
// package ccl knows who has died or left, and whether this rank needs it.
type link struct {
	peer    int
	in, out net.Conn

	sending sync.Mutex
	encoder *gob.Encoder

	mu      sync.Mutex
	inboxes [2][][]byte // by channel
	arrival chan struct{}
}

// message is data in a channel: 0 for collectives, and 1 for Send and Recv, which those may overtake.
type message struct {
	Channel int
	Data    []byte
}

// connect has every rank offer a socket to each in turn. A step that fails carries its
// error into the exchange, so that all ranks return it.
func connect(ctx context.Context, group *job.Group) (links []*link, err error) {
	for peer := range group.Size() {
		links = append(links, &link{peer: peer, arrival: make(chan struct{}, 1)})
	}
	var failure error
	for _, from := range links {
		var offer *os.File
		if failure == nil {
			from.in, offer, failure = socketPair()
		}
		parcels, err := group.Exchange(ctx, "acme: sockets", job.Parcel{File: offer}, failure)
		failure = errors.Join(err, offer.Close())
		for to, parcel := range parcels {
			if from.peer == group.Rank() && failure == nil {
				links[to].out, failure = net.FileConn(parcel.File)
				links[to].encoder = gob.NewEncoder(links[to].out)
			}
			failure = errors.Join(failure, parcel.File.Close())
		}
		if err != nil {
			return nil, errors.Join(err, closeAll(links))
		}
	}
	if err := group.Vote(ctx, failure); err != nil {
		return nil, errors.Join(err, closeAll(links))
	}
	return links, nil
}

func socketPair() (near net.Conn, far *os.File, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(pair[0]), "socket")
	near, err = net.FileConn(file)
	return near, os.NewFile(uintptr(pair[1]), "socket"), errors.Join(err, file.Close())
}

func closeAll(links []*link) (err error) {
	for _, l := range links {
		for _, socket := range []net.Conn{l.in, l.out} {
			if socket != nil {
				err = errors.Join(err, socket.Close())
			}
		}
	}
	return err
}

// listen reads until either end has closed.
func (l *link) listen() {
	for decoder := gob.NewDecoder(l.in); ; {
		var m message
		if decoder.Decode(&m) != nil {
			return
		}
		l.mu.Lock()
		l.inboxes[m.Channel] = append(l.inboxes[m.Channel], m.Data)
		l.mu.Unlock()
		select {
		case l.arrival <- struct{}{}:
		default:
		}
	}
}

func (l *link) send(ctx context.Context, m message) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	if l.encoder.Encode(m) == nil {
		return nil
	}
	<-ctx.Done()
	return ctx.Err()
}

func (l *link) receive(ctx context.Context, channel, size int) ([]byte, error) {
	for {
		data, found := l.take(channel)
		if found && len(data) != size {
			return nil, errs.New(errs.ErrInvalidArgument, "rank %d sent %d bytes, not %d", l.peer, len(data), size)
		}
		if found {
			return data, nil
		}
		select {
		case <-l.arrival:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *link) take(channel int) (data []byte, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	inbox := l.inboxes[channel]
	if len(inbox) == 0 {
		return nil, false
	}
	data, inbox[0] = inbox[0], nil
	l.inboxes[channel] = inbox[1:]
	return data, true
}
