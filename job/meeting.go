package job

import (
	"errors"
	"net"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/handshake"
	"github.com/halyard/halyard/internal/prose"
	"github.com/halyard/halyard/internal/remote"
)

// helloTimeout is how long a connection may stay silent before it has named its rank.
const helloTimeout = 30 * time.Second

// meeting is the hub's first round, in which it learns who the ranks are.
//
// When it fails, the ranks that are there hear so at once. Rank 0 alone stays on
// for those still to come, who would otherwise take rank 0 for the missing one.
type meeting struct {
	arrivals int
	failure  *verdict
	over     bool
	// refused says that a caller had the wrong secret. It may be a stranger, so it fails nothing.
	refused bool
}

// admit reads a newcomer's hello and says whether it now holds a rank.
func (h *hub) admit(conn net.Conn) (rank int, ok bool) {
	if checkUser(conn) != nil || conn.SetDeadline(time.Now().Add(helloTimeout)) != nil {
		return 0, false
	}
	if err := protocol.Challenge(conn, h.key()); err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.meeting.refused = h.meeting.refused || errors.Is(err, handshake.ErrWrongSecret)
		return 0, false
	}
	greeting, _, err := receive[hello](conn, maxGreeting, 0)
	if err != nil || conn.SetDeadline(time.Time{}) != nil {
		return 0, false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if greeting.Rank < 0 || greeting.Rank >= greeting.Size {
		tell([]net.Conn{conn}, verdict{Failure: remote.Pack(invalid("a job of %d has no rank %d", greeting.Size, greeting.Rank))}, nil)
		return 0, false
	}
	if h.meeting.over {
		return 0, false // it dials again, and may find this job's next meeting
	}

	rank = greeting.Rank
	switch {
	case greeting.Size != h.size:
		h.failMeeting(blame(rank, errs.New(errs.ErrInvalidArgument, "expects a job of %d ranks, but rank 0 one of %d", greeting.Size, h.size)))
	case greeting.Apart != h.apart:
		h.failMeeting(blame(rank, invalid("disagrees with rank 0 on whether all traffic takes the network")))
	case h.members[rank] != nil || rank == 0 && !greeting.Host:
		h.failMeeting(blame(rank, errs.New(errs.ErrInvalidArgument, "is claimed twice; do two jobs share one name?")))
	default:
		h.members[rank], ok = conn, true
		tell([]net.Conn{conn}, verdict{Admitted: true}, nil)
	}
	if h.meeting.failure != nil && (!ok || rank != 0) {
		tell([]net.Conn{conn}, *h.meeting.failure, nil)
	}
	h.meeting.arrivals++
	switch {
	case h.meeting.arrivals < h.size || h.members[0] == nil:
	case h.meeting.failure != nil:
		h.adjourn(*h.meeting.failure)
	default:
		h.endMeeting()
		tell(h.members, verdict{}, nil)
	}
	return rank, ok
}

func (h *hub) failMeeting(v verdict) {
	if h.meeting.failure == nil && !h.meeting.over {
		h.meeting.failure = &v
		tell(h.members[1:], v, nil)
	}
}

// adjourn fails the meeting and lets rank 0 go too.
func (h *hub) adjourn(v verdict) {
	if h.meeting.over {
		return
	}
	h.failMeeting(v)
	h.endMeeting()
	tell(h.members[:1], *h.meeting.failure, nil)
}

// endMeeting frees the address before any rank can return and join again.
func (h *hub) endMeeting() {
	h.meeting.over = true
	_ = h.listener.Close()
}

func (h *hub) giveUpMeeting(rank int, why string) {
	var missing []int
	for absent, conn := range h.members {
		if conn == nil {
			missing = append(missing, absent)
		}
	}
	if h.meeting.refused {
		why += "; a caller with another secret (" + secretVariable + ") or job name was turned away"
	}
	h.adjourn(blame(rank, errs.New(errs.ErrPeerLost, "gave up waiting for %s to join the job: %s", prose.Ranks(missing), why)))
}
