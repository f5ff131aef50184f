package device

import (
	"context"
	"slices"
	"sort"
)

// leader is another stream whose events this one waits for, and so fails with.
type leader struct {
	stream *Stream
	waits  []eventWait // in this stream's order
}

// eventWait says that our work needs all of the leader's up to needs.
type eventWait struct{ work, needs uint64 }

// follow notes a wait for an event. A wait for less than an earlier one adds nothing.
func (s *Stream) follow(work uint64, event point) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.leaders, func(l leader) bool { return l.stream == event.stream })
	if i < 0 {
		s.leaders, i = append(s.leaders, leader{stream: event.stream}), len(s.leaders)
	}
	if l := &s.leaders[i]; len(l.waits) == 0 || l.waits[len(l.waits)-1].needs < event.work {
		l.waits = append(l.waits, eventWait{work, event.work})
	}
	s.linked.Store(true)
}

// forgetWaits drops the waits that have finished. The caller holds mu.
func (s *Stream) forgetWaits(finished uint64) {
	for i := range s.leaders {
		waits := s.leaders[i].waits
		s.leaders[i].waits = waits[sort.Search(len(waits), func(w int) bool { return waits[w].work > finished }):]
	}
	s.leaders = slices.DeleteFunc(s.leaders, func(l leader) bool { return len(l.waits) == 0 })
}

// checkUpstream brings in every failure that the work up to that number depends on.
// Streams may wait for each other in turn, so each is visited once, however long the queues.
func (s *Stream) checkUpstream(work uint64) {
	if !s.linked.Load() {
		return
	}
	s.checkLinks(work)
	streams := append(make([]*Stream, 0, 8), s)
	for i := 0; i < len(streams); i++ {
		streams = streams[i].addLeaders(streams)
		if i > 0 {
			streams[i].checkLinks(streams[i].issued.Load())
		}
	}
	for spread := len(streams) > 1; spread; {
		spread = false
		for _, stream := range streams {
			if leader, from := stream.spoiledByLeader(); leader != nil {
				spread = stream.fail(context.Cause(leader.alive), from) || spread
			}
		}
	}
}

func (s *Stream) addLeaders(streams []*Stream) []*Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.leaders {
		if !slices.Contains(streams, l.stream) {
			streams = append(streams, l.stream)
		}
	}
	return streams
}

// spoiledByLeader returns the first work that waits for failed work, and whose that is.
func (s *Stream) spoiledByLeader() (culprit *Stream, from uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.leaders {
		at := l.stream.failedAt.Load()
		if at == 0 {
			continue
		}
		w := sort.Search(len(l.waits), func(w int) bool { return l.waits[w].needs >= at })
		if w < len(l.waits) && (culprit == nil || l.waits[w].work < from) {
			culprit, from = l.stream, l.waits[w].work
		}
	}
	return culprit, from
}
