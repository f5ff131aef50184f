package rma_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"rounds": playRounds, "ring": passTokens})
}

// layout is where the ranks of a test keep their parts. A placement is a backend, whose memory
// the segment allocates, or a backend and "/plain" or "/slice" for memory that is registered.
type layout struct {
	name       string
	placements []string
	transport  p2p.Transport
	// flat says whether ranks 0 and 1 share a flat map.
	flat bool
}

var (
	hostFlat = layout{"host flat", []string{"host", "host", "host"}, "", true}
	hostTCP  = layout{"host on tcp", []string{"host", "host/slice", "host"}, p2p.TCP, false}

	hostLayouts = []layout{hostFlat, hostTCP, {"slices", []string{"host/slice", "host/slice", "host/plain"}, "", false}}

	// A build with GPU backends adds to these.
	layouts = hostLayouts
	// gatedLayouts have no staged rank, so every call on a stream returns at once.
	gatedLayouts  = hostLayouts
	watchBackends = func(*testing.T) {}
)

// world is a job of goroutine ranks.
type world struct {
	t *testing.T
	layout
	groups   []*job.Group
	devices  []*device.Device
	segments []*rma.Segment
}

func newWorld(t *testing.T, l layout) *world {
	watchBackends(t)
	testutil.NoLeaks(t)
	w := &world{t: t, layout: l, groups: testutil.Groups(t, len(l.placements))}
	taken := map[string]int{}
	for _, placement := range l.placements {
		backend, _, _ := strings.Cut(placement, "/")
		w.devices = append(w.devices, testutil.Made(device.Open(backend, taken[backend], device.Options{CloseTimeout: 20 * time.Second}))(t))
		if backend != "host" {
			taken[backend]++
		}
	}
	return w
}

// onLayouts runs a test on a segment of that size in every layout.
func onLayouts(t *testing.T, size int, test func(t *testing.T, w *world)) {
	onEach(t, layouts, size, test)
}

func onEach(t *testing.T, some []layout, size int, test func(t *testing.T, w *world)) {
	for _, l := range some {
		t.Run(l.name, func(t *testing.T) { test(t, newWorld(t, l).open(size)) })
	}
}

// setUp makes the segments, to be closed at the end of the test, and returns each rank's error.
func (w *world) setUp(call func(rank int) (*rma.Segment, error)) []error {
	segments := make([]*rma.Segment, len(w.placements))
	w.segments = segments
	w.t.Cleanup(func() {
		assert.NoError(w.t, errors.Join(testutil.Each(len(segments), func(rank int) error {
			if segments[rank] == nil {
				return nil
			}
			return segments[rank].Close()
		})...))
	})
	return testutil.Each(len(segments), func(rank int) (err error) {
		segments[rank], err = call(rank)
		return err
	})
}

func (w *world) open(size int) *world {
	spans := make([]device.Span, len(w.placements))
	for rank, placement := range w.placements {
		if strings.HasSuffix(placement, "/slice") {
			spans[rank] = device.SpanOf(make([]byte, size))
		} else if strings.HasSuffix(placement, "/plain") {
			spans[rank] = testutil.Made(w.devices[rank].Alloc(device.DeviceMemory, size))(w.t).Span()
		}
	}
	require.NoError(w.t, errors.Join(w.setUp(func(rank int) (*rma.Segment, error) {
		options := rma.Options{Transport: w.transport}
		if spans[rank].Len() > 0 {
			return rma.Register(w.t.Context(), w.groups[rank], w.devices[rank], spans[rank], options)
		}
		return rma.Alloc(w.t.Context(), w.groups[rank], w.devices[rank], size, options)
	})...))
	return w
}

func (w *world) all(run func(rank int, s *rma.Segment) error) {
	w.t.Helper()
	testutil.All(w.t, len(w.segments), func(rank int) error { return run(rank, w.segments[rank]) })
}

// scramble fills a rank's part with random bytes, and returns them.
func (w *world) scramble(rank int) []byte {
	content := make([]byte, w.segments[rank].Local().Len())
	_, _ = rand.Read(content)
	require.NoError(w.t, w.devices[rank].Copy(w.segments[rank].Local(), device.SpanOf(content)))
	return content
}

func (w *world) read(rank int) []byte {
	return testutil.Read(w.t, w.devices[rank], w.segments[rank].Local())
}

func (w *world) stream(rank int) *device.Stream {
	return testutil.Made(w.devices[rank].NewStream())(w.t)
}

// heldStream returns a stream that does nothing until release is called.
func (w *world) heldStream(rank int) (stream *device.Stream, release func()) {
	stream = w.stream(rank)
	word := testutil.Made(w.devices[rank].Alloc(device.PinnedMemory, 8))(w.t).Span()
	value := (*atomic.Uint64)(word.UnsafePointer())
	value.Store(0)
	require.NoError(w.t, stream.WaitValue(word, 1))
	release = func() { value.Store(1) }
	w.t.Cleanup(release)
	return stream, release
}

// bothWays runs a test from the host, where the stream is nil, and on streams.
func (w *world) bothWays(test func(t *testing.T, streams []*device.Stream)) {
	streams := make([]*device.Stream, len(w.placements))
	w.t.Run("from the host", func(t *testing.T) { test(t, streams) })
	for rank := range streams {
		streams[rank] = w.stream(rank)
	}
	w.t.Run("on streams", func(t *testing.T) { test(t, streams) })
}

// complete waits for all of a rank's operations.
func complete(ctx context.Context, s *rma.Segment, stream *device.Stream) error {
	if stream != nil {
		return stream.Wait(ctx)
	}
	return s.FlushAll(ctx, nil)
}

var once = rma.Signal{Add: 1}
