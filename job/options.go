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
)

// Options says which job to join. The zero value asks the environment.
type Options struct {
	// Rank and Size place this rank. With Size 0 they come from HALYARD_RANK and
	// HALYARD_SIZE, then from torchrun, Open MPI, MPICH or Slurm; with none of
	// those, this is a job of one.
	Rank, Size int
	// Name tells this job from others on the machine (default HALYARD_JOB). It or
	// Address is needed only where no launcher started the ranks.
	Name string
	// Address is the host and port of rank 0 (default HALYARD_ADDRESS). Ranks of
	// one machine do not dial it; it only tells jobs apart, like Name.
	Address string
	// Secret must be equal on all ranks (default HALYARD_SECRET). Ranks also have
	// to belong to one user.
	Secret string
	// Timeout bounds the wait for the other ranks to arrive (default 2 minutes).
	Timeout time.Duration
}

// invitation is all that a rank needs to meet the others.
type invitation struct {
	rank, size int
	identity   string
	secret     string
	timeout    time.Duration
	jobRanks   []int // of a sub-group's ranks
}

func (o Options) resolve() (invitation, error) {
	place, err := o.place()
	if err != nil {
		return invitation{}, err
	}
	name, address := cmp.Or(o.Name, os.Getenv(launcher.JobVariable)), cmp.Or(o.Address, os.Getenv("HALYARD_ADDRESS"))
	switch {
	case o.Timeout < 0:
		err = errs.New(errs.ErrInvalidArgument, "the timeout %v is negative", o.Timeout)
	case place.Size < 1 || place.Size > MaxSize:
		err = errs.New(errs.ErrInvalidArgument, "a job has 1 to %d ranks, not %d", MaxSize, place.Size)
	case place.Rank < 0 || place.Rank >= place.Size:
		err = errs.New(errs.ErrInvalidArgument, "a job of %d has no rank %d", place.Size, place.Rank)
	case place.LocalSize < place.Size:
		err = errs.New(errs.ErrNotSupported, "the job spans machines (%d of its %d ranks on one), and all ranks must run on one machine", place.LocalSize, place.Size)
	case place.Size > 1 && place.Identity+name+address == "":
		err = errs.New(errs.ErrInvalidArgument, "nothing tells this job of %d ranks from another; give all its ranks one name in %s or in the options", place.Size, launcher.JobVariable)
	}
	identity := fmt.Sprintf("%q %q %q", name, address, place.Identity)
	if place.Size == 1 {
		identity = newToken() // has nobody to meet
	}
	return invitation{
		rank: place.Rank, size: place.Size, identity: identity,
		secret: cmp.Or(o.Secret, os.Getenv("HALYARD_SECRET")), timeout: cmp.Or(o.Timeout, defaultTimeout),
	}, err
}

func (o Options) place() (launcher.Place, error) {
	switch {
	case o.Size != 0:
		return launcher.Given(o.Rank, o.Size), nil
	case o.Rank != 0:
		return launcher.Place{}, errs.New(errs.ErrInvalidArgument, "the options give rank %d but no size", o.Rank)
	default:
		return launcher.Detect()
	}
}

// socket is the meeting point: an abstract address, which vanishes with its process.
func (inv invitation) socket() string {
	digest := sha256.Sum256([]byte(inv.identity))
	return fmt.Sprintf("@halyard/%d/%x", os.Geteuid(), digest[:16])
}

// proof stands for the secret on the wire.
func (inv invitation) proof() []byte {
	digest := sha256.Sum256([]byte(inv.identity + "\x00" + inv.secret))
	return digest[:]
}
