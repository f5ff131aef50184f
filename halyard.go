// Package halyard is the entry point of Halyard: one program that allocates device
// memory, maps it between ranks and runs collectives on whichever chip is there.
//
// Importing it registers every backend. [Init] hands a rank its job, its device and
// a communicator, under halyard run, mpirun, srun or torchrun, or alone. Packages
// job, device, symmem and ccl can also be used by themselves.
package halyard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/host"   // the collectives of the host backend
	_ "github.com/halyard/halyard/ccl/hybrid" // collectives across vendors and machines
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
	_ "github.com/halyard/halyard/internal/backends/all" // the built-in GPU vendors
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// Options says how to start. What is unset comes from the variable named beside it,
// and then from the launcher.
type Options struct {
	// Backend names the device backend (HALYARD_BACKEND). A named backend never
	// falls back. The default is a GPU backend that finds devices, else "host".
	Backend string
	// Device is an index, a PCI bus id, a UUID or its start, or a label such as "cuda:1",
	// which also names the backend (HALYARD_DEVICE). The default is the rank's number on
	// its machine, modulo the number of devices.
	Device string

	// Rank and Size place this rank (HALYARD_RANK, HALYARD_SIZE). Size 0 leaves both unset.
	Rank, Size int
	// NoLauncher is [job.Options.NoLauncher]: these options alone say which job this is.
	NoLauncher bool
	// Job, Address and Secret are [job.Options]' Name, Address and Secret
	// (HALYARD_JOB, HALYARD_ADDRESS, HALYARD_SECRET).
	Job, Address, Secret string
	// Join makes this rank a newcomer to a running job, which admits it in [Rank.Grow] (HALYARD_JOIN=1).
	// Job finds that on this machine, and Address on the machine of any of its ranks.
	Join bool
	// Timeout bounds the wait for the other ranks to arrive, or for a running job to grow (default 2 minutes).
	Timeout time.Duration
	// Silence is how long a rank may go unheard, as one that is suspended or cut off does, before it
	// counts as lost (HALYARD_SILENCE; default 30 seconds). A rank that is only busy is still heard.
	Silence time.Duration
	// Watchdog is [ccl.Options.Watchdog]: how long a collective may wait (HALYARD_WATCHDOG; default off).
	Watchdog time.Duration
	// Transport is [ccl.Options.Transport]. TCP or OFI treats each rank as a machine of its
	// own. An rma segment and a p2p engine have a Transport option of their own.
	Transport p2p.Transport

	// Logger, if set, is told of choices and fall-backs. Without one, only a long
	// wait for other ranks, or a failure to accept them, is logged, to [slog.Default].
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	wish := o.selection().WithDefaults()
	o.Backend, o.Device = wish.Backend, wish.Device
	o.Transport = p2p.Transport(input.Keyword(string(o.Transport)))
	return o
}

// Rank is what one rank works with.
type Rank struct {
	Job    *job.Group
	Device *device.Device
	Comm   *ccl.Comm

	options Options
	retired *ccl.Comm // the latest that is being closed in the background
}

// Init joins the job, opens this rank's device and makes a communicator of all
// ranks. If any rank fails, all do, with an error that names it.
func Init(ctx context.Context, options Options) (*Rank, error) {
	o := options.withDefaults()
	r := &Rank{options: o}
	group, err := job.JoinWith(ctx, job.Options{
		Rank: o.Rank, Size: o.Size, NoLauncher: o.NoLauncher, Name: o.Job, Address: o.Address, Secret: o.Secret, Join: o.Join, Timeout: o.Timeout, Silence: o.Silence,
		Apart: netconn.TakesAll(o.Transport), Logger: o.Logger,
	}, r.start)
	if err != nil {
		return nil, errs.Wrap("Init", "", err)
	}
	r.Job = group
	return r, nil
}

// InitAll makes a job within this process, with a rank for each device of the
// backend, or with options.Size ranks that take the devices in turn. Give each rank
// to a goroutine of its own. Launchers and the options that place a rank play no part.
func InitAll(ctx context.Context, options Options) ([]*Rank, error) {
	ranks, err := startAll(ctx, options.withDefaults())
	return ranks, errs.Wrap("InitAll", "", err)
}

func startAll(ctx context.Context, o Options) ([]*Rank, error) {
	_, infos, err := o.selection().List()
	if err != nil {
		return nil, err
	}
	if o.Device != "" {
		infos = infos[:1]
	}
	groups, err := job.Local(ctx, cmp.Or(o.Size, len(infos)))
	if err != nil {
		return nil, err
	}
	ranks, failures := make([]*Rank, len(groups)), make([]error, len(groups))
	var starting sync.WaitGroup
	for i, group := range groups {
		ranks[i] = &Rank{Job: group, options: o}
		starting.Go(func() { _, failures[i] = ranks[i].start(ctx, group) })
	}
	starting.Wait()
	err = cmp.Or(failures...)
	if err == nil {
		return ranks, nil
	}
	for _, rank := range ranks {
		err = errors.Join(err, rank.Close())
	}
	return nil, err
}

// start is the [job.SetUp] that gives a new rank its device and communicator.
func (r *Rank) start(ctx context.Context, group *job.Group) (undo func() error, err error) {
	o, turn := r.options, group.LocalRank()
	if group.Epoch() > 0 {
		turn, err = r.shareDevices(ctx, group)
		if err != nil {
			return nil, err
		}
	}
	r.Device, err = o.selection().Open(turn)
	err = r.agreeOnBackends(ctx, group, err)
	if err == nil {
		r.Comm, err = r.newComm(ctx, group)
	}
	undo = (&Rank{Device: r.Device, Comm: r.Comm}).Close
	if err != nil {
		return nil, errors.Join(err, undo())
	}
	o.selection().Logger.Info("rank is ready", "rank", group.Rank(), "size", group.Size(),
		"backend", r.Device.Backend(), "device", r.Device.Info().Name, "library", r.Comm.Library())
	return undo, nil
}

func (r *Rank) newComm(ctx context.Context, group *job.Group) (*ccl.Comm, error) {
	return ccl.New(ctx, group, r.Device, ccl.Options{Logger: r.options.Logger, Transport: r.options.Transport, Watchdog: r.options.Watchdog})
}

// Close closes the communicator, the device and the job. It waits for no other rank.
// Buffers, streams and windows that are still open keep what they need until they are closed.
func (r *Rank) Close() error {
	var failures [3]error
	if r.Comm != nil && r.Comm != r.retired {
		failures[0] = r.Comm.Close()
		if errors.Is(failures[0], errs.ErrBusy) {
			return failures[0]
		}
	}
	if r.Device != nil {
		failures[1] = r.Device.Close()
	}
	if r.Job != nil {
		failures[2] = r.Job.Close()
	}
	return errors.Join(failures[:]...)
}

func (o Options) selection() backends.Selection {
	return backends.Selection{Backend: o.Backend, Device: o.Device, Logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler))}
}

// agreeOnBackends votes on the opening of the devices, and refuses a mix of host and
// GPU ranks that nobody asked for.
func (r *Rank) agreeOnBackends(ctx context.Context, group *job.Group, failure error) error {
	var mine job.Parcel
	if failure == nil {
		mine.Data = []byte(r.Device.Backend() + " " + strconv.FormatBool(r.options.Backend != ""))
	}
	parcels, err := group.Exchange(ctx, "halyard: device", mine, failure)
	if err != nil {
		return err
	}
	backends, allNamed := make([]string, len(parcels)), true
	for rank, parcel := range parcels {
		var wasNamed string
		backends[rank], wasNamed, _ = strings.Cut(string(parcel.Data), " ")
		allNamed = allNamed && wasNamed == "true"
	}
	if mix := format.Disagreement(backends); mix != "" && !allNamed && slices.Contains(backends, host.Name) {
		return errs.New(errs.ErrInvalidArgument,
			"some ranks found no GPU (%s); run devinfo there, or set HALYARD_BACKEND on every rank if the mix is meant", mix)
	}
	return nil
}
