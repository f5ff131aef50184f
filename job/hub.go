package job

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// hub decides every round of one group. It runs beside rank 0, whether or not that
// rank is in a call, and rank 0 talks to it like any other.
type hub struct {
	listener net.Listener
	guard    guard
	invitation
	running sync.WaitGroup

	// conns is apart from the rest so that close can end a write that is stuck.
	connsMu sync.Mutex
	conns   map[net.Conn]struct{} // nil once closed

	mu      sync.Mutex
	meeting meeting
	members []net.Conn
	rounds  map[uint64]*round
	gone    *int // the first rank that left
}

func startHub(listener net.Listener, inv invitation) (*hub, error) {
	guard, err := newGuard(inv, listener.Addr())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	h := &hub{
		listener: listener, guard: guard, invitation: inv, conns: map[net.Conn]struct{}{},
		members: make([]net.Conn, inv.size), rounds: map[uint64]*round{},
	}
	h.running.Go(h.accept)
	return h, nil
}

func (h *hub) accept() {
	for {
		conn, err := h.listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				h.mu.Lock()
				h.adjourn(blame(0, sys.Error("accepting a rank", err)))
				h.mu.Unlock()
			}
			return
		}
		h.attend(conn)
	}
}

// attend serves one connection until it ends.
func (h *hub) attend(conn net.Conn) {
	h.connsMu.Lock()
	defer h.connsMu.Unlock()
	if h.conns == nil {
		_ = conn.Close()
		return
	}
	h.conns[conn] = struct{}{}
	h.running.Go(func() {
		if checked, greeting, ok := h.receiveHello(conn); ok && h.admit(checked, greeting) {
			h.serve(greeting.Rank, checked)
		}
		_ = conn.Close()
		h.connsMu.Lock()
		delete(h.conns, conn)
		h.connsMu.Unlock()
	})
}

func (h *hub) serve(rank int, conn net.Conn) {
	for {
		req, files, err := receive[request](conn, maxFrame, 1)
		if errors.Is(err, errDroppedFiles) {
			req.dropped, err = true, nil
		}
		h.mu.Lock()
		if err != nil {
			h.lose(rank)
			h.mu.Unlock()
			return
		}
		switch {
		case req.Round != 0:
			h.take(rank, req, files)
			files = nil
		case req.AskAwaited:
			h.tellAwaited(conn)
		default:
			h.giveUpMeeting(rank, req.GiveUp)
		}
		sys.CloseFiles(files...)
		h.mu.Unlock()
	}
}

// take enters a request into its round, and answers whoever can be answered.
func (h *hub) take(rank int, req request, files []*os.File) {
	r := h.rounds[req.Round]
	switch {
	case r == nil && req.Step == "":
		sys.CloseFiles(files...)
		return // a withdrawal that crossed the verdict
	case r == nil:
		r = newRound(h.size)
		h.rounds[req.Round] = r
	}
	r.enter(rank, req, files)
	if h.gone != nil {
		r.decide(verdict{Culprit: h.gone})
	}
	h.answer(req.Round)
}

// lose fails every round, open or to come, because a rank has gone.
func (h *hub) lose(rank int) {
	h.connsMu.Lock()
	if h.conns == nil {
		rank = 0 // it is the hub that is going
	}
	h.connsMu.Unlock()
	if h.gone == nil {
		h.gone = &rank
		tell(h.members, verdict{Lost: h.gone}, nil)
	}
	h.failMeeting(blame(rank, errDied))
	for number, r := range h.rounds {
		r.decide(verdict{Culprit: h.gone})
		h.answer(number)
	}
}

// answer sends a decided round's verdict to the ranks that wait for it. A failed
// round is kept for those that have yet to come.
func (h *hub) answer(number uint64) {
	r := h.rounds[number]
	if r.verdict == nil {
		return
	}
	var conns []net.Conn
	for _, rank := range r.takeWaiting() {
		conns = append(conns, h.members[rank])
	}
	tell(conns, *r.verdict, r.files())
	r.closeFiles()
	if r.absent() == nil || r.verdict.Culprit == h.gone && h.gone != nil {
		delete(h.rounds, number)
	}
}

// tell sends a verdict to connections given in rank order. Rank 0 hears last: it
// may exit, and take the hub with it, as soon as it has.
func tell(conns []net.Conn, v verdict, files []*os.File) {
	frame, err := encode(v, len(files))
	for i := range conns {
		if conn := conns[len(conns)-1-i]; conn != nil && (err != nil || sendFrame(conn, frame, files) != nil) {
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
	_ = h.listener.Close() // the meeting may have closed it
	h.connsMu.Lock()
	for conn := range h.conns {
		_ = conn.Close()
	}
	h.conns = nil
	h.connsMu.Unlock()
	h.running.Wait()
	h.guard.close() // last, so that a caller who finds it closed finds its connection closed too
}

func blame(rank int, err error) verdict { return verdict{Failure: remoteerr.Pack(err), Culprit: &rank} }
