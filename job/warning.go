package job

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/cluster/health"
)

const (
	// defaultWarnAfter is how long a rank waits for the others before it warns.
	defaultWarnAfter = 10 * time.Second
	// shortWarnAfter takes its place where there is a sign that they will not come.
	shortWarnAfter = 3 * time.Second
	// askTimeout is how long it then gives the hub to name them.
	askTimeout = time.Second
)

// warning is what a rank learns during bootstrap for its warning of a long wait. In a group that
// gives none, the channels are nil.
type warning struct {
	admitted chan net.Conn // once the hub has admitted this rank
	awaited  chan string   // the hub's answer
}

// warnOfLongWait says once whom this rank awaits, unless stop comes first.
func (g *Group) warnOfLongWait(ctx context.Context) (stop func()) {
	g.warning = warning{admitted: make(chan net.Conn, 1), awaited: make(chan string, 1)}
	ctx, cancel := context.WithCancel(ctx)
	warnAfter, hint := defaultWarnAfter, slog.Attr{} // handlers leave out an empty Attr
	if g.hint != "" {
		warnAfter, hint = shortWarnAfter, slog.String("hint", g.hint)
	}
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(cmp.Or(g.warnAfter, warnAfter)):
		}
		awaited := "rank 0"
		select {
		case conn := <-g.warning.admitted:
			_ = send(conn, request{AskAwaited: true}, nil) // bootstrap reports a failure
			select {
			case <-ctx.Done():
				return
			case awaited = <-g.warning.awaited:
			case <-time.After(askTimeout):
			}
		default:
		}
		g.warner().WarnContext(ctx, "halyard: still waiting for other ranks to join the job",
			"rank", g.rank, "size", g.size, "awaiting", awaited, "at", cmp.Or(g.address, "this machine"), "from", g.origin, "timeout", g.timeout, hint)
	})
	return func() { cancel(); running.Wait() }
}

// warnOfLongRound asks the hub whom the round awaits, unless stop comes first. [Group.roundTrip] logs the answer.
func (g *Group) warnOfLongRound(ctx context.Context, round uint64) (stop func() bool) {
	if round == 0 || health.IsInner(ctx) {
		return func() bool { return true }
	}
	conn := g.conn
	return time.AfterFunc(cmp.Or(g.warnAfter, health.WarnAfter), func() {
		_ = send(conn, request{Round: round, AskAwaited: true}, nil) // the round reports a failure
	}).Stop
}
