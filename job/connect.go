package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// The longest pauses between two tries to reach the hub.
	localRetry, networkRetry = 20 * time.Millisecond, 250 * time.Millisecond
	// dialTimeout restarts a dial before TCP's own retries have grown far apart.
	dialTimeout = 10 * time.Second
	// portTimeout is how long rank 0 tries for a port that is taken.
	portTimeout = 3 * time.Second
)

// retryableError is a failure to reach the hub that is worth retrying.
type retryableError struct{ error }

func (e retryableError) Unwrap() error { return e.error }

// bootstrap connects to the hub and waits for the others to do so.
func (g *Group) bootstrap(ctx context.Context) error {
	defer g.warnOfLongWait(ctx)()
	var where, why string
	longest := localRetry
	if g.address != "" {
		longest, where = networkRetry, " at "+g.address
	}
	portDeadline := time.Now().Add(portTimeout)
	for delay := longest / 400; ; delay = min(2*delay, longest) {
		err := g.connect(ctx, portDeadline)
		if err == nil {
			err = g.sendHello(ctx)
		}
		if _, again := errors.AsType[retryableError](err); !again {
			return err
		}
		if g.conn != nil {
			_ = g.conn.Close()
		}
		if g.address != "" && ctx.Err() == nil {
			why = fmt.Sprintf(" (%v)", err)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			if g.hub != nil {
				why += g.hub.acceptHint()
			}
			absent := errs.New(errs.ErrPeerLost, "did not open the job%s, or had closed it%s: %v", where, why, context.Cause(ctx))
			return wait.Ended(ctx, &errs.RankError{Rank: 0, Err: absent})
		}
	}
}

// connect dials the hub, which rank 0 starts first. A second rank 0 finds the
// address taken and dials too, so that the hub can name it. Any other holder of
// the port has until portDeadline to give it up.
func (g *Group) connect(ctx context.Context, portDeadline time.Time) error {
	if g.rank != 0 || g.hub != nil {
		return g.dialHub(ctx)
	}
	listener, err := g.listen()
	if err == nil {
		g.hub, err = startHub(listener, g.config)
	}
	if err == nil {
		g.accepting.Store(g.hub.server)
	}
	if err != nil && !errors.Is(err, unix.EADDRINUSE) {
		return sys.Error("opening the job's socket", err)
	}
	if err == nil || g.address == "" {
		return g.dialHub(ctx)
	}
	limited, cancel := context.WithDeadline(ctx, portDeadline)
	defer cancel()
	cause := g.dialHub(limited)
	if _, again := errors.AsType[retryableError](cause); again && limited.Err() != nil && ctx.Err() == nil {
		cause = invalid("%w", err) // ends the tries
	} else if cause == nil {
		return nil
	}
	return fmt.Errorf("something else holds the port of %s; choose another in %s: %w", g.address, addressVariable, cause)
}

func (cfg config) listen() (net.Listener, error) {
	if cfg.address != "" {
		return listenTCP(cfg.address)
	}
	return net.Listen("unix", cfg.socket())
}

func (g *Group) dialHub(ctx context.Context) (err error) {
	address := cmp.Or(g.address, g.socket())
	if g.hub != nil {
		address = g.hub.listener.Addr().String()
	}
	g.conn, err = g.dial(ctx, address)
	return err
}

// dial returns a connection that has passed the handshake.
func (cfg config) dial(ctx context.Context, address string) (net.Conn, error) {
	network := "unix"
	if cfg.address != "" {
		network = "tcp"
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		err = sys.Error("dialling rank 0", err)
		if errors.Is(err, errs.ErrOutOfMemory) {
			return nil, err
		}
		return nil, retryableError{err} // even a name that is unknown: it may not be published yet
	}
	var checked net.Conn
	err = netconn.Within(ctx, netconn.Expire(conn), func() (err error) {
		checked, err = cfg.prove(ctx, conn)
		return err
	})
	if err == nil {
		return checked, nil
	}
	_ = conn.Close()
	switch {
	case ctx.Err() != nil:
		return nil, retryableError{errors.New("it does not answer")}
	case errors.Is(err, netconn.ErrWrongSecret) && cfg.ownUserOnly:
		return nil, invalid("the job at %s is another user's, has a secret or has another name; without a secret (%s), a job admits only its own user", cfg.address, secretVariable)
	case errors.Is(err, netconn.ErrWrongSecret):
		return nil, invalid("the secret (%s) differs from rank 0's, or that is another job", secretVariable)
	case errors.Is(err, errs.ErrNotSupported):
		return nil, fmt.Errorf("%w; all ranks of a job must run one release of Halyard", err)
	case errors.Is(err, errs.ErrInvalidArgument) || errors.Is(err, errs.ErrOutOfMemory):
		return nil, fmt.Errorf("at %s: %w", address, err)
	default:
		return nil, retryableError{err}
	}
}

var errNotAdmitted = retryableError{errs.New(errs.ErrAborted, "rank 0 has stopped admitting ranks")}

func (g *Group) sendHello(ctx context.Context) error {
	admitted := false
	greeting := hello{Rank: g.rank, Size: g.size, Apart: g.apart, Host: g.hub != nil}
	res, _, err := g.roundTrip(ctx, 0, func() error { return send(g.conn, greeting, nil) }, &admitted)
	switch {
	case err == nil:
		return g.failure(ctx, res, nil)
	case !admitted && (ctx.Err() == nil || g.forming != nil):
		return errNotAdmitted
	default:
		return g.hubFailure(ctx, err)
	}
}

// enter bootstraps a group whose hub is known to listen.
func (g *Group) enter(ctx context.Context) error {
	if g.conn == nil {
		if err := g.connectOnce(ctx); err != nil {
			return err
		}
	}
	return g.whileAccepting(ctx, g.sendHello)
}

// connectOnce is for a hub that is known to listen, so a failure to reach it is final.
func (g *Group) connectOnce(ctx context.Context) error {
	err := g.whileAccepting(ctx, func(ctx context.Context) error { return g.connect(ctx, time.Time{}) }) // its port is one that the kernel picks
	if _, unreached := errors.AsType[retryableError](err); unreached {
		return errs.New(errs.ErrAborted, "%w", err)
	}
	return err
}

// whileAccepting ends a step of rank 0 once its hub has long been unable to take connections.
// The ranks that it waits for are not at fault then.
func (g *Group) whileAccepting(ctx context.Context, step func(context.Context) error) error {
	if g.rank != 0 {
		return step(ctx)
	}
	var stuck error
	watched, stop := wait.Watch(ctx, func() error {
		if server := g.accepting.Load(); server != nil {
			stuck = server.Stuck()
		}
		return stuck
	})
	err := step(watched)
	stop()
	if err != nil && stuck != nil {
		return &errs.RankError{Rank: 0, Err: stuck}
	}
	return err
}
