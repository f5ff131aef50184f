package host

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/cluster/streamq/callq"
	"github.com/halyard/halyard/symmem"
)

// comm is one rank of a communicator. One call runs at a time, in the order of turns, and takes
// no lock. windowsMu is a leaf.
type comm struct {
	config      driver.Config
	rank, ranks int
	layout
	control *symmem.Memory
	areas   []unsafe.Pointer
	policy  wait.Policy
	tree    *tree // nil among few ranks

	queue callq.Queue

	windowsMu sync.Mutex
	windowIDs uint64
	windows   atomic.Pointer[windowSet]
	inUse     atomic.Pointer[windowSet] // by the running call

	// The rest belongs to the call whose turn it is.
	nextCPUCheck     uint64
	yields           uint64 // to ranks on this core
	round, progress  uint64
	order            stageOrder // of the latest round
	streaming        bool       // to the stages, in the running call
	offered          places
	from, to         []unsafe.Pointer // each rank's input and output, on the inline and direct routes
	sources, targets []unsafe.Pointer
	factors          []float64 // each rank's, if preMultiplies
	preMultiplies    bool      // on some rank, in the running call
	recorder         *recorder.Recorder
	brief            bool         // the latest collective was small, and hardly waited
	unlogged         *driver.Call // until its first round is posted
	yielded          bool         // in the latest round
	way              way          // of the running call
	ways             int          // that it could have taken
	tuner            *tuner       // of the running call, if this rank has chosen
	attachment       attachment
	short            driver.Call                                // for AllReduceShort to fill in
	contended        bool                                       // some rank said so in the last call, which all ranks know alike
	tuners           [2][driver.AllToAllV + 1][tunedSizes]tuner // staged, and direct
	transfers        []transfer
	blocked          [][2]bool
}

var _ interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
	driver.Announcer
	driver.Tracker
	recorder.Direct
} = (*comm)(nil)

func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	return c.queue.Run(ctx, calls, stream)
}

func (c *comm) Progress() (begun, finished uint64) { return c.queue.Progress() }

// RunDirect puts off the logging only of a collective that can be offered at once.
func (c *comm) RunDirect(ctx context.Context, calls []driver.Call, r *recorder.Recorder) error {
	turn := c.queue.Take()
	if !c.queue.IsDue(turn) || isMessage(&calls[0]) || c.area(c.rank).failed.Load() {
		r.Log(&calls[0])
		return c.queue.RunInTurn(ctx, turn, calls)
	}
	defer c.queue.Finish()
	c.recorder, c.unlogged = r, &calls[0]
	c.brief = false
	if err := c.collective(ctx, &calls[0]); err != nil {
		return err
	}
	if c.brief {
		r.Brief()
	}
	return nil
}

func (c *comm) Announce(ctx context.Context, kind driver.Kind) error {
	return c.Run(ctx, []driver.Call{{Kind: kind}}, nil)
}

func (c *comm) run(ctx context.Context, calls []driver.Call) error {
	for i := range calls {
		if isMessage(&calls[i]) {
			c.transfers = append(c.transfers, transfer{call: &calls[i]})
		}
	}
	if len(c.transfers) > 0 {
		if err := c.exchangeMessages(ctx); err != nil {
			return err
		}
	}
	for i := range calls {
		if call := &calls[i]; !isMessage(call) {
			if err := c.collective(ctx, call); err != nil {
				return err
			}
		}
	}
	return nil
}

// fail aborts the communicator for a call that has begun.
func (c *comm) fail(ctx context.Context, err error) error {
	if c.Err() == nil {
		err = c.config.Explain(ctx, err)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

func (c *comm) Abort(cause error) {
	c.control.Abort(cause)
	c.wakeAll()
}

func (c *comm) Err() error { return c.control.Err() }

func (c *comm) Finalize(ctx context.Context) error {
	if err := c.queue.AwaitIdle(ctx); err != nil {
		return err
	}
	c.area(c.rank).closed.Store(1)
	c.wakeAll()
	return nil
}

func (c *comm) Close() error { return c.control.Close() }
