package ccl_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

var (
	reducing = []string{"AllReduce", "Reduce", "ReduceScatter"}
	allKinds = append([]string{"Broadcast", "AllGather", "Gather", "Scatter", "AllToAll", "AllToAllV", "SendRecv"}, reducing...)
)

// placement says which ranks' buffers lie in windows.
type placement int

const (
	inSlices placement = iota
	inWindows
	oddRanksInWindows
	inputsInWindows
	placements
)

// trial is one collective on random data.
type trial struct {
	kind     string
	dataType ccl.DataType
	op       ccl.Op
	// bytes is about the size of the larger buffer. For SendRecv, root is how far each rank sends.
	bytes, root       int
	placement         placement
	inPlace, onStream bool
	seed              uint64

	inputs               [][]byte
	sendParts, recvParts [][]ccl.Part
}

func (c *trial) String() string {
	return fmt.Sprintf("%s of %d bytes of %s by %s, root %d, placement %d, in place %t, on a stream %t, seed %d",
		c.kind, c.bytes, c.dataType, c.op, c.root, c.placement, c.inPlace, c.onStream, c.seed)
}

func (c *trial) generate(ranks int) {
	random := rand.New(rand.NewPCG(c.seed, 0))
	count := c.bytes / c.dataType.Size()
	switch c.kind {
	case "AllGather", "Gather":
		count /= ranks
	case "ReduceScatter", "Scatter", "AllToAll":
		count -= count % ranks
	}
	counts := slices.Repeat([]int{count}, ranks)
	if c.kind == "AllToAllV" {
		counts = c.generateParts(random, ranks, count/ranks)
	}
	c.inputs = make([][]byte, ranks)
	for rank := range c.inputs {
		c.inputs[rank] = randomElements(random, c.dataType, counts[rank])
	}
}

// generateParts makes uneven parts, some empty, and returns each rank's input length.
func (c *trial) generateParts(random *rand.Rand, ranks, most int) []int {
	c.sendParts, c.recvParts = make([][]ccl.Part, ranks), make([][]ccl.Part, ranks)
	sent, received := make([]int, ranks), make([]int, ranks)
	for from := range ranks {
		for to := range ranks {
			count := random.IntN(most+1) * min(random.IntN(4), 1)
			if c.inPlace && to < from {
				count = c.sendParts[to][from].Count
			}
			c.sendParts[from] = append(c.sendParts[from], ccl.Part{Offset: sent[from], Count: count})
			c.recvParts[to] = append(c.recvParts[to], ccl.Part{Offset: received[to], Count: count})
			sent[from], received[to] = sent[from]+count, received[to]+count
		}
	}
	return sent
}

func (c *trial) call(ctx context.Context, comm *ccl.Comm, send, recv device.Span, stream *device.Stream) error {
	rank, ranks := comm.Rank(), comm.Size()
	switch c.kind {
	case "AllReduce":
		return comm.AllReduce(ctx, send, recv, c.dataType, c.op, stream)
	case "Reduce":
		return comm.Reduce(ctx, send, recv, c.dataType, c.op, c.root, stream)
	case "ReduceScatter":
		return comm.ReduceScatter(ctx, send, recv, c.dataType, c.op, stream)
	case "Broadcast":
		return comm.Broadcast(ctx, send, recv, c.dataType, c.root, stream)
	case "AllGather":
		return comm.AllGather(ctx, send, recv, c.dataType, stream)
	case "Gather":
		return comm.Gather(ctx, send, recv, c.dataType, c.root, stream)
	case "Scatter":
		return comm.Scatter(ctx, send, recv, c.dataType, c.root, stream)
	case "AllToAll":
		return comm.AllToAll(ctx, send, recv, c.dataType, stream)
	case "AllToAllV":
		return comm.AllToAllV(ctx, send, c.sendParts[rank], recv, c.recvParts[rank], c.dataType, stream)
	default:
		return comm.Group(ctx, stream, func(g *ccl.Group) {
			g.Recv(recv, c.dataType, (rank+ranks-c.root)%ranks)
			g.Send(send, c.dataType, (rank+c.root)%ranks)
		})
	}
}

// bench is a communicator with room for trials.
type bench struct {
	comms           []*ccl.Comm
	streams         []*device.Stream
	windows, slices []device.Span
}

const (
	margin = 64
	poison = 0xa5
)

func newBench(t *testing.T, ranks, most int) *bench {
	b := &bench{comms: newComms(t, ranks)}
	room := 2 * (most + 4*margin)
	b.windows, _ = newWindows(t, b.comms, room)
	for _, comm := range b.comms {
		b.streams, b.slices = append(b.streams, newStream(t, comm)), append(b.slices, device.SpanOf(make([]uint64, room/8)))
	}
	return b
}

// check runs the trial and compares all of both buffers, and their margins, with the model.
func (b *bench) check(ctx context.Context, t require.TestingT, c *trial) {
	c.generate(len(b.comms))
	outputs := c.model()
	for rank, err := range testutil.Each(len(b.comms), func(rank int) error { return b.run(ctx, c, rank, outputs[rank]) }) {
		require.NoError(t, err, "rank %d of %d: %s", rank, len(b.comms), c)
	}
}

func (b *bench) run(ctx context.Context, c *trial, rank int, output []byte) error {
	input, half := c.inputs[rank], b.slices[rank].Len()/2&^(margin-1)
	homes := [2]device.Span{b.slices[rank], b.slices[rank]}
	if c.placement == inWindows || c.placement == oddRanksInWindows && rank%2 == 1 {
		homes = [2]device.Span{b.windows[rank], b.windows[rank]}
	} else if c.placement == inputsInWindows {
		homes[0] = b.windows[rank]
	}
	// Ranks and buffers differ in alignment, but for some seeds.
	start := margin + int(c.seed%4)*rank*c.dataType.Size()%margin
	homes = [2]device.Span{homes[0].Slice(0, half), homes[1].Slice(half, half)}
	at, out := [2]int{start, margin}, 1
	if c.inPlace && c.kind != "SendRecv" {
		at[1], out = start, 0
		if small, large := min(len(input), len(output)), max(len(input), len(output)); small < large && len(input) == small {
			at[0] += rank * small
		} else if small < large {
			at[1] += rank * small
		}
	}
	var memory, want [2][]byte
	for i, home := range homes {
		memory[i], _ = device.UnsafeSlice[byte](home.Slice(0, max(len(input), len(output))+3*margin))
		copy(memory[i], bytes.Repeat([]byte{poison}, len(memory[i])))
	}
	copy(memory[0][at[0]:], input)
	want[0], want[1] = slices.Clone(memory[0]), slices.Clone(memory[1])
	copy(want[out][at[1]:], output)

	var stream *device.Stream
	if c.onStream {
		stream = b.streams[rank]
	}
	if err := c.call(ctx, b.comms[rank], homes[0].Slice(at[0], len(input)), homes[out].Slice(at[1], len(output)), stream); err != nil {
		return err
	}
	if err := b.streams[rank].Wait(ctx); err != nil {
		return err
	}
	for i := range memory {
		if !bytes.Equal(memory[i], want[i]) {
			first := 0
			for memory[i][first] == want[i][first] {
				first++
			}
			return fmt.Errorf("buffer %d is wrong from byte %d on", i, first-at[i])
		}
	}
	return nil
}

var rankCounts = []int{1, 2, 3, 5, 8}

func forRankCounts(t *testing.T, most int, test func(t *testing.T, b *bench, ranks int)) {
	for _, ranks := range rankCounts {
		t.Run(fmt.Sprint(ranks, " ranks"), func(t *testing.T) { test(t, newBench(t, ranks, most), ranks) })
	}
}

func TestEveryCollectiveTypeAndOperatorOnEveryRoute(t *testing.T) {
	routes := []trial{{bytes: 700}, {bytes: 9_100, placement: inWindows}, {bytes: 9_100}}
	forRankCounts(t, 10_000, func(t *testing.T, b *bench, ranks int) {
		seed := uint64(0)
		for _, kind := range allKinds {
			ops := allOps
			if !slices.Contains(reducing, kind) {
				ops = ops[:1]
			}
			for _, dataType := range allTypes {
				for _, op := range ops {
					for _, c := range routes {
						seed++
						c.kind, c.dataType, c.op, c.seed = kind, dataType, op, seed
						c.root, c.inPlace = int(seed/2)%ranks, seed%2 == 0
						b.check(t.Context(), t, &c)
					}
				}
			}
		}
	})
}

func TestEveryCollectiveFromNothingToManyRounds(t *testing.T) {
	const large = 1_100_001
	forRankCounts(t, large, func(t *testing.T, b *bench, ranks int) {
		if ranks > 3 {
			testutil.Long(t)
		}
		for i, kind := range allKinds {
			for _, bytes := range []int{0, 8, large} {
				for variant := range 4 {
					b.check(t.Context(), t, &trial{
						kind: kind, dataType: ccl.Int64, bytes: bytes, root: (i + variant) % ranks,
						placement: placement(variant / 2), inPlace: variant%2 == 1, seed: uint64(variant),
					})
				}
			}
		}
	})
}

func TestRandomCollectives(t *testing.T) {
	const most = 1 << 17
	forRankCounts(t, most, func(t *testing.T, b *bench, ranks int) {
		rapid.Check(t, func(r *rapid.T) {
			b.check(t.Context(), r, &trial{
				kind:     rapid.SampledFrom(allKinds).Draw(r, "kind"),
				dataType: rapid.SampledFrom(allTypes).Draw(r, "type"), op: rapid.SampledFrom(allOps).Draw(r, "op"),
				// Routes change near powers of two.
				bytes: max(0, 1<<rapid.IntRange(0, 16).Draw(r, "magnitude")+rapid.IntRange(-70, 70).Draw(r, "excess")),
				root:  rapid.IntRange(0, ranks-1).Draw(r, "root"), placement: placement(rapid.IntRange(0, int(placements)-1).Draw(r, "placement")),
				inPlace: rapid.Bool().Draw(r, "in place"), onStream: rapid.Bool().Draw(r, "on a stream"), seed: rapid.Uint64().Draw(r, "seed"),
			})
		})
	})
}

func TestSizesThatStreamPastTheCacheInSeveralSteps(t *testing.T) {
	testutil.Long(t)
	const large = 34<<20 + 24
	b := newBench(t, 2, large)
	for _, c := range []trial{
		{kind: "AllReduce", placement: inWindows}, {kind: "AllReduce", inPlace: true, seed: 1},
		{kind: "AllToAll", placement: inWindows, seed: 1}, {kind: "SendRecv", root: 1},
	} {
		c.dataType, c.bytes = ccl.Uint64, large
		b.check(t.Context(), t, &c)
	}
}
