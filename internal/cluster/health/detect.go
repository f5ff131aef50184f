package health

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

const (
	// firstRetry is the first pause between two tries to reach a neighbour. A child gets that long to link by itself.
	firstRetry = 2 * time.Millisecond
	// lastRetry is the longest.
	lastRetry = 500 * time.Millisecond
)

// peer is this rank's state of contact with another.
type peer struct {
	links int
	// hungUp says that it closed its latest link. A firewall may refuse and reset connections, but does not close them.
	hungUp   bool
	reaching bool // a goroutine is trying to reach it
	watched  bool // a goroutine awaits its end
	// These serve a rank that is leaving: the peer knows of that, or cannot be told.
	confirmed, skipped bool
}

// setStatus applies a change and passes it on, except to where it came from. The caller holds mu, and calls mend.
func (s *Service) setStatus(id int, status Status, from *link) (changed bool) {
	if status <= s.status(id) || status > Left {
		return false
	}
	s.statuses[id].Store(uint32(status))
	for _, v := range s.views {
		v.noteChange(id)
	}
	s.broadcast(update{Member: id, Status: status}, from)
	return true
}

// conclude records what this rank has found out about another.
func (s *Service) conclude(id int, status Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.leaving: // the peer may have left in good order, unknown to this rank
		s.peers[id].skipped = true
	case s.expelled() && !status.Ended():
	case s.setStatus(id, status, nil) && status == Silent:
		s.probeAll()
	}
	s.mend(firstRetry)
}

// probeAll follows a silence, since ranks are often cut off together. Turning to one new
// parent after another would take the limit of silence for each. The silences that one round
// finds come together, and share the next. The caller holds mu.
func (s *Service) probeAll() {
	if time.Since(s.lastProbes) < s.beat() {
		return
	}
	s.lastProbes = time.Now()
	for id := range s.members {
		if id != s.config.ID && s.status(id) == Alive && s.peers[id].links == 0 && !s.members[id].SameProcess {
			s.spawn(func() { s.reach(id, probing) })
		}
	}
}

// mend works out the neighbours anew, and sets out to reach those that have no link. A
// child is probed only after the delay. The caller holds mu.
func (s *Service) mend(delay time.Duration) {
	own, expelled := s.config.ID, s.expelled()
	s.neighbours = nil
	if !expelled {
		s.neighbours = s.tree.neighbours(own, func(id int) bool { return s.status(id) == Alive && !s.peers[id].skipped })
	}
	for _, id := range s.neighbours {
		if p := &s.peers[id]; !p.reaching && s.needsLink(id) {
			p.reaching = true
			s.spawn(func() { s.keepReaching(id, delay) })
		}
	}
	for id := range s.peers {
		status, p := s.status(id), &s.peers[id]
		if id != own && !p.watched && !status.Ended() && (status != Alive || expelled) && s.sharesNode(id) {
			p.watched = true
			s.spawn(func() { s.awaitEnd(id) })
		}
	}
	s.announce()
}

// announce wakes whoever waits for a change.
func (s *Service) announce() {
	s.changed.Notify()
	s.watcher.wake()
}

func (s *Service) needsLink(id int) bool {
	return s.peers[id].links == 0 && !s.peers[id].confirmed && slices.Contains(s.neighbours, id)
}

func (s *Service) sharesNode(id int) bool {
	return s.members[id].Node == s.members[s.config.ID].Node
}

// keepReaching links to a parent, or probes a child until that has linked: it may be gone too.
func (s *Service) keepReaching(id int, delay time.Duration) {
	dials := func() bool { return id < s.config.ID || s.leaving }
	s.pause(delay, func() bool { return dials() || !s.needsLink(id) })
	for delay = firstRetry; ; delay = min(2*delay, lastRetry) {
		s.mu.Lock()
		needed, purpose := s.needsLink(id) && s.alive.Err() == nil, probing
		if dials() {
			purpose = linking
		}
		s.peers[id].reaching = needed
		s.mu.Unlock()
		if !needed {
			return
		}
		s.reach(id, purpose)
		s.pause(delay, func() bool { return !s.needsLink(id) || dials() && purpose == probing })
	}
}

// pause sleeps, unless done holds or comes to. It calls done under mu.
func (s *Service) pause(duration time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(s.alive, duration)
	defer cancel()
	_ = s.changed.Await(ctx, s.alive, func() bool { // either end is as good
		s.mu.Lock()
		defer s.mu.Unlock()
		return done()
	})
}

// reach tries until the peer has answered or is lost. A link that it makes runs on by itself.
func (s *Service) reach(id int, purpose purpose) {
	ctx, cancel := s.withinSilence(id)
	defer cancel()
	for delay := firstRetry; s.status(id) == Alive; delay = min(2*delay, lastRetry) {
		c, err := s.dial(ctx, id, hello{Purpose: purpose})
		switch {
		case err == nil:
			s.useConnection(c, id, purpose)
			return
		case s.alive.Err() != nil:
			return
		case errors.Is(err, ErrRefused):
			s.conclude(id, s.refusal(id))
			return
		case ctx.Err() != nil:
			s.conclude(id, Silent)
			return
		case errors.Is(err, errs.ErrOutOfMemory):
			s.dialErr.Store(&err)
			s.pause(lastRetry/8, func() bool { return false })
			return // the fault is not the peer's, so its time starts anew
		}
		s.pause(delay, func() bool { return s.status(id) != Alive })
	}
}

func (s *Service) useConnection(c *connection, id int, purpose purpose) {
	s.dialErr.Store(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learnOwnStatus(c.welcome.Yours)
	if purpose != linking || s.expelled() || s.alive.Err() != nil {
		c.close()
		return
	}
	s.spawn(s.addLink(c, id).run)
}

// learnOwnStatus applies what another rank says of this one. The caller holds mu.
func (s *Service) learnOwnStatus(status Status) {
	if status != Alive && status != Left && !s.leaving {
		s.setStatus(s.config.ID, status, nil)
		s.mend(firstRetry)
	}
}

// refusal says what it means that the peer refuses a connection.
func (s *Service) refusal(id int) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers[id].hungUp || s.sharesNode(id) {
		return Died
	}
	return Unreachable
}

// awaitEnd watches a lost rank of this machine, which can write to shared memory until it has ended.
func (s *Service) awaitEnd(id int) {
	for s.alive.Err() == nil && !s.status(id).Ended() {
		conn, pid, err := dialLocal(s.alive, s.socket(id))
		if errors.Is(err, ErrRefused) {
			s.conclude(id, Died)
			return
		}
		if err == nil {
			c := &connection{Conn: conn}
			stopWatching := sys.WatchProcess(pid, func() { s.conclude(id, Died); c.close() })
			stopClosing := context.AfterFunc(s.alive, c.close)
			if c.send(hello{From: s.config.ID, Purpose: holding, Yours: s.status(id)}) == nil {
				_, _ = io.Copy(io.Discard, c) // however it ends, the next dial tells why
			}
			stopClosing()
			stopWatching()
			c.close()
		}
		s.pause(lastRetry/8, func() bool { return s.status(id).Ended() })
	}
}

// Time that this process spends stopped, as all are when a scheduler suspends the job, does
// not count as a peer's silence. So the limit is split into heartbeat intervals, each
// timed anew, and a stop of any length uses up only one.
const beatsPerSilence = 4

func (s *Service) beat() time.Duration { return s.config.Silence / beatsPerSilence }

// withinSilence returns a context that ends with the service, or when the peer has been silent for too long.
func (s *Service) withinSilence(id int) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(s.alive)
	if id >= 0 && s.members[id].SameProcess {
		return ctx, cancel
	}
	go func() {
		defer cancel()
		for range beatsPerSilence {
			select {
			case <-ctx.Done():
			case <-time.After(s.beat()):
			}
		}
	}()
	return ctx, cancel
}
