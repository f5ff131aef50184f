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

// bootstrap is the hub's first round, in which it learns who the ranks are.
//
// If it fails, the connected ranks get the failure at once. Rank 0 keeps the hub open
// for the ranks still to come, which would otherwise report rank 0 as missing.
type bootstrap struct {
	arrivals int
	failure  *result
	over     bool
	// A failed handshake may not be a rank's, so it only adds a hint to a later error.
	refused, hungUp bool
}

// receiveHello authenticates a connection, and returns the connection to use from here on.
func (h *hub) receiveHello(conn net.Conn) (checked net.Conn, greeting hello, ok bool) {
	if conn.SetDeadline(time.Now().Add(helloTimeout)) != nil {
		return nil, hello{}, false
	}
	checked, err := h.auth.check(conn)
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.bootstrap.refused = h.bootstrap.refused || errors.Is(err, netconn.ErrWrongSecret)
		h.bootstrap.hungUp = h.bootstrap.hungUp || errors.Is(err, io.EOF)
		return nil, hello{}, false
	}
	greeting, _, _, err = receive[hello](checked, maxHello, 0)
	return checked, greeting, err == nil && conn.SetDeadline(time.Time{}) == nil
}

// admit reports whether the connection has been given its rank.
func (h *hub) admit(conn net.Conn, greeting hello) (ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if greeting.Rank < 0 || greeting.Rank >= greeting.Size {
		sendResult([]net.Conn{conn}, result{Failure: remoteerr.Pack(invalid("a job of %d has no rank %d", greeting.Size, greeting.Rank))}, nil)
		return false
	}
	if h.bootstrap.over {
		return false // it dials again, and may find this job's next hub
	}

	rank := greeting.Rank
	if h.forming != nil && rank < h.size && h.members[rank] != nil {
		return false // its earlier call has given up, which is about to end this attempt
	}
	switch {
	case greeting.Size != h.size:
		h.failBootstrap(blame(rank, errs.New(errs.ErrInvalidArgument, "expects a job of %d ranks, but rank 0 one of %d", greeting.Size, h.size)))
	case greeting.Apart != h.apart:
		h.failBootstrap(blame(rank, invalid("disagrees with rank 0 on whether all traffic takes the network")))
	case h.members[rank] != nil || rank == 0 && !greeting.Host:
		h.failBootstrap(blame(rank, errs.New(errs.ErrInvalidArgument, "is claimed twice; do two jobs share one name, or two processes one rank? Rank 0 was placed by %s", h.origin)))
	default:
		h.members[rank], ok = conn, true
		sendResult([]net.Conn{conn}, result{Admitted: true}, nil)
	}
	if h.bootstrap.failure != nil && (!ok || rank != 0) {
		sendResult([]net.Conn{conn}, *h.bootstrap.failure, nil)
	}
	h.bootstrap.arrivals++
	switch {
	case h.bootstrap.arrivals < h.size || h.members[0] == nil:
	case h.bootstrap.failure != nil:
		h.abortBootstrap(*h.bootstrap.failure)
	default:
		h.endBootstrap()
		sendResult(h.members, result{}, nil)
	}
	return ok
}

func (h *hub) failBootstrap(res result) {
	if h.bootstrap.failure == nil && !h.bootstrap.over {
		h.bootstrap.failure = &res
		sendResult(h.members[1:], res, nil)
	}
}

// abortBootstrap is failBootstrap that also ends the wait of rank 0.
func (h *hub) abortBootstrap(res result) {
	if h.bootstrap.over {
		return
	}
	h.failBootstrap(res)
	h.endBootstrap()
	sendResult(h.members[:1], *h.bootstrap.failure, nil)
}

// endBootstrap frees the address before any rank can return and join again.
func (h *hub) endBootstrap() {
	h.bootstrap.over = true
	_ = h.listener.Close()
}

func (h *hub) giveUpBootstrap(rank int, req request) {
	if h.forming != nil {
		h.abortBootstrap(h.forming.absence(rank, req, missingRanks(h.members), h.acceptHint()))
		return
	}
	h.abortBootstrap(blame(rank, errs.New(errs.ErrPeerLost, "gave up waiting for %s to join the job: %s%s", format.Ranks(missingRanks(h.members)), req.GiveUp, h.hints())))
}

// awaited returns the ranks that have yet to come.
func (h *hub) awaited() []int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return missingRanks(h.members)
}

func (h *hub) sendAwaited(conn net.Conn, number uint64) {
	if number == 0 && !h.bootstrap.over {
		sendResult([]net.Conn{conn}, result{Awaited: format.Ranks(missingRanks(h.members)) + h.hints()}, nil)
	} else if r := h.rounds[number]; r != nil && r.result == nil {
		sendResult([]net.Conn{conn}, result{Awaited: format.Ranks(missingRanks(r.requests))}, nil)
	}
}

// hints describes the failed connections that may have been the missing ranks'.
func (h *hub) hints() string {
	text := h.acceptHint()
	if h.bootstrap.refused {
		text += "; a caller with another secret (" + secretVariable + ") or job name"
		if h.ownUserOnly {
			text += ", or of another user,"
		}
		text += " was turned away"
	}
	if h.bootstrap.hungUp {
		text += "; a caller hung up on reading the protocol's version, as a rank of another Halyard release does"
	}
	return text
}

func (h *hub) acceptHint() string {
	if err := h.server.Err(); err != nil {
		return "; rank 0 cannot accept connections: " + err.Error()
	}
	return ""
}
