package health

import (
	"maps"
	"time"
)

// topic holds the notes of one view's ranks. Every rank of the job keeps them for a while,
// since it may have to pass them on over a new link, or open the view later than they came.
type topic struct {
	notes   map[noteKey]update
	touched time.Time
}

type noteKey struct {
	member int
	name   string
}

// store keeps a note and passes it on, unless it is old. The caller holds mu, and calls announce.
func (s *Service) store(note update, from *link) {
	now := time.Now()
	s.expire(now)
	t := s.topics[note.Topic]
	if t == nil {
		t = &topic{notes: map[noteKey]update{}}
		s.topics[note.Topic] = t
	}
	key := noteKey{note.Member, note.Name}
	if note.Version <= t.notes[key].Version {
		return
	}
	t.notes[key], t.touched = note, now
	if v := s.views[note.Topic]; v != nil {
		v.receive(note)
	}
	s.broadcast(note, from)
}

// expire forgets the topics that are closed here, and that every live rank has by now: mending
// the tree takes at most twice the limit of silence.
func (s *Service) expire(now time.Time) {
	if now.Sub(s.lastExpiry) < s.beat() {
		return
	}
	s.lastExpiry = now
	maps.DeleteFunc(s.topics, func(name string, t *topic) bool {
		return s.views[name] == nil && now.Sub(t.touched) > 2*s.config.Silence+s.beat()
	})
}

// Post replaces this rank's note of that name, on all ranks. It does not block.
func (v *View) Post(name string, data []byte) {
	s := v.service
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	s.store(update{Member: s.config.ID, Topic: v.topic, Name: name, Version: s.version, Data: data}, nil)
	s.announce()
}

// Note returns a rank's latest note of that name, which must not be changed, or nil. A note
// that was posted before its rank was lost arrives no later than the news of that, or never.
func (v *View) Note(rank int, name string) []byte {
	s := v.service
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[v.topic]; t != nil {
		return t.notes[noteKey{v.ids[rank], name}].Data
	}
	return nil
}

// Flush waits briefly until this rank's notes are with the kernel, for a caller that may exit next.
func (v *View) Flush() { v.service.flush() }
