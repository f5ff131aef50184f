package job

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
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
	// Callers that did not pass the handshake may be strangers, so they fail nothing.
	refused, hungUp bool
}

// receiveHello checks a newcomer, and returns the connection to use from here on.
func (h *hub) receiveHello(conn net.Conn) (checked net.Conn, greeting hello, ok bool) {
	if conn.SetDeadline(time.Now().Add(helloTimeout)) != nil {
		return nil, hello{}, false
	}
	checked, err := h.guard.check(conn)
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.meeting.refused = h.meeting.refused || errors.Is(err, netconn.ErrWrongSecret)
		h.meeting.hungUp = h.meeting.hungUp || errors.Is(err, io.EOF)
		return nil, hello{}, false
	}
	greeting, _, err = receive[hello](checked, maxGreeting, 0)
	return checked, greeting, err == nil && conn.SetDeadline(time.Time{}) == nil
}

// admit says whether the newcomer now holds its rank.
func (h *hub) admit(conn net.Conn, greeting hello) (ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if greeting.Rank < 0 || greeting.Rank >= greeting.Size {
		tell([]net.Conn{conn}, verdict{Failure: remoteerr.Pack(invalid("a job of %d has no rank %d", greeting.Size, greeting.Rank))}, nil)
		return false
	}
	if h.meeting.over {
		return false // it dials again, and may find this job's next meeting
	}

	rank := greeting.Rank
	switch {
	case greeting.Size != h.size:
		h.failMeeting(blame(rank, errs.New(errs.ErrInvalidArgument, "expects a job of %d ranks, but rank 0 one of %d", greeting.Size, h.size)))
	case greeting.Apart != h.apart:
		h.failMeeting(blame(rank, invalid("disagrees with rank 0 on whether all traffic takes the network")))
	case h.members[rank] != nil || rank == 0 && !greeting.Host:
		h.failMeeting(blame(rank, errs.New(errs.ErrInvalidArgument, "is claimed twice; do two jobs share one name, or two processes one rank? Rank 0 was placed by %s", h.origin)))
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
	return ok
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
	h.adjourn(blame(rank, errs.New(errs.ErrPeerLost, "gave up waiting for %s to join the job: %s%s", h.missing(), why, h.hints())))
}

func (h *hub) tellAwaited(conn net.Conn) {
	if !h.meeting.over {
		tell([]net.Conn{conn}, verdict{Awaited: h.missing() + h.hints()}, nil)
	}
}

func (h *hub) missing() string {
	var missing []int
	for absent, conn := range h.members {
		if conn == nil {
			missing = append(missing, absent)
		}
	}
	return format.Ranks(missing)
}

// hints tells of callers that may have been the missing ranks.
func (h *hub) hints() (text string) {
	if h.meeting.refused {
		text += "; a caller with another secret (" + secretVariable + ") or job name"
		if h.ownUserOnly {
			text += ", or of another user,"
		}
		text += " was turned away"
	}
	if h.meeting.hungUp {
		text += "; a caller hung up on reading the protocol's version, as a rank of another Halyard release does"
	}
	return text
}
