package job

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// hub is rank 0's bootstrap server, which decides every round of one group. It runs whether
// or not rank 0 is in a call, and rank 0 connects to it like any other rank.
//
// Each connection has one goroutine. mu guards the fields below it, and is held for every
// write to a member. close does not take it, so that it can end a write that is stuck.
type hub struct {
	config
	listener net.Listener
	auth     authenticator
	server   *netconn.Server

	mu        sync.Mutex
	bootstrap bootstrap
	members   []net.Conn
	rounds    map[uint64]*round
	gone      *int // the first rank that left
}

func startHub(listener net.Listener, cfg config) (*hub, error) {
	auth, err := newAuthenticator(cfg, listener.Addr())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	h := &hub{config: cfg, listener: listener, auth: auth, members: make([]net.Conn, cfg.size), rounds: map[uint64]*round{}}
	h.mu.Lock() // handlers read h.server
	defer h.mu.Unlock()
	h.server = netconn.Serve(listener, cfg.logger, h.handle)
	return h, nil
}

// handle serves one connection until it ends, or the hub closes.
func (h *hub) handle(ctx context.Context, conn net.Conn) {
	disconnect := func() { _ = conn.Close() }
	defer disconnect()
	_ = netconn.Within(ctx, disconnect, func() error { // its error would only say that the hub has closed
		if checked, greeting, ok := h.receiveHello(conn); ok && h.admit(checked, greeting) {
			h.serve(ctx, greeting.Rank, checked)
		}
		return nil
	})
}

func (h *hub) serve(ctx context.Context, rank int, conn net.Conn) {
	for {
		req, data, files, err := receive[request](conn, maxFrame, 1)
		req.Data = data
		if errors.Is(err, errDroppedFiles) {
			req.dropped, err = true, nil
		}
		h.mu.Lock()
		if err != nil {
			if ctx.Err() != nil {
				rank = 0 // the hub itself is closing
			}
			h.markLost(rank)
			h.mu.Unlock()
			return
		}
		switch {
		case req.AskAwaited:
			h.sendAwaited(conn, req.Round)
		case req.Round != 0:
			h.submit(rank, req, files)
			files = nil
		default:
			h.giveUpBootstrap(rank, req)
		}
		sys.CloseFiles(files...)
		h.mu.Unlock()
	}
}

// submit enters a request into its round, and answers whoever can be answered.
func (h *hub) submit(rank int, req request, files []*os.File) {
	r := h.rounds[req.Round]
	switch {
	case r == nil && req.Step == "":
		sys.CloseFiles(files...)
		return // a withdrawal that was sent while the result was on its way
	case r == nil:
		r = &round{requests: make([]*request, h.size), attached: make([]*os.File, h.size)}
		h.rounds[req.Round] = r
	}
	r.enter(rank, req, files)
	if h.gone != nil {
		r.decide(result{Culprit: h.gone})
	}
	h.answer(req.Round)
}

// markLost fails every round, open or to come, because a rank has gone.
func (h *hub) markLost(rank int) {
	if h.gone == nil {
		h.gone = &rank
		sendResult(h.members, result{Lost: h.gone}, nil)
	}
	if h.forming != nil { // members that come later learn of the loss from the parent
		h.abortBootstrap(blame(rank, health.ErrDied))
	}
	h.failBootstrap(blame(rank, health.ErrDied))
	for number, r := range h.rounds {
		r.decide(result{Culprit: h.gone})
		h.answer(number)
	}
}

// answer sends a decided round's result to the ranks that wait for it. A failed
// round is kept for those that have yet to come.
func (h *hub) answer(number uint64) {
	r := h.rounds[number]
	if r.result == nil {
		return
	}
	var conns []net.Conn
	for _, rank := range r.takeWaiting() {
		conns = append(conns, h.members[rank])
	}
	sendResult(conns, *r.result, r.files())
	r.closeFiles()
	if missingRanks(r.requests) == nil || r.result.Culprit == h.gone && h.gone != nil {
		delete(h.rounds, number)
	}
}

// sendResult sends a result to connections given in rank order. Rank 0 is last, since
// its process, and with it the hub, may exit as soon as it has the result.
func sendResult(conns []net.Conn, res result, files []*os.File) {
	frame, err := encode(res, res.Data, len(files))
	for _, conn := range slices.Backward(conns) {
		if conn != nil && (err != nil || sendFrame(conn, frame, files) != nil) {
			_ = conn.Close() // its reader reports the loss
		}
	}
}

// sharedHost returns the address for the ranks that came over loopback: one at which
// a rank has reached the hub from elsewhere, or else the loopback address of one other
// rank. Rank 0's own may be of the other IP version, and libfabric cannot mix them.
func (h *hub) sharedHost() (host netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, conn := range h.members[1:] {
		if reached := hostOf(conn.LocalAddr()); reached.IsValid() && !reached.IsLoopback() {
			return reached
		}
		host = hostOf(conn.RemoteAddr())
	}
	return host
}

func (h *hub) close() {
	h.server.Close()
	h.auth.close() // last, so that a caller who finds it closed finds its connection closed too
}

func blame(rank int, err error) result { return result{Failure: remoteerr.Pack(err), Culprit: &rank} }
