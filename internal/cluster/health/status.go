package health

import (
	"errors"
	"fmt"
	"time"

	"github.com/halyard/halyard/errs"
)

// Status is whether a rank is alive, and if not, how that is known. It only grows.
type Status uint32

// The statuses.
const (
	Alive Status = iota
	// Silent ranks have sent no heartbeat in time. They may be suspended or cut off, and run on.
	Silent
	// Unreachable ranks of another machine refuse connections, as a firewall may make them.
	Unreachable
	Died
	Left
)

// Ended reports whether the rank is certain to do nothing more.
func (s Status) Ended() bool { return s >= Died }

func (s Status) String() string {
	return [...]string{"alive", "silent", "unreachable", "died", "left"}[min(s, Left)]
}

// ErrDied is the error for a rank that ended before it had left.
var ErrDied = errs.New(errs.ErrPeerLost, "died, or ended without closing")

var (
	errLeft        = errs.New(errs.ErrPeerLost, "has left the group")
	errUnreachable = errs.New(errs.ErrPeerLost, "died, or refuses connections")
	errSilent      = errors.New("it is stopped, or it or its link is down")
)

func (s Status) err(silence time.Duration) error {
	switch s {
	case Silent:
		return errs.New(errs.ErrPeerLost, "has been silent for %v (HALYARD_SILENCE): %w", silence, errSilent)
	case Unreachable:
		return errUnreachable
	case Left:
		return errLeft
	default:
		return ErrDied
	}
}

// Process says where a rank runs, in terms that a person can act on.
type Process struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

func (p Process) String() string { return fmt.Sprintf("host %s, process %d", p.Host, p.PID) }
