package tcp

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	tlsQueueSize = 256 << 10
	// lingerTimeout is how long bytes that were accepted for sending may delay a close.
	lingerTimeout = 200 * time.Millisecond
)

// tlsStream is a lane under TLS, whose calls can only block. So both directions pass
// through buffers, and a goroutine empties the outgoing one. mu guards queued and err,
// and is not held during I/O. Only the reader touches buffer and unread.
type tlsStream struct {
	raw, socket    net.Conn
	buffer, unread []byte // unread is a part of buffer
	taken, sent    atomic.Uint64

	mu      sync.Mutex
	changed sync.Cond
	queued  []byte
	err     error
	sender  sync.WaitGroup
}

func newTLSStream(raw, socket net.Conn) *tlsStream {
	s := &tlsStream{raw: raw, socket: socket, buffer: make([]byte, 16<<10), queued: make([]byte, 0, tlsQueueSize)}
	s.changed.L = &s.mu
	s.sender.Go(s.send)
	return s
}

func (s *tlsStream) ReadSome(vector [][]byte) (int, error) {
	n := transport.Scatter(vector, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *tlsStream) AwaitData() error {
	n, err := s.socket.Read(s.buffer)
	s.unread = s.buffer[:n]
	if n > 0 {
		return nil // an error comes again
	}
	return err
}

func (s *tlsStream) WriteSome(vector [][]byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	n := transport.Gather(s.queued[len(s.queued):tlsQueueSize], vector)
	s.queued = s.queued[:len(s.queued)+n]
	s.taken.Add(uint64(n))
	s.changed.Broadcast()
	return n, nil
}

func (s *tlsStream) AwaitRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queued) == tlsQueueSize && s.err == nil {
		s.changed.Wait()
	}
	return s.err
}

func (s *tlsStream) send() {
	for batch := make([]byte, 0, tlsQueueSize); ; {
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
		s.sent.Add(uint64(len(batch)))
	}
}

func (s *tlsStream) stop(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = cause
	}
	s.changed.Broadcast()
}

// Progress implements transport.Buffered.
func (s *tlsStream) Progress() (taken, sent uint64) { return s.taken.Load(), s.sent.Load() }

func (s *tlsStream) closeRead() { closeRead(s.raw) }

func (s *tlsStream) interrupt() {
	s.stop(net.ErrClosed)
	// These fail only if the socket is closed.
	_ = s.raw.SetReadDeadline(time.Unix(1, 0))
	_ = s.raw.SetWriteDeadline(time.Now().Add(lingerTimeout))
}

func (s *tlsStream) close() {
	s.interrupt()
	s.sender.Wait()
	_ = s.raw.Close()
}
