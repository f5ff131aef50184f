package job

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	// defaultPatience is how long a rank waits for the others before it says so.
	defaultPatience = 10 * time.Second
	// shortPatience takes its place where there is a sign that they will not come.
	shortPatience = 3 * time.Second
	// askLimit is how long it then gives the hub to name them.
	askLimit = time.Second
)

// warning is what a rank learns during the meeting that it may have to tell a person.
type warning struct {
	admitted chan net.Conn // once the hub has taken this rank in
	awaited  chan string   // the hub's answer
}

// warnOfLongWait says once whom this rank awaits, unless stop comes first.
func (g *Group) warnOfLongWait(ctx context.Context) (stop func()) {
	g.warning = warning{admitted: make(chan net.Conn, 1), awaited: make(chan string, 1)}
	ctx, cancel := context.WithCancel(ctx)
	patience, hint := defaultPatience, slog.Attr{} // which handlers leave out
	if g.hint != "" {
		patience, hint = shortPatience, slog.String("hint", g.hint)
	}
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(cmp.Or(g.patience, patience)):
		}
		awaited := "rank 0"
		select {
		case conn := <-g.warning.admitted:
			_ = send(conn, request{AskAwaited: true}) // the meeting reports a failure
			select {
			case <-ctx.Done():
				return
			case awaited = <-g.warning.awaited:
			case <-time.After(askLimit):
			}
		default:
		}
		cmp.Or(g.logger, slog.Default()).WarnContext(ctx, "halyard: still waiting for other ranks to join the job",
			"rank", g.rank, "size", g.size, "awaiting", awaited, "at", cmp.Or(g.address, "this machine"), "from", g.origin, "timeout", g.timeout, hint)
	})
	return func() { cancel(); running.Wait() }
}

// offer never blocks, and does nothing in a group that gives no warning.
func offer[T any](to chan T, value T) {
	select {
	case to <- value:
	default:
	}
}
