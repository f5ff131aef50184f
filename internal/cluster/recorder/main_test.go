package recorder_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

// setup is a library, and where its ranks are.
type setup struct {
	name, library string
	backends      []string // which the ranks take in turn
	apart         bool     // each rank counts as a machine
	transport     ccl.Transport
	closeTimeout  time.Duration
}

var (
	onHost  = setup{name: "host", library: "host", backends: []string{"host"}}
	overTCP = setup{name: "tcp", library: "hybrid", backends: []string{"host"}, apart: true, transport: "tcp"}
	setups  = append([]setup{onHost, overTCP}, simulated...)
)

// isAudited reports whether the library gets calls before they are compared.
func (s setup) isAudited() bool { return s.apart && s.library != "hybrid" }

const (
	maxRanks = 5
	// simulatedJobs is how many jobs can each have simulated devices of their own.
	simulatedJobs = 6
	// large is more than any library buffers.
	large = 5 << 20
	// patience is for what must happen at once, on a machine that may be very busy.
	patience = 20 * time.Second
)

// firstDevices has the first device of each range that no job uses.
var firstDevices = make(chan int, simulatedJobs)

func TestMain(m *testing.M) {
	if err := installSimulators(); err != nil {
		log.Fatal(err)
	}
	for i := range simulatedJobs {
		firstDevices <- i * maxRanks
	}
	testutil.Main(m, testutil.Programs{"exit": asRank(exitAfterCall), "loop": asRank(loop), "await": asRank(awaitSuspended)})
}

// together runs subtests at once, however few the cores: they mostly sleep.
func together[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func forSetups(t *testing.T, test func(*testing.T, setup)) {
	t.Parallel()
	named := map[string]setup{}
	for _, s := range setups {
		named[s.name] = s
	}
	together(t, named, test)
}

// forManyCalls is forSetups where a short run has only the named ones, since a simulated call may take milliseconds.
func forManyCalls(t *testing.T, short []string, test func(*testing.T, setup)) {
	forSetups(t, func(t *testing.T, s setup) {
		if !slices.Contains(short, s.name) {
			testutil.Long(t)
		}
		test(t, s)
	})
}

// forWays is forSetups for blocking calls and for calls on a stream.
func forWays(t *testing.T, test func(t *testing.T, s setup, queued bool)) {
	forSetups(t, func(t *testing.T, s setup) {
		together(t, map[string]bool{"blocking": false, "stream": true}, func(t *testing.T, queued bool) { test(t, s, queued) })
	})
}

// member is a rank with a stream and two buffers.
type member struct {
	*halyard.Rank
	number, size int
	buffer       *device.Buffer
	gate         *device.Buffer // the word that hold waits for
	holds        uint64
	in, out      device.Span
	stream       *device.Stream
	on           *device.Stream // stream, or nil for blocking calls
}

func (s setup) join(ctx context.Context, group *job.Group, firstDevice int, options ccl.Options) (m *member, err error) {
	m = &member{Rank: &halyard.Rank{Job: group}, number: group.Rank(), size: group.Size()}
	backend, index := s.backends[m.number%len(s.backends)], firstDevice+m.number
	if backend == "host" {
		index = 0
	}
	m.Device, err = device.Open(backend, index, device.Options{CloseTimeout: s.closeTimeout})
	if err != nil {
		return nil, err
	}
	options.Transport = s.transport
	m.Comm, err = ccl.New(ctx, group, m.Device, options)
	if err != nil {
		return nil, err
	}
	m.buffer, err = m.Device.Alloc(device.DeviceMemory, 2*large)
	if err != nil {
		return nil, err
	}
	m.gate, err = m.Device.Alloc(device.PinnedMemory, 8)
	if err != nil {
		return nil, err
	}
	(*atomic.Uint64)(m.gate.Span().UnsafePointer()).Store(0)
	m.in, m.out = m.buffer.Span().Slice(0, large), m.buffer.Span().Slice(large, large)
	m.stream, err = m.Device.NewStream()
	// A library connects ranks on first use, and blocks meanwhile.
	for _, name := range []string{"all_reduce", "alltoallv"} {
		collective, _ := workload.Named(name)
		err = cmp.Or(err, m.call(workload.Trial{Collective: collective, Type: ccl.Int32, Count: 8}).Issue(ctx))
	}
	return m, err
}

// warmUps is the number of collectives that join makes.
const warmUps = 2

// start makes a job of goroutines. All of it must close at the end of the test, whatever has failed.
func (s setup) start(t *testing.T, size int, queued bool, options ccl.Options) []*member {
	firstDevice := 0
	if s.backends[0] != "host" {
		firstDevice = <-firstDevices
		t.Cleanup(func() { firstDevices <- firstDevice })
	}
	groups, members := testutil.JoinAll(t, job.Options{Size: size, Apart: s.apart}), make([]*member, size)
	testutil.All(t, size, func(rank int) (err error) {
		members[rank], err = s.join(t.Context(), groups[rank], firstDevice, options)
		if err == nil && queued {
			members[rank].on = members[rank].stream
		}
		return err
	})
	t.Cleanup(func() { all(t, members, (*member).close) })
	require.Equal(t, s.library, members[0].Comm.Library())
	return members
}

func (m *member) close() error {
	return errors.Join(m.stream.Close(), m.gate.Close(), m.buffer.Close(), m.Close())
}

// asRank makes a program of one rank, in the setup and way that its variables name.
func asRank(run func(context.Context, *member) error) func(context.Context) error {
	return func(ctx context.Context) error {
		s := setups[slices.IndexFunc(setups, func(s setup) bool { return s.name == os.Getenv("SETUP") })]
		group, err := job.Join(ctx, job.Options{Apart: s.apart})
		if err != nil {
			return err
		}
		m, err := s.join(ctx, group, 0, ccl.Options{})
		if err != nil {
			return err
		}
		if os.Getenv("QUEUED") == "true" {
			m.on = m.stream
		}
		return run(ctx, m)
	}
}

func (s setup) startProcesses(t *testing.T, program string, size int, queued bool, env ...string) []*testutil.Process {
	return testutil.StartJob(t, program, size, append(env, "SETUP="+s.name, "QUEUED="+strconv.FormatBool(queued))...)
}

func each(members []*member, run func(*member) error) []error {
	return testutil.Each(len(members), func(i int) error { return run(members[i]) })
}

func all(t *testing.T, members []*member, run func(*member) error) {
	t.Helper()
	testutil.All(t, len(members), func(i int) error { return run(members[i]) })
}

func within(t *testing.T, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func (m *member) call(trial workload.Trial) *workload.Call {
	return workload.NewCall(trial, m.Comm, m.on, m.in, m.out)
}

func (m *member) sum(ctx context.Context, count int) error {
	return m.Comm.AllReduce(ctx, m.in.Slice(0, 4*count), m.out.Slice(0, 4*count), ccl.Int32, ccl.Sum, m.on)
}

func (m *member) send(ctx context.Context, size, peer int) error {
	return m.Comm.Send(ctx, m.in.Slice(0, size), ccl.Uint8, peer, m.on)
}

func (m *member) recv(ctx context.Context, size, peer int) error {
	return m.Comm.Recv(ctx, m.out.Slice(0, size), ccl.Uint8, peer, m.on)
}

// finish returns the result of a call, from the stream if it is on one.
func (m *member) finish(ctx context.Context, err error) error {
	if err != nil || m.on == nil {
		return err
	}
	return m.on.Wait(ctx)
}

func (m *member) verify(ctx context.Context, trial workload.Trial) error {
	call, verifier := m.call(trial), workload.NewVerifier(m.Device)
	if err := verifier.Load(call); err != nil {
		return err
	}
	if err := call.Repeat(ctx, 1); err != nil {
		return err
	}
	if wrong, err := verifier.CountWrong(call); err != nil || wrong > 0 {
		return errors.Join(fmt.Errorf("%s: %d elements are wrong", trial, wrong), err)
	}
	return nil
}

func (m *member) verifySum(ctx context.Context) error {
	allReduce, _ := workload.Named("all_reduce")
	return m.verify(ctx, workload.Trial{Collective: allReduce, Type: ccl.Int32, Count: 33})
}

// hold keeps the stream busy with other work until release. A host function would hold up those of all other tests.
func (m *member) hold(t *testing.T) (release func()) {
	held, release := context.WithCancel(t.Context())
	m.holds++
	if word := m.gate.Span(); assert.NoError(t, m.stream.WaitValue(word, m.holds)) {
		context.AfterFunc(held, func() { (*atomic.Uint64)(word.UnsafePointer()).Add(1) })
	}
	return release
}

// requireNamed requires that every error names the rank and its process, and has the texts.
func requireNamed(t *testing.T, results []error, rank int, texts ...string) {
	t.Helper()
	for i, err := range results {
		blame, ok := errors.AsType[*errs.RankError](err)
		require.True(t, ok, "result %d names no rank: %v", i, err)
		require.Equal(t, rank, blame.Rank, "result %d: %v", i, err)
		for _, text := range append(texts, where(t, os.Getpid())) {
			require.ErrorContains(t, err, text, "result %d", i)
		}
	}
}

func where(t *testing.T, pid int) string {
	return fmt.Sprintf("host %s, process %d", testutil.Must(os.Hostname())(t), pid)
}
