package job

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/launcher"
)

const (
	// MaxSize is the greatest number of ranks in a job.
	MaxSize = 1 << 16

	defaultTimeout = 2 * time.Minute
	defaultSilence = 30 * time.Second
	leastSilence   = 10 * time.Millisecond

	addressVariable = "HALYARD_ADDRESS"
	secretVariable  = "HALYARD_SECRET"
	silenceVariable = "HALYARD_SILENCE"
)

// Options says which job to join. The zero value asks the environment.
type Options struct {
	// Rank and Size place this rank. With Size 0 they come from HALYARD_RANK and
	// HALYARD_SIZE, then from torchrun, Open MPI, MPICH, Slurm or a Kubernetes indexed
	// Job; with none of those, this is a job of one.
	Rank, Size int
	// Name tells this job from others (default HALYARD_JOB). It or Address is needed
	// only where no launcher started the ranks.
	Name string
	// Address is the host of rank 0, with or without a port (default HALYARD_ADDRESS).
	// With one, ranks meet over TCP. Under torchrun and srun it is found without.
	Address string
	// Secret must be equal on all ranks (default HALYARD_SECRET). It is required
	// unless the ranks meet on one machine.
	Secret string
	// Timeout bounds the wait for the other ranks to arrive (default 2 minutes).
	Timeout time.Duration
	// Silence is how long a rank may go unheard in a group that spans machines before
	// it counts as lost (default HALYARD_SILENCE, such as "10s", else 30 seconds).
	// Rank 0's holds for all.
	Silence time.Duration
	// Apart treats each rank as a machine of its own, so that all traffic takes the
	// network. All ranks must agree on it.
	Apart bool
}

// invitation is all that a rank needs to meet the others.
type invitation struct {
	rank, size int
	identity   string
	secret     string
	address    string // of the hub, if that is on TCP
	apart      bool
	timeout    time.Duration
	silence    time.Duration
	jobRanks   []int // of a sub-group's ranks
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}

func (o Options) resolve() (invitation, error) {
	place, err := o.place()
	if err != nil {
		return invitation{}, err
	}
	inv := invitation{
		rank: place.Rank, size: place.Size, apart: o.Apart,
		secret: cmp.Or(o.Secret, os.Getenv(secretVariable)), timeout: cmp.Or(o.Timeout, defaultTimeout),
	}
	if inv.silence, err = o.silence(); err != nil {
		return inv, err
	}
	name, address := cmp.Or(o.Name, os.Getenv(launcher.JobVariable)), cmp.Or(o.Address, os.Getenv(addressVariable))
	switch {
	case o.Timeout < 0:
		err = invalid("the timeout %v is negative", o.Timeout)
	case place.Size < 1 || place.Size > MaxSize:
		err = invalid("a job has 1 to %d ranks, not %d (HALYARD_SIZE)", MaxSize, place.Size)
	case place.Rank < 0 || place.Rank >= place.Size:
		err = invalid("a job of %d has no rank %d", place.Size, place.Rank)
	case place.Size == 1:
		inv.identity = newToken() // has nobody to meet
	case address != "" || place.LocalSize < place.Size:
		inv.identity = fmt.Sprintf("%q %q", name, place.Launch)
		inv.address, err = meetingAddress(address, place, inv)
	case place.Identity+name == "":
		err = invalid("nothing tells this job of %d ranks from another; give all its ranks one name in %s or in the options, or, on several machines, rank 0's host in %s",
			place.Size, launcher.JobVariable, addressVariable)
	default:
		inv.identity = fmt.Sprintf("%q %q", name, place.Identity)
	}
	return inv, err
}

func (o Options) place() (launcher.Place, error) {
	switch {
	case o.Size != 0:
		return launcher.Given(o.Rank, o.Size), nil
	case o.Rank != 0:
		return launcher.Place{}, invalid("the options give rank %d but no size", o.Rank)
	default:
		return launcher.Detect()
	}
}

func (o Options) silence() (silence time.Duration, err error) {
	if text := os.Getenv(silenceVariable); o.Silence == 0 && text != "" {
		if silence, err = time.ParseDuration(text); err != nil {
			return 0, invalid(`%s=%q is not a time such as "10s"`, silenceVariable, text)
		}
	} else {
		silence = cmp.Or(o.Silence, defaultSilence)
	}
	if silence < leastSilence {
		return 0, invalid("the limit of silence (%s) is %v, and must be at least %v", silenceVariable, silence, leastSilence)
	}
	return silence, nil
}

// socket is the meeting point on one machine: an abstract address, which vanishes with its process.
func (inv invitation) socket() string { return abstractSocket(inv.identity) }

func abstractSocket(name string) string {
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("@halyard/%d/%x", os.Geteuid(), digest[:16])
}

// key is what a connection to the hub must prove.
func (inv invitation) key() []byte { return []byte(inv.identity + "\x00" + inv.secret) }
