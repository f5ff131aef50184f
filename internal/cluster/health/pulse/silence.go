package pulse

import (
	"context"
	"errors"
	"os"
	"time"
)

// Time that this process spends stopped, as all are when a scheduler suspends the job, does
// not count as a peer's silence. So the limit is split into heartbeat intervals, each
// timed anew, and a stop of any length uses up only one.
const beatsPerSilence = 4

func (p *Pulse) beat() time.Duration { return p.config.Silence / beatsPerSilence }

// withinSilence returns a context that also ends at the limit.
func (p *Pulse) withinSilence(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for range beatsPerSilence {
			select {
			case <-ctx.Done():
			case <-time.After(p.beat()):
			}
		}
	}()
	return ctx, cancel
}

// Read fails at the limit.
func (l *link) Read(buffer []byte) (int, error) {
	return l.withDeadlines(l.conn.SetReadDeadline, l.conn.Read, buffer)
}

// Write fails at the limit.
func (l *link) Write(data []byte) (int, error) {
	return l.withDeadlines(l.conn.SetWriteDeadline, l.conn.Write, data)
}

func (l *link) withDeadlines(setDeadline func(time.Time) error, move func([]byte) (int, error), data []byte) (moved int, err error) {
	for range beatsPerSilence {
		if err := setDeadline(time.Now().Add(l.pulse.beat())); err != nil {
			return moved, err
		}
		var n int
		n, err = move(data[moved:])
		moved += n
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return moved, err
}
