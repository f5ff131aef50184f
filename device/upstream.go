package device

import (
	"context"
	"slices"
	"sort"
)

// upstream is another stream whose events this one waits for, so its failure fails this one.
type upstream struct {
	stream *Stream
	waits  []eventWait // in this stream's order
}

// eventWait says that our work needs all of the upstream's work up to needs.
type eventWait struct{ work, needs uint64 }

// addEventWait records a wait for an event. A wait for less than an earlier one adds nothing.
func (s *Stream) addEventWait(work uint64, event point) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.upstreams, func(l upstream) bool { return l.stream == event.stream })
	if i < 0 {
		s.upstreams, i = append(s.upstreams, upstream{stream: event.stream}), len(s.upstreams)
	}
	if l := &s.upstreams[i]; len(l.waits) == 0 || l.waits[len(l.waits)-1].needs < event.work {
		l.waits = append(l.waits, eventWait{work, event.work})
	}
	s.linked.Store(true)
}

// dropFinishedWaits drops the waits that have finished. The caller holds mu.
func (s *Stream) dropFinishedWaits(finished uint64) {
	for i := range s.upstreams {
		waits := s.upstreams[i].waits
		s.upstreams[i].waits = waits[sort.Search(len(waits), func(w int) bool { return waits[w].work > finished }):]
	}
	s.upstreams = slices.DeleteFunc(s.upstreams, func(l upstream) bool { return len(l.waits) == 0 })
}

// checkUpstream propagates every failure that the work up to that number depends on.
// Streams may wait for each other in turn, so each is visited once, however long the queues.
func (s *Stream) checkUpstream(work uint64) {
	if !s.linked.Load() {
		return
	}
	s.checkLinks(work)
	streams := append(make([]*Stream, 0, 8), s)
	for i := 0; i < len(streams); i++ {
		streams = streams[i].addUpstreams(streams)
		if i > 0 {
			streams[i].checkLinks(streams[i].issued.Load())
		}
	}
	for spread := len(streams) > 1; spread; {
		spread = false
		for _, stream := range streams {
			if upstream, from := stream.firstFailedWait(); upstream != nil {
				spread = stream.fail(context.Cause(upstream.alive), from) || spread
			}
		}
	}
}

func (s *Stream) addUpstreams(streams []*Stream) []*Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.upstreams {
		if !slices.Contains(streams, l.stream) {
			streams = append(streams, l.stream)
		}
	}
	return streams
}

// firstFailedWait returns the first work that waits for failed work, and the stream that failed.
func (s *Stream) firstFailedWait() (source *Stream, from uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.upstreams {
		at := l.stream.failedAt.Load()
		if at == 0 {
			continue
		}
		w := sort.Search(len(l.waits), func(w int) bool { return l.waits[w].needs >= at })
		if w < len(l.waits) && (source == nil || l.waits[w].work < from) {
			source, from = l.stream, l.waits[w].work
		}
	}
	return source, from
}
