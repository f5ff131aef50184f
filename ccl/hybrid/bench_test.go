package hybrid_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

const kib, mib = 1 << 10, 1 << 20

// vendor is the host's library under another name, which makes its ranks an island.
type vendor struct {
	driver.Driver
	name rune
}

func (v vendor) Name() string { return string(v.name) }

func backendOf(letter byte) string {
	return cmp.Or(map[byte]string{'C': "cuda", 'M': "maca"}[letter], "host")
}

// newComms makes a rank for each letter of the layout: C and M are simulated CUDA and MACA devices,
// and any other names an island of CPU ranks. A transport may follow, which makes each rank a machine.
func newComms(t *testing.T, layout string) []*ccl.Comm {
	letters, transport, apart := strings.Cut(layout, " ")
	if strings.ContainsAny(letters, "CM") {
		sim.Watch(t)
	}
	testutil.NoLeaks(t)
	size := len(letters)
	groups := testutil.JoinAll(t, job.Options{Size: size, Apart: apart})
	devices, options := make([]*device.Device, size), make([]ccl.Options, size)
	for rank, letter := range []byte(letters) {
		index := strings.Count(letters[:rank], string(letter))
		if backendOf(letter) == "host" {
			index, options[rank].Driver = 0, vendor{host.Driver(), rune(letter)}
		}
		devices[rank] = testutil.Made(device.Open(backendOf(letter), index, device.Options{}))(t)
		options[rank].Transport = ccl.Transport(transport)
	}
	comms := make([]*ccl.Comm, size)
	testutil.All(t, size, func(rank int) (err error) {
		comms[rank], err = ccl.New(t.Context(), groups[rank], devices[rank], options[rank])
		return err
	})
	t.Cleanup(func() { testutil.All(t, size, func(rank int) error { return comms[rank].Close() }) })
	require.Equal(t, "hybrid", comms[0].Library())
	return comms
}

// patient returns a context that turns a deadlock into an error.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// bench is a communicator with room for trials.
type bench struct {
	comms []*ccl.Comm
	ranks []*benchRank
}

type benchRank struct {
	*ccl.Comm
	verifier      *workload.Verifier
	input, output device.Span
	streams       [2]*device.Stream
	word          device.Span // pinned
}

// room is that of all trials in flight. Only the pages that they use cost anything.
const room = 64 * mib

func newBench(t *testing.T, layout string) *bench {
	b := &bench{comms: newComms(t, layout)}
	for _, comm := range b.comms {
		dev := comm.Device()
		r := &benchRank{Comm: comm, verifier: workload.NewVerifier(dev), word: testutil.Made(dev.Alloc(device.PinnedMemory, 8))(t).Span()}
		r.input, r.output = testutil.Made(comm.MemAlloc(room))(t).Span(), testutil.Made(comm.MemAlloc(room))(t).Span()
		for i := range r.streams {
			r.streams[i] = testutil.Made(dev.NewStream())(t)
		}
		r.counter().Store(0)
		b.ranks = append(b.ranks, r)
	}
	return b
}

func (r *benchRank) counter() *atomic.Uint64 { return (*atomic.Uint64)(r.word.UnsafePointer()) }

func (b *bench) each(run func(r *benchRank) error) error {
	return errors.Join(testutil.Each(len(b.ranks), func(rank int) error { return run(b.ranks[rank]) })...)
}

// mode is on how many streams calls take turns.
type mode int

const (
	blocking mode = iota
	oneStream
	twoStreams
)

// load gives each trial buffers of its own.
func (r *benchRank) load(m mode, trials ...workload.Trial) (calls []*workload.Call, err error) {
	offset := 0
	for i, trial := range trials {
		var stream *device.Stream
		if m != blocking {
			stream = r.streams[i%int(m)]
		}
		size := trial.Bytes(r.Size())
		calls = append(calls, workload.NewCall(trial, r.Comm, stream, r.input.Slice(offset, size), r.output.Slice(offset, size)))
		err = cmp.Or(err, r.verifier.Load(calls[i]))
		offset += (size + 7) &^ 7
	}
	return calls, err
}

func issue(ctx context.Context, calls []*workload.Call) error {
	for _, call := range calls {
		if err := call.Issue(ctx); err != nil {
			return fmt.Errorf("%s: %w", call.Trial, err)
		}
	}
	return nil
}

func (r *benchRank) wait(ctx context.Context) error {
	return cmp.Or(r.streams[0].Wait(ctx), r.streams[1].Wait(ctx))
}

// verify waits for the calls.
func (r *benchRank) verify(ctx context.Context, calls []*workload.Call) error {
	if err := r.wait(ctx); err != nil {
		return err
	}
	for _, call := range calls {
		wrong, err := r.verifier.CountWrong(call)
		if err == nil && wrong == 0 && !call.InPlace {
			wrong, err = r.verifier.CountChanged(call)
		}
		if err != nil {
			return err
		}
		if wrong > 0 {
			return fmt.Errorf("rank %d has %d wrong elements after %s", r.Rank(), wrong, call.Trial)
		}
	}
	return nil
}

// try has all the trials in flight at once, unless they block.
func (b *bench) try(ctx context.Context, m mode, trials ...workload.Trial) error {
	return b.each(func(r *benchRank) error {
		calls, err := r.load(m, trials...)
		if err := errors.Join(err, issue(ctx, calls)); err != nil {
			return err
		}
		return r.verify(ctx, calls)
	})
}

// trial returns a collective on int32 whose larger buffer has about that many bytes.
func (b *bench) trial(name string, bytes int) workload.Trial {
	collective, found := workload.Named(name)
	if !found {
		panic("there is no collective " + name)
	}
	return workload.Trial{Collective: collective, Type: ccl.Int32, Root: len(b.ranks) - 1, Count: bytes / 4 / collective.Blocks(len(b.ranks))}
}

func (b *bench) trialOfEach(bytes int) (trials []workload.Trial) {
	for _, collective := range workload.Collectives {
		trials = append(trials, b.trial(collective.String(), bytes))
	}
	return trials
}

// checkRandomCalls goes up to five chunks, for which rooted calls take the chain among three islands or more.
func (b *bench) checkRandomCalls(t *testing.T) {
	ctx, size, chunk := patient(t), len(b.ranks), hybrid.ChunkBytes(b.comms[0])
	trials := rapid.Custom(func(r *rapid.T) workload.Trial {
		collective := rapid.SampledFrom(workload.Collectives).Draw(r, "collective")
		trial := workload.Trial{
			Collective: collective, Type: rapid.SampledFrom(collective.TypesOn(b.comms[0], workload.Types)).Draw(r, "type"),
			Op:   rapid.SampledFrom(collective.Operators(workload.Ops)).Draw(r, "operator"),
			Root: rapid.IntRange(0, size-1).Draw(r, "root"), InPlace: rapid.Bool().Draw(r, "in place"),
		}
		bytes := 1 << rapid.IntRange(0, 18).Draw(r, "doublings")
		if rapid.IntRange(0, 11).Draw(r, "long") == 5 { // rapid favours the ends of a range
			bytes = chunk * rapid.SampledFrom([]int{1, 2, 5}).Draw(r, "chunks")
		}
		trial.Count = bytes/trial.Type.Size()/collective.Blocks(size) + rapid.IntRange(0, 9).Draw(r, "excess")
		return trial
	})
	rapid.Check(t, func(r *rapid.T) {
		m := rapid.SampledFrom([]mode{twoStreams, blocking, oneStream}).Draw(r, "streams")
		require.NoError(r, b.try(ctx, m, rapid.SliceOfN(trials, 1, 3).Draw(r, "trials")...))
	})
}

// eachLayout leaves the layouts that begin with a plus to make integration.
func eachLayout(t *testing.T, test func(t *testing.T, b *bench), layouts ...string) {
	for _, layout := range layouts {
		layout, long := strings.CutPrefix(layout, "+")
		t.Run(layout, func(t *testing.T) {
			if long {
				testutil.Long(t)
			}
			test(t, newBench(t, layout))
		})
	}
}
