package health

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

// batchSize is where a frame stops growing.
const batchSize = 64 << 10

// update is one piece of news: a member's status, or else a note of its.
type update struct {
	Member  int    `json:"m"`
	Status  Status `json:"s,omitempty"`
	Topic   string `json:"t,omitempty"`
	Name    string `json:"n,omitempty"`
	Version uint64 `json:"v,omitempty"`
	Data    []byte `json:"d,omitempty"`
}

// frame is what a link sends. An empty one is a heartbeat.
type frame struct {
	Updates []update `json:"updates,omitempty"`
	// Confirm answers a rank that is leaving: the sender stays, and passes on all that it was told.
	Confirm bool `json:"confirm,omitempty"`
}

// link is an edge of the tree, which works alike in both directions. It has one reading and one writing goroutine.
type link struct {
	*connection
	service *Service
	peer    int
	wake    chan struct{}

	// These are under the service's lock. Updates keep their order, so a rank's notes come before its leaving.
	queue   []update
	writing bool
	// last ends the link once the queue is sent, with confirm if the peer is to have that.
	last, confirm bool
}

// addLink returns a link that starts with all that this rank knows. The caller holds mu, and runs it.
func (s *Service) addLink(c *connection, peer int) *link {
	l := &link{connection: c, service: s, peer: peer, wake: make(chan struct{}, 1)}
	for _, t := range s.topics {
		for _, note := range t.notes {
			l.enqueue(note)
		}
	}
	for id := range s.members {
		if id != s.config.ID && s.status(id) != Alive {
			l.enqueue(update{Member: id, Status: s.status(id)})
		}
	}
	if s.leaving {
		l.enqueue(update{Member: s.config.ID, Status: Left})
	}
	s.links[l] = struct{}{}
	s.peers[peer].links++
	s.changed.Notify()
	return l
}

// broadcast queues an update on every link but the one that it came by. The caller holds mu.
func (s *Service) broadcast(u update, from *link) {
	for l := range s.links {
		if s.expelled() {
			l.close()
		} else if l != from {
			l.enqueue(u)
		}
	}
}

func (l *link) enqueue(u update) {
	if l.last {
		return
	}
	l.queue = append(l.queue, u)
	// A peer that is counted lost finds that in its socket, even if it resumes after the job has ended.
	l.last = u.Member == l.peer && u.Status != Alive && u.Status != Left
	wait.TrySend(l.wake, struct{}{})
}

func (l *link) run() {
	s := l.service
	defer context.AfterFunc(s.alive, l.close)()
	stopWatching := s.watchProcess(l.connection, l.peer, func() { netconn.Shutdown(l.Conn) })
	ended := make(chan struct{})
	var writer sync.WaitGroup
	var writeErr error
	writer.Go(func() { writeErr = l.writeLoop(ended) })
	err := l.readLoop()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.conclude(l.peer, Silent)
		s.flush()
	}
	l.close()
	close(ended)
	writer.Wait()
	stopWatching()

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
	s.peers[l.peer].links--
	// A reset is reported once. If a write takes it, the read sees an orderly end.
	s.peers[l.peer].hungUp = (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)) && !errors.Is(writeErr, unix.ECONNRESET)
	s.mend(0) // a new try tells a death from a broken connection
}

func (l *link) readLoop() error {
	for {
		f, err := netconn.ReadRecord[frame](l, maxRecord)
		if err != nil {
			return err
		}
		if f.Confirm || len(f.Updates) > 0 {
			l.apply(f)
		}
	}
}

func (l *link) apply(f frame) {
	s := l.service
	s.mu.Lock()
	defer s.mu.Unlock()
	if status := s.status(l.peer); status == Silent || status == Unreachable {
		return // it counts the others lost too
	}
	mend := f.Confirm
	s.peers[l.peer].confirmed = s.peers[l.peer].confirmed || f.Confirm
	for _, u := range f.Updates {
		switch {
		case u.Member < 0 || u.Member >= len(s.members):
		case u.Status == Alive:
			s.store(u, l)
		case u.Member == s.config.ID && (s.leaving || u.Status == Left):
		default:
			mend = s.setStatus(u.Member, u.Status, l) || mend
		}
		if u.Member == l.peer && u.Status == Left && !s.leaving {
			l.last, l.confirm = true, true
			wait.TrySend(l.wake, struct{}{})
		}
	}
	if mend {
		s.mend(firstRetry)
	} else {
		s.announce()
	}
}

// writeLoop leaves it to readLoop to end the link, since that fails too.
func (l *link) writeLoop(ended <-chan struct{}) error {
	var beats <-chan time.Time
	if !l.service.members[l.peer].SameProcess {
		ticker := time.NewTicker(l.service.beat())
		defer ticker.Stop()
		beats = ticker.C
	}
	for {
		select {
		case <-l.wake:
		case <-beats:
		case <-ended:
			return nil
		}
		f, last := l.next()
		err := l.send(f)
		l.service.mu.Lock()
		l.writing = false
		l.service.mu.Unlock()
		if err != nil || last { // the peer closes first, or what it has yet to read could be reset
			l.discard()
			return err
		}
	}
}

// discard makes the link send nothing more.
func (l *link) discard() {
	l.service.mu.Lock()
	defer l.service.mu.Unlock()
	l.queue, l.last = nil, true
}

func (l *link) next() (f frame, last bool) {
	const updateSize = 64
	l.service.mu.Lock()
	defer l.service.mu.Unlock()
	l.writing = true
	count := 0
	for size := 0; count < len(l.queue) && size < batchSize; count++ {
		size += updateSize + len(l.queue[count].Data)
	}
	f.Updates, l.queue = l.queue[:count:count], l.queue[count:]
	if len(l.queue) > 0 {
		wait.TrySend(l.wake, struct{}{})
		return f, false
	}
	l.queue, f.Confirm = nil, l.confirm
	return f, l.last
}

// Read fails once the peer has been silent for too long.
func (l *link) Read(buffer []byte) (n int, err error) {
	if l.service.members[l.peer].SameProcess {
		return l.Conn.Read(buffer)
	}
	for range beatsPerSilence {
		if err := l.SetReadDeadline(time.Now().Add(l.service.beat())); err != nil {
			return 0, err
		}
		n, err = l.Conn.Read(buffer)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return n, err
}
