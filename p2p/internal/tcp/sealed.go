package tcp

import (
	"net"
	"sync"
	"time"

	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	sealedRoom = 256 << 10
	// lingerFor is how long bytes that were accepted for sending may delay a close.
	lingerFor = 200 * time.Millisecond
)

// sealed is a lane under TLS, whose calls can only block. So both directions pass
// through buffers, and a goroutine empties the outgoing one.
type sealed struct {
	raw, socket net.Conn
	room, plain []byte // plain is the part of room that is unread

	mu      sync.Mutex
	changed sync.Cond
	queued  []byte
	err     error
	sender  sync.WaitGroup
}

func newSealed(raw, socket net.Conn) *sealed {
	s := &sealed{raw: raw, socket: socket, room: make([]byte, 16<<10), queued: make([]byte, 0, sealedRoom)}
	s.changed.L = &s.mu
	s.sender.Go(s.send)
	return s
}

func (s *sealed) ReadSome(vector [][]byte) (int, error) {
	n := transport.Scatter(vector, s.plain)
	s.plain = s.plain[n:]
	return n, nil
}

func (s *sealed) AwaitData() error {
	n, err := s.socket.Read(s.room)
	if s.plain = s.room[:n]; n > 0 {
		return nil // an error comes again
	}
	return err
}

func (s *sealed) WriteSome(vector [][]byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	n := transport.Gather(s.queued[len(s.queued):sealedRoom], vector)
	s.queued = s.queued[:len(s.queued)+n]
	s.changed.Broadcast()
	return n, nil
}

func (s *sealed) AwaitRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queued) == sealedRoom && s.err == nil {
		s.changed.Wait()
	}
	return s.err
}

func (s *sealed) send() {
	for batch := make([]byte, 0, sealedRoom); ; {
		s.mu.Lock()
		for len(s.queued) == 0 && s.err == nil {
			s.changed.Wait()
		}
		batch, s.queued = s.queued, batch[:0]
		s.changed.Broadcast()
		s.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		if _, err := s.socket.Write(batch); err != nil {
			s.stop(err)
			return
		}
	}
}

func (s *sealed) stop(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = cause
	}
	s.changed.Broadcast()
}

func (s *sealed) interrupt() {
	s.stop(net.ErrClosed)
	// These fail only if the socket is closed.
	_ = s.raw.SetReadDeadline(time.Unix(1, 0))
	_ = s.raw.SetWriteDeadline(time.Now().Add(lingerFor))
}

func (s *sealed) close() {
	s.interrupt()
	s.sender.Wait()
	_ = s.raw.Close()
}
