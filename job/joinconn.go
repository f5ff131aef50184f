package job

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	maxNotice = 64 << 10
	// Silence is counted in heartbeats, so that a stop of this process uses up only one.
	beatsPerSilence = 4
)

// joinRequest is a newcomer's first message.
type joinRequest struct {
	Name string `json:"name,omitempty"`
}

// notice goes either way after that. The acceptor's first has the job's limit of silence, or a
// failure. The last is a failure, or the end of the connection. An empty one is a heartbeat.
type notice struct {
	Silence   time.Duration `json:"silence,omitempty"`
	Admission *admission    `json:"admission,omitempty"`
	Failure   *failure      `json:"failure,omitempty"`
}

// joinConn is either end of the connection between an acceptor and a newcomer. It has heartbeats of
// its own, since no health service knows the newcomer yet. It takes no lock, and has one reader.
type joinConn struct {
	conn    net.Conn
	silence time.Duration
	missed  atomic.Int32
	closed  chan struct{}
}

func keepAlive(conn net.Conn, silence time.Duration) *joinConn {
	c := &joinConn{conn: conn, silence: silence, closed: make(chan struct{})}
	go func() {
		for {
			if c.missed.Add(1) > beatsPerSilence {
				_ = conn.SetReadDeadline(time.Unix(1, 0)) // it fails only if the connection is closed
			}
			select {
			case <-c.closed:
				return
			case <-time.After(silence / beatsPerSilence):
				c.send(notice{})
			}
		}
	}()
	return c
}

func (c *joinConn) send(n notice) { _ = netconn.WriteRecord(c.conn, n) } // receive reports a failure

// receive returns the next admission or failure, or else what has become of the other end.
func (c *joinConn) receive() (notice, error) {
	for {
		n, err := netconn.ReadRecord[notice](c.conn, maxNotice)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return notice{}, errs.New(errs.ErrPeerLost, "has been silent for %v (%s) while the job was growing", c.silence, silenceVariable)
		case err != nil || n.Failure != nil && n.Failure.Error == nil:
			return notice{}, health.ErrDied
		case n.Admission != nil || n.Failure != nil:
			return n, nil
		}
		c.missed.Store(0)
	}
}

func (c *joinConn) close() {
	close(c.closed)
	_ = c.conn.Close() // nothing more is to be sent
}
