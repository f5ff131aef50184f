package job

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/sys"
	"github.com/halyard/halyard/internal/wait"
)

// processToken proves that two ranks share a process, where process ids cannot.
var processToken = sync.OnceValue(newToken)

func newToken() string { return rand.Text() }

// Join waits until every rank of the job has come, and returns this rank's group.
// Ranks may start in any order. One that is missing, claimed twice or dead is named
// in every other rank's error.
func Join(ctx context.Context, options Options) (*Group, error) {
	inv, err := options.resolve()
	if err != nil {
		return nil, errs.Wrap("Join", "", err)
	}
	g, err := join(ctx, inv)
	return g, errs.Wrap("Join", "", err)
}

// Local makes a job of size ranks within this process, one group for each. Give
// each to its own goroutine. They take the same path as processes do.
func Local(ctx context.Context, size int) ([]*Group, error) {
	if size < 1 || size > MaxSize {
		return nil, errs.Wrap("Local", "", errs.New(errs.ErrInvalidArgument, "a job has 1 to %d ranks, not %d", MaxSize, size))
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	groups, identity := make([]*Group, size), newToken()
	var first error
	var once sync.Once
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			var err error
			if groups[rank], err = join(ctx, invitation{rank: rank, size: size, identity: identity, timeout: defaultTimeout}); err != nil {
				once.Do(func() { first = err; fail(err) })
			}
		})
	}
	ranks.Wait()
	if first == nil {
		return groups, nil
	}
	for _, g := range groups {
		if g != nil {
			first = errors.Join(first, g.Close())
		}
	}
	return nil, errs.Wrap("Local", "", first)
}

func join(ctx context.Context, inv invitation) (*Group, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, inv.timeout, fmt.Errorf("timed out after %v", inv.timeout))
	defer cancel()
	g := newGroup(inv)
	if err := g.meet(ctx); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	if err := g.shareLifelines(ctx); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// meet connects to the hub and waits for the others to do so.
func (g *Group) meet(ctx context.Context) error {
	for delay := 50 * time.Microsecond; ; delay = min(2*delay, 20*time.Millisecond) {
		err := g.connect()
		if err == nil {
			if err = g.greet(ctx); !errors.Is(err, errTurnedAway) {
				return err
			}
			_ = g.conn.Close()
		} else if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.EAGAIN) {
			return err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			absent := errs.New(errs.ErrPeerLost, "did not open the job, or had closed it: %v", context.Cause(ctx))
			return wait.Ended(ctx, &errs.RankError{Rank: 0, Err: absent})
		}
	}
}

// connect dials the hub, which rank 0 starts first. A second rank 0 finds the
// address taken and dials too, so that the hub can name it.
func (g *Group) connect() error {
	address := &net.UnixAddr{Net: "unix", Name: g.socket()}
	if g.rank == 0 && g.hub == nil {
		listener, err := net.ListenUnix("unix", address)
		if err == nil {
			return g.host(listener)
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return sys.Error("opening the job's socket", err)
		}
	}
	conn, err := net.DialUnix("unix", nil, address)
	if err != nil {
		return sys.Error("dialling rank 0", err)
	}
	g.conn = conn
	return checkUser(conn)
}

// host starts the hub, with rank 0 as the first to have arrived.
func (g *Group) host(listener *net.UnixListener) error {
	own, err := net.DialUnix("unix", nil, listener.Addr().(*net.UnixAddr))
	if err != nil {
		return errors.Join(sys.Error("dialling the job's socket", err), listener.Close())
	}
	g.conn, g.hub = own, startHub(listener, g.invitation)
	return nil
}

// errTurnedAway means that the hub we reached had ended its meeting.
var errTurnedAway = errs.New(errs.ErrAborted, "rank 0 has ended the meeting")

func (g *Group) greet(ctx context.Context) error {
	admitted := false
	greeting := hello{Version: protocolVersion, Proof: g.proof(), Rank: g.rank, Size: g.size}
	v, _, err := g.converse(ctx, 0, func() error { return send(g.conn, greeting) }, &admitted)
	switch {
	case err == nil:
		return g.failure(ctx, v, nil)
	case !admitted && ctx.Err() == nil:
		return errTurnedAway
	default:
		return g.hubFailure(ctx, err)
	}
}

// shareLifelines gives every rank the means to see that this one is gone.
func (g *Group) shareLifelines(ctx context.Context) error {
	watched, err := g.lifelines.open()
	defer sys.CloseFiles(watched)
	parcels, err := g.exchange(ctx, "Join", Parcel{Data: []byte(processToken()), File: watched}, err)
	if err != nil {
		return err
	}
	files := make([]*os.File, g.size)
	g.sameProcess = make([]bool, g.size)
	for rank, parcel := range parcels {
		files[rank], g.sameProcess[rank] = parcel.File, string(parcel.Data) == processToken()
	}
	g.lifelines.watch(files)
	return nil
}
