package health

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
)

// View is the service as one group of ranks sees it, by their numbers in that group. Its
// methods are safe for concurrent use. What is not atomic is constant, or under the service's lock.
type View struct {
	service *Service
	topic   string
	rank    int
	ids     []int
	ranks   map[int]int // by id
	// jobRanks are the numbers that operators know the ranks by.
	jobRanks []int

	holders   atomic.Int32
	departure []atomic.Uint32
	suspects  atomic.Pointer[[]int]
	suspected []bool
	changes   atomic.Uint64
	handlers  map[string]Handler
}

// A rank leaves a view in two steps, which it posts as a note.
const (
	departureNote = "departure"
	leaving       = 1 // it takes part in no more calls of the group
	departed      = 2 // it has closed the view
)

// Handle lets job.Group carry a view without exporting it: a struct that embeds a Handle can be passed to Of.
type Handle struct{ view *View }

// Holder is a struct that embeds a [Handle].
type Holder interface{ handle() *Handle }

func (h *Handle) handle() *Handle { return h }

// Of returns the view that was bound to the holder, or nil.
func Of(holder Holder) *View { return holder.handle().view }

// Bind gives the holder its view.
func Bind(holder Holder, view *View) { holder.handle().view = view }

func (s *Service) open(topic string, ids []int, rank int) *View {
	v := &View{
		service: s, topic: topic, rank: rank, ids: ids, ranks: make(map[int]int, len(ids)),
		departure: make([]atomic.Uint32, len(ids)), suspected: make([]bool, len(ids)), handlers: map[string]Handler{},
	}
	v.holders.Store(1)
	v.suspects.Store(new([]int))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.views[topic] = v
	for rank, id := range ids {
		v.ranks[id] = rank
		if s.status(id) != Alive {
			v.noteChange(id)
		}
	}
	if t := s.topics[topic]; t != nil {
		for _, note := range t.notes {
			v.receive(note)
		}
	}
	return v
}

// Sub opens a view of some of this view's ranks, which include this one. They all pass the
// same topic, which no other view of theirs has had. It is not secret.
func (v *View) Sub(topic string, ranks []int) *View {
	ids, jobRanks := make([]int, len(ranks)), make([]int, len(ranks))
	for i, rank := range ranks {
		ids[i], jobRanks[i] = v.ids[rank], v.JobRank(rank)
	}
	sub := v.service.open(topic, ids, slices.Index(ranks, v.rank))
	sub.jobRanks = jobRanks
	return sub
}

// Renumber makes a new view's ranks go by their own numbers, as those of a job do.
func (v *View) Renumber() { v.jobRanks = nil }

// MakeJob makes this the view whose ranks a survey lists.
func (v *View) MakeJob() {
	v.service.mu.Lock()
	defer v.service.mu.Unlock()
	v.service.job = v
}

// Retire hides the service from surveys, once another has taken its place.
func (v *View) Retire() {
	v.service.mu.Lock()
	defer v.service.mu.Unlock()
	v.service.job = nil
}

// Rank returns this rank's number.
func (v *View) Rank() int { return v.rank }

// Size returns the number of ranks.
func (v *View) Size() int { return len(v.ids) }

// JobRank returns a rank's number in the whole job.
func (v *View) JobRank(rank int) int {
	if v.jobRanks == nil {
		return rank
	}
	return v.jobRanks[rank]
}

// Member describes a rank.
func (v *View) Member(rank int) *Member { return &v.service.members[v.ids[rank]] }

// Heartbeat returns the time between two heartbeats.
func (v *View) Heartbeat() time.Duration { return v.service.beat() }

// receive applies a note of this view's topic. The caller holds the service's lock.
func (v *View) receive(note update) {
	if rank, ok := v.ranks[note.Member]; ok && note.Name == departureNote && len(note.Data) == 1 {
		v.departure[rank].Store(uint32(note.Data[0]))
	}
	v.noteChange(note.Member)
}

func (v *View) noteChange(id int) {
	rank, ok := v.ranks[id]
	if !ok {
		return
	}
	if !v.suspected[rank] {
		v.suspected[rank] = true
		v.suspects.Store(new(append(v.Suspects(), rank))) // readers of the shorter slice never see the new entry
	}
	v.changes.Add(1)
}

// Suspects returns the ranks that are lost or have posted a note, in the order in which that became known.
func (v *View) Suspects() []int { return *v.suspects.Load() }

// Changes counts the changes of the ranks' statuses and notes.
func (v *View) Changes() uint64 { return v.changes.Load() }

// Await returns nil once done reports true. It asks after each change of a status or note.
func (v *View) Await(ctx context.Context, done func() bool) error {
	return v.service.changed.Await(ctx, v.service.alive, done)
}

// Status counts a rank that has closed the view as Left. To a rank that the others
// count as lost, they are all lost too.
func (v *View) Status(rank int) Status {
	s := v.service
	status := s.status(v.ids[rank])
	switch {
	case v.departure[rank].Load() == departed:
		return Left
	case status == Alive && s.expelled():
		return Silent
	default:
		return status
	}
}

// IsLeaving reports whether the rank has called Leave, and so is not to blame for being gone.
func (v *View) IsLeaving(rank int) bool {
	return v.departure[rank].Load() != 0 || v.service.status(v.ids[rank]) == Left
}

// MayWrite reports whether the rank may still write to memory that it shares with this one.
// A suspended rank is lost to the job, but may resume.
func (v *View) MayWrite(rank int) bool {
	status := v.Status(rank)
	return status == Alive || !status.Ended() && v.SharesNode(rank)
}

// SharesNode reports whether the rank is on this machine, even if the job is told to take the network.
func (v *View) SharesNode(rank int) bool { return v.service.sharesNode(v.ids[rank]) }

// Lost returns nil while the rank is there, and otherwise what [View.Explain] does.
func (v *View) Lost(rank int) error {
	if v.Status(rank) == Alive {
		return nil
	}
	return v.Explain(rank)
}

// Cause says why this very rank is gone or leaving, or returns nil. It names no rank.
func (v *View) Cause(rank int) error {
	if v.IsLeaving(rank) {
		return errLeft
	}
	if status := v.Status(rank); status != Alive {
		return status.err(v.service.config.Silence)
	}
	return nil
}

// reasonTimeout is how much later than a broken connection the reason for that may arrive.
const reasonTimeout = 500 * time.Millisecond

// Explain returns the error for a rank that is known to be gone. Ranks often go because another
// was lost, so a death is named in place of a departure, and silence before a death.
func (v *View) Explain(rank int) error {
	s := v.service
	if v.Status(rank) == Alive {
		ctx, cancel := context.WithTimeout(context.Background(), reasonTimeout)
		defer cancel()
		_ = v.Await(ctx, func() bool { return v.Status(rank) != Alive || v.IsLeaving(rank) }) // or else it counts as dead
	}
	if s.expelled() {
		return v.Blame(v.rank, s.status(s.config.ID).err(s.config.Silence))
	}
	s.flush()
	var lost []int
	if !v.IsLeaving(rank) {
		lost = append(lost, rank)
	}
	for _, other := range slices.Sorted(slices.Values(v.Suspects())) {
		if other != rank && v.Status(other) != Alive && !v.IsLeaving(other) {
			lost = append(lost, other)
		}
	}
	if lost == nil {
		return v.Blame(rank, errLeft)
	}
	first := max(slices.IndexFunc(lost, func(rank int) bool { return v.Status(rank) == Silent }), 0)
	rank = lost[first]
	err := v.Status(rank).err(s.config.Silence)
	if others := slices.Sorted(slices.Values(slices.Delete(lost, first, first+1))); len(others) > 0 {
		err = fmt.Errorf("%w; also lost: %s", err, format.Ranks(others))
	}
	return v.Blame(rank, err)
}

// Blame names a rank as the cause of err. It adds where that rank runs, and its number in
// the job, since the error may travel beyond the group.
func (v *View) Blame(rank int, err error) *errs.RankError {
	return &errs.RankError{Rank: rank, Err: fmt.Errorf("%w (%s)", err, v.Who(rank))}
}

// Who tells a person which process a rank is.
func (v *View) Who(rank int) string {
	if jobRank := v.JobRank(rank); jobRank != rank {
		return fmt.Sprintf("it is rank %d of the job; %s", jobRank, v.Member(rank).Process)
	}
	return v.Member(rank).String()
}

// Leave tells the others that this rank goes on purpose. It is not gone until the view is closed.
func (v *View) Leave() {
	if v.holders.Load() > 1 && v.departure[v.rank].Load() == 0 {
		v.Post(departureNote, []byte{leaving})
	}
}

// Retain keeps an open view so for one more call of Close.
func (v *View) Retain() { v.holders.Add(1) }

// Close ends the view with its last holder, and the service with its last view. It waits for no
// call of another rank, and at most a second.
func (v *View) Close() {
	if v.holders.Add(-1) != 0 {
		return
	}
	s := v.service
	s.mu.Lock()
	delete(s.views, v.topic)
	last := len(s.views) == 0
	s.mu.Unlock()
	if last {
		s.leave()
	} else {
		v.Post(departureNote, []byte{departed})
	}
}
