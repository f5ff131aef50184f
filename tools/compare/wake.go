package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
	"github.com/halyard/halyard/symmem"
)

// wakeCommand is one of two ranks, of which rank 1 signals once rank 0 has waited for wakeAfter.
const (
	wakeCommand = "wake"
	wakeAfter   = 2 * time.Second
	// maxWakeRounds keeps the section short, since every figure costs a wait.
	maxWakeRounds = 5

	futexFloor  = "bare futex"
	socketFloor = "bare socket"
)

// wakePaths has the options that lead p2p to each path. The path ipc is left out: it needs a
// GPU, and its signals lie in host memory, which one of these reaches.
var wakePaths = map[p2p.Path]p2p.Options{
	p2p.SameProcess: {Transport: p2p.SHM},
	p2p.Mapped:      {Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess}},
	p2p.Attached:    {Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess, p2p.Mapped}},
	p2p.Rings:       {Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess, p2p.Mapped, p2p.Attached}},
	p2p.Sockets:     {Transport: p2p.TCP},
	p2p.RDMA:        {Transport: p2p.OFI, NIC: "lo"},
	p2p.Messages:    {Transport: p2p.OFI, NIC: "lo", Forbid: []p2p.Path{p2p.RDMA}},
}

func wakeSection(o options) (section, error) {
	self, err := os.Executable()
	s := section{rounds: min(o.rounds, maxWakeRounds), untimed: true, table: wakeTable}
	add := func(floor string, ways ...string) {
		for _, way := range ways {
			of := func(name string, isPeer bool) program {
				return o.underHalyardRun(ranks, name, isPeer, func(workload) []string { return []string{self, wakeCommand, name} })
			}
			s.rows = append(s.rows, &row{name: "wake/" + way, contenders: timed(of(floor, true), of(way, false)), results: make([][]float64, 2)})
		}
	}
	add(futexFloor, "same-process", "mapped", "symmem", "rma/shm")
	add(socketFloor, "attached", "rings", "sockets", "rma/tcp")
	engine, noFabric := p2p.Open(wakePaths[p2p.RDMA])
	if noFabric != nil {
		fmt.Fprintln(os.Stderr, "no rows wake/rdma and wake/messages:", noFabric)
		return s, err
	}
	add(socketFloor, "rdma", "messages")
	return s, errors.Join(err, engine.Close())
}

func wakeTable(rows []*row) string {
	lines := [][]string{{"Row", "Halyard", "Its slowest", "Floor", "Its time", "Its slowest"}}
	for _, r := range rows {
		slowest := func(c int) string { return fmt.Sprintf("%.2f", slices.Max(r.results[c])) }
		lines = append(lines, []string{r.name, r.median(1), slowest(1), r.contenders[0].name, r.median(0), slowest(0)})
	}
	return fmt.Sprintf("Microseconds from the call that signals to the return of a wait that has been idle for %v:\n"+
		"the median of the rounds (%d), and the slowest.\n\n%s", wakeAfter, len(rows[0].results[0]), markdown(lines))
}

func newWakeCommand() *cobra.Command {
	return &cobra.Command{
		Use: wakeCommand + " WAY", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			group, err := job.Join(command.Context(), job.Options{})
			if err != nil {
				return err
			}
			late, err := runWake(command.Context(), group, args[0], wakeAfter)
			if err == nil && group.Rank() == 0 {
				err = printTime(command, float64(late)/float64(time.Microsecond))
			}
			return errors.Join(err, group.Close())
		},
	}
}

// waker is one rank's part in a measurement.
type waker struct {
	life  lifetime.Handle
	group *job.Group
	dev   *device.Device
	// A rank sets the calls that it makes. await returns at the nth signal.
	await  func(n uint64) error
	signal func() error
}

// runWake returns, on rank 0, how long a signal took to end a wait that had lasted for idle.
func runWake(ctx context.Context, group *job.Group, way string, idle time.Duration) (late time.Duration, err error) {
	w := &waker{group: group}
	w.life.Init("benchmark", 0)
	defer func() { err = errors.Join(err, w.life.Close()) }()
	if err := w.open(ctx, way); err != nil {
		return 0, err
	}
	if _, _, err := w.once(ctx, 1, 0); err != nil { // connects, and finds the route
		return 0, err
	}
	sent, woken, err := w.once(ctx, 2, idle)
	if err != nil {
		return 0, err
	}
	theirs, err := group.Broadcast(ctx, binary.LittleEndian.AppendUint64(nil, uint64(sent)), 1)
	if err != nil {
		return 0, err
	}
	return woken - cmp.Or(sent, time.Duration(binary.LittleEndian.Uint64(theirs))), group.Barrier(ctx)
}

// once returns the times of the nth signal and of its wake-up, or 0 for what the other rank does.
func (w *waker) once(ctx context.Context, n uint64, idle time.Duration) (sent, woken time.Duration, err error) {
	if err := w.group.Barrier(ctx); err != nil {
		return 0, 0, err
	}
	awaited := make(chan error, 1)
	go func() {
		defer close(awaited)
		if w.await != nil {
			awaited <- w.await(n)
			woken = clock(unix.CLOCK_MONOTONIC)
		}
	}()
	if w.signal != nil {
		time.Sleep(idle)
		sent = clock(unix.CLOCK_MONOTONIC)
		if err := w.signal(); err != nil {
			return 0, 0, err
		}
		time.Sleep(idle / 10) // so that no other traffic wakes the waiter's process
	}
	for failure := range awaited {
		err = failure
	}
	return sent, woken, err
}

func (w *waker) open(ctx context.Context, way string) (err error) {
	w.dev, err = device.Open(host.Name, 0, device.Options{})
	if err != nil {
		return err
	}
	w.life.Defer(w.dev.Close)
	switch transport, isRMA := strings.CutPrefix(way, "rma/"); {
	case way == socketFloor:
		err = w.openSocket(ctx)
	case way == futexFloor || way == "symmem":
		err = w.openSymmem(ctx, way == futexFloor)
	case isRMA:
		err = w.openRMA(ctx, p2p.Transport(transport))
	default:
		return w.openP2P(ctx, p2p.Path(way))
	}
	if w.group.Rank() == 0 {
		w.signal = nil
	} else {
		w.await = nil
	}
	return err
}

func (w *waker) openSocket(ctx context.Context) error {
	conn, err := connect(ctx, w.group)
	if err != nil {
		return err
	}
	w.life.Defer(conn.Close)
	token := make([]byte, 1)
	w.await = func(uint64) error { _, err := conn.Read(token); return err }
	w.signal = func() error { _, err := conn.Write(token); return err }
	return nil
}

func (w *waker) openSymmem(ctx context.Context, bare bool) error {
	memory, err := symmem.Alloc(ctx, w.group, w.dev, 8, symmem.Options{})
	if err != nil {
		return err
	}
	w.life.Defer(memory.Close)
	w.await = func(n uint64) error { return memory.WaitValue(ctx, 1, 0, n, nil) }
	w.signal = func() error { return memory.Signal(0, 0, 1, nil) }
	if bare {
		word := (*atomic.Uint64)(memory.Peer(0).UnsafePointer())
		w.await = func(n uint64) error {
			for word.Load() < n {
				new(wait.Sleepers).Sleep(word, n, time.Minute)
			}
			return nil
		}
		w.signal = func() error { word.Add(1); wait.Wake(word); return nil }
	}
	return nil
}

func (w *waker) openRMA(ctx context.Context, transport p2p.Transport) error {
	segment, err := rma.Alloc(ctx, w.group, w.dev, 8, rma.Options{Transport: transport})
	if err != nil {
		return err
	}
	w.life.Defer(segment.Close)
	w.await = func(n uint64) error { return segment.WaitValue(ctx, 1, 0, n, nil) }
	w.signal = func() error { return segment.PutSignal(ctx, 0, rma.Piece{Len: 8}, rma.Signal{Add: 1}, nil) }
	return nil
}

// openP2P gives each rank an engine, or rank 0 both for the path within a process.
func (w *waker) openP2P(ctx context.Context, path p2p.Path) (err error) {
	owners := [2]int{0, 1} // the ranks of the waiting and the signalling engine
	if path == p2p.SameProcess {
		owners[1] = 0
	}
	var engines [2]*p2p.Engine
	var regions [2]*p2p.Region
	var metadata [2][]byte
	for i, owner := range owners {
		if owner == w.group.Rank() {
			engines[i], regions[i], err = w.openEngine(path)
			if err != nil {
				return err
			}
			metadata[i] = engines[i].Metadata()
		}
		metadata[i], err = w.group.Broadcast(ctx, metadata[i], owner)
		if err != nil {
			return err
		}
	}
	if engines[0] != nil {
		peer, err := engines[0].AddPeer(metadata[1])
		if err != nil {
			return err
		}
		w.await = func(n uint64) error { return peer.WaitValue(ctx, regions[0], 0, n) }
	}
	if engines[1] == nil {
		return nil
	}
	peer, err := engines[1].AddPeer(metadata[0])
	if err != nil {
		return err
	}
	key := peer.Keys()[wakeCommand]
	if route, err := peer.Route(ctx, regions[1], key); err != nil || route.Path != path {
		return cmp.Or(err, fmt.Errorf("the route is %v", route))
	}
	transfer, err := peer.Prepare(p2p.Write, []p2p.Piece{{Local: regions[1], Remote: key, RemoteOffset: 8, Len: 8}})
	w.signal = func() error {
		return cmp.Or(transfer.Post(p2p.PostOptions{Signal: p2p.Signal{Key: key, Add: 1}}), transfer.Wait(ctx))
	}
	return err
}

// openEngine registers a signal and 8 bytes of data.
func (w *waker) openEngine(path p2p.Path) (*p2p.Engine, *p2p.Region, error) {
	buffer, err := w.dev.Alloc(device.ShareableMemory, 16)
	if err != nil {
		return nil, nil, err
	}
	w.life.Defer(buffer.Close)
	engine, err := p2p.Open(wakePaths[path])
	if err != nil {
		return nil, nil, err
	}
	w.life.Defer(engine.Close)
	region, err := engine.Register(buffer.Span(), p2p.RegionOptions{Name: wakeCommand, Access: p2p.ReadWrite})
	return engine, region, err
}
