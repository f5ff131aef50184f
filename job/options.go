package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/cluster/netconn"
)

const (
	// MaxSize is the greatest number of ranks in a job.
	MaxSize = 1 << 16

	maxName = 1 << 10

	defaultTimeout = 2 * time.Minute
	defaultSilence = 30 * time.Second
	minSilence     = 10 * time.Millisecond

	addressVariable = "HALYARD_ADDRESS"
	secretVariable  = "HALYARD_SECRET"
	silenceVariable = "HALYARD_SILENCE"
)

// Options says which job to join. The zero value asks the environment.
type Options struct {
	// Rank and Size place this rank. With Size 0 they come from HALYARD_RANK and
	// HALYARD_SIZE, or from the launcher that started this process; with none, this is
	// a job of one. Variables that leave doubt are an error.
	Rank, Size int
	// NoLauncher says that the launcher's variables and processes play no part in which job this is, or
	// where. It is for ranks that have agreed on Size, Name and any Address by means of their own.
	NoLauncher bool
	// Name tells this job from others (default HALYARD_JOB). It or Address is needed
	// only where no launcher started the ranks.
	Name string
	// Address is the host of rank 0, with or without a port (default HALYARD_ADDRESS).
	// With one, ranks meet over TCP. Under torchrun and srun it is found without.
	Address string
	// Secret must be equal on all ranks (default HALYARD_SECRET). It is required
	// unless the ranks are one user's and meet on one machine. White space around it,
	// or around Name or Address, is dropped.
	Secret string
	// Join makes this rank a newcomer to a running job (default HALYARD_JOIN=1), which admits
	// it in [Group.Grow]. Name finds that job on this machine, and Address on the machine
	// of any of its ranks. Rank, Size and the launcher play no part.
	Join bool
	// Timeout bounds the wait for the other ranks to arrive, or for a running job to grow (default 2 minutes).
	Timeout time.Duration
	// Silence is how long a rank may go unheard, as one that is suspended or cut off does,
	// before it counts as lost (default HALYARD_SILENCE, such as "10" or "500ms", else 30 seconds).
	// Rank 0's holds for all.
	Silence time.Duration
	// Apart treats each rank as a machine of its own, so that all traffic takes the
	// network. All ranks must agree on it.
	Apart bool
	// Logger is warned once if this rank has waited 10 seconds for the others to
	// arrive, or a minute in a later call, or cannot accept them (default [slog.Default]).
	Logger *slog.Logger
}

// config is the resolved Options: all that a rank needs to find the others.
type config struct {
	rank, size int
	identity   string
	secret     string
	address    string // of the hub, if that is on TCP
	apart      bool
	timeout    time.Duration
	silence    time.Duration
	// ownUserOnly is for a hub on TCP with no secret, whose identity anyone may know.
	ownUserOnly bool
	protocol    *netconn.Protocol // if it is not the hub's

	contact  contact
	newcomer bool
	whole    bool // the group is the job, not a part of it
	epoch    int
	previous []int    // each rank's number in the epoch before
	forming  *forming // the call of Subgroup that makes the group, if one does

	logger    *slog.Logger
	origin    string // what gave the place and the address
	hint      string // why the others may never come
	warnAfter time.Duration
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}

// warner returns where the warnings go that a person must see.
func (cfg config) warner() *slog.Logger { return cmp.Or(cfg.logger, slog.Default()) }

func (o Options) resolve(ctx context.Context) (config, error) {
	newcomer, err := o.isNewcomer()
	place := launchenv.Place{Size: 1}
	if err == nil && !newcomer {
		place, err = o.place(ctx)
	}
	if err != nil {
		return config{}, err
	}
	cfg := config{
		rank: place.Rank, size: place.Size, apart: o.Apart, newcomer: newcomer, whole: true,
		logger: o.Logger, origin: o.origin(place), hint: place.Hint,
		secret: setting(o.Secret, secretVariable), timeout: cmp.Or(o.Timeout, defaultTimeout),
	}
	cfg.silence, err = o.silence()
	if err != nil {
		return cfg, err
	}
	name, address := setting(o.Name, launchenv.JobVariable), setting(o.Address, addressVariable)
	cfg.contact = contact{Name: name, Address: address, secret: cfg.secret}
	switch {
	case o.Timeout < 0:
		err = invalid("the timeout %v is negative", o.Timeout)
	case len(name) > maxName:
		err = invalid("the job's name (%s) has %d bytes, which is over the limit of %d", launchenv.JobVariable, len(name), maxName)
	case newcomer && name+address == "":
		err = invalid("a newcomer (%s) needs the job's name in %s, or the host of one of its ranks in %s", launchenv.JoinVariable, launchenv.JobVariable, addressVariable)
	case newcomer:
	case place.Size < 1 || place.Size > MaxSize:
		err = invalid("a job has 1 to %d ranks, not %d (%s)", MaxSize, place.Size, cfg.origin)
	case place.Rank < 0 || place.Rank >= place.Size:
		err = invalid("a job of %d has no rank %d", place.Size, place.Rank)
	case o.Size == 0 && place.Variables == "" && address != "" && launchenv.Getenv(launchenv.PodIndexVariable) != "":
		err = invalid("%s gives a rank and %s a job to join, but nothing gives its size; set %s to the number of pods",
			launchenv.PodIndexVariable, addressVariable, launchenv.SizeVariable)
	case place.Size == 1:
		cfg.identity = rand.Text() // no other rank needs to know it
	case address != "" || spansMachines(place, cfg.secret):
		cfg.identity = fmt.Sprintf("%q %q", name, place.Launch)
		cfg.address, err = hubAddress(address, place, cfg)
		cfg.ownUserOnly = cfg.secret == ""
		if address == "" {
			cfg.origin += ", with the host in " + place.Leader.Variable
			cfg.contact.Address = place.Leader.Host
		}
	case place.Identity+name == "":
		err = invalid("nothing tells this job of %d ranks (%s) from another; give all its ranks one name in %s or in the options, or, on several machines, rank 0's host in %s",
			place.Size, cfg.origin, launchenv.JobVariable, addressVariable)
	default:
		cfg.identity = fmt.Sprintf("%q %q", name, place.Identity)
	}
	return cfg, err
}

func (o Options) isNewcomer() (bool, error) {
	text := launchenv.Getenv(launchenv.JoinVariable)
	if o.Join || text == "" {
		return o.Join, nil
	}
	switch input.Keyword(text) {
	case "1", "true", "yes", "on":
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	default:
		return false, invalid("%s is %s, and must be 1 or 0", launchenv.JoinVariable, input.Quote(text))
	}
}

func (o Options) place(ctx context.Context) (launchenv.Place, error) {
	switch {
	case o.NoLauncher:
		return launchenv.Place{Rank: o.Rank, Size: o.Size, LocalSize: o.Size}, nil
	case o.Size != 0:
		return launchenv.Given(o.Rank, o.Size), nil
	case o.Rank != 0:
		return launchenv.Place{}, invalid("the options give rank %d but no size", o.Rank)
	default:
		return launchenv.Detect(ctx)
	}
}

// setting returns an option, or else its variable.
func setting(option, variable string) string {
	return cmp.Or(input.Clean(option), launchenv.Getenv(variable))
}

// origin names what has placed this rank, for messages.
func (o Options) origin(place launchenv.Place) string {
	var parts []string
	if o.Size != 0 {
		parts = append(parts, "Options.Size")
	}
	if place.Variables != "" {
		parts = append(parts, place.Variables)
	}
	for _, s := range []struct{ option, field, variable string }{{o.Name, "Options.Name", launchenv.JobVariable}, {o.Address, "Options.Address", addressVariable}} {
		if input.Clean(s.option) != "" {
			s.variable = s.field
		}
		if value := setting(s.option, s.variable); value != "" {
			parts = append(parts, s.variable+"="+input.Quote(value))
		}
	}
	return strings.Join(parts, " ")
}

func (o Options) silence() (silence time.Duration, err error) {
	silence = cmp.Or(o.Silence, defaultSilence)
	if text := launchenv.Getenv(silenceVariable); o.Silence == 0 && text != "" {
		silence, err = input.Duration(text)
		if err != nil {
			return 0, invalid("%s: %w", silenceVariable, err)
		}
	}
	if silence < minSilence {
		return 0, invalid("the limit of silence (%s) is %v, and must be at least %v", silenceVariable, silence, minSilence)
	}
	return silence, nil
}

// socket is the hub's address on one machine: an abstract address, which vanishes with its process.
func (cfg config) socket() string { return abstractSocket(cfg.identity) }

func abstractSocket(name string) string {
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("@halyard/%d/%x", os.Geteuid(), digest[:16])
}
