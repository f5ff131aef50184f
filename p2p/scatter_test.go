package p2p_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// pagesOf returns count of a pool's pages, in no order.
func pagesOf(pool, count, size int) []p2p.Range {
	ranges := make([]p2p.Range, count)
	for i, page := range rand.New(rand.NewPCG(3, 4)).Perm(pool)[:count] {
		ranges[i] = p2p.Range{Offset: page * size, Len: size}
	}
	return ranges
}

// spread returns a pool of zeros with the dense bytes in its ranges.
func spread(dense []byte, ranges []p2p.Range, size int) []byte {
	pool := make([]byte, size)
	for _, r := range ranges {
		dense = dense[copy(pool[r.Offset:][:r.Len], dense):]
	}
	return pool
}

func TestAScatteredGrantIsOneDenseRange(t *testing.T) {
	testutil.Long(t)
	everywhere(t, func(t *testing.T, r *rig) {
		const size = 3 * mib
		ctx, holder := testContext(t), r.to.add(r.from)
		pages := 5000 // more than one chunk
		if nicServes {
			pages = 200 // emulation is slow
		}
		for _, ranges := range [][]p2p.Range{
			{{2*mib - 7, mib + 7}, {9, 0}, {5000, 3}, {5003, 9001}, {77, 1}, {20_000, 70_001}},
			pagesOf(size/512, pages, 512),
			{{size, 0}, {100, 28}, {128, 72}},
		} {
			pool := r.to.register(r.to.alloc(size), p2p.Private)
			grant := testutil.Must(pool.GrantRanges(holder, ranges, p2p.ReadWrite))(t)
			key := grant.Key()
			content := random(1, key.Len())
			source, back, cut := r.from.holding(content), r.from.zeros(key.Len()), key.Len()/3
			assert.Equal(t, r.path, testutil.Must(r.peer.Route(ctx, source, key))(t).Path)
			require.NoError(t, r.peer.Write(ctx, p2p.Piece{source, cut, key, cut, key.Len() - cut}, p2p.Piece{source, 0, key, 0, cut}))
			holds(t, pool.Span(), spread(content, ranges, size))
			require.NoError(t, r.peer.Read(ctx, whole(back, key)))
			holds(t, back.Span(), content)

			longer := testutil.Must(wire.ParseKey(testutil.Must(key.MarshalBinary())(t)))(t)
			longer.Size++
			var forged p2p.Key
			require.NoError(t, forged.UnmarshalBinary(longer.Append(nil)))
			testutil.Refused(t, r.peer.Write(ctx, p2p.Piece{source, 0, forged, key.Len() - 7, 8}), errs.ErrInvalidArgument, "outside")
			require.NoError(t, grant.Revoke(ctx))
			require.ErrorIs(t, r.peer.Write(ctx, p2p.Piece{source, 1, key, 0, 64}), errs.ErrStaleKey)
			holds(t, pool.Span(), spread(content, ranges, size))
		}
	})
}

func TestAReadOnlyGrantMayRepeatRanges(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		content, back := random(1, kib), r.from.zeros(500)
		key := testutil.Must(r.to.holding(content).GrantRanges(r.to.add(r.from), []p2p.Range{{100, 200}, {100, 200}, {50, 100}}, p2p.ReadOnly))(t).Key()
		require.NoError(t, r.peer.Read(testContext(t), whole(back, key)))
		holds(t, back.Span(), slices.Concat(content[100:300], content[100:300], content[50:150]))
		testutil.Refused(t, r.peer.Write(testContext(t), whole(back, key)), errs.ErrInvalidArgument, "read-only")
	})
}

func TestASignalThroughAScatteredGrant(t *testing.T) {
	each(t, []setup{sockets, mapped, attached, sameProcess}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		pool, want := r.to.zeros(kib), make([]byte, kib)
		key := testutil.Must(pool.GrantRanges(r.to.add(r.from), []p2p.Range{{512, 12}, {60, 20}}, p2p.ReadWrite))(t).Key()
		signal := func(offset int) error {
			return post(t, r.peer, p2p.Write, p2p.PostOptions{Signal: p2p.Signal{Key: key, Offset: offset, Add: 7}}).Wait(testContext(t))
		}
		require.NoError(t, signal(16))
		testutil.Refused(t, signal(8), errs.ErrInvalidArgument, "crosses")
		binary.NativeEndian.PutUint64(want[64:], 7)
		holds(t, pool.Span(), want)
	})
}

func TestBadRangesAreNotGranted(t *testing.T) {
	r := newRig(t, sockets)
	pool, holder := r.to.zeros(kib), r.to.add(r.from)
	for text, ranges := range map[string][]p2p.Range{
		"range 1: 25 bytes at offset 1000 are outside": {{0, 8}, {1000, 25}},
		"and of 2 at 769 overlap":                      {{769, 2}, {513, 1}, {1, 2}, {767, 3}, {258, 9}},
		"at offset 0 and of 4 at 0":                    {{0, 4}, {0, 4}},
		"at offset -1":                                 {{-1, 8}},
		"-8 bytes":                                     {{16, -8}},
		"are outside the region of 1024":               {{math.MaxInt, math.MaxInt}},
		"at offset 0 and of 1 at 99 overlap":           {{99, 1}, {500, 8}, {50, 0}, {0, 100}},
		"131073 ranges are over the limit of":          make([]p2p.Range, p2p.MaxGrantRanges+1),
	} {
		testutil.Refused(t, testutil.Failure(pool.GrantRanges(holder, ranges, p2p.ReadWrite)), errs.ErrInvalidArgument, text)
	}
	assert.Zero(t, testutil.Must(pool.GrantRanges(holder, nil, p2p.ReadWrite))(t).Key().Len())
	require.NoError(t, pool.Close())
	require.ErrorIs(t, testutil.Failure(pool.GrantRanges(holder, []p2p.Range{{0, 1}, {2, 1}}, p2p.ReadWrite)), errs.ErrClosed)
}

func TestAGrantOfTheMostRanges(t *testing.T) {
	const count = p2p.MaxGrantRanges
	for name, c := range map[string]struct {
		setup
		stride int // an odd one, and far ranges, make the list long
		path   p2p.Path
	}{"mapped": {mapped, 2, p2p.Mapped}, "sockets": {sockets, 2, p2p.Sockets}, "a long list": {mapped, 4097, p2p.Rings}} {
		t.Run(name, func(t *testing.T) {
			r, ranges := newRig(t, c.setup), make([]p2p.Range, count)
			for i := range ranges {
				ranges[i] = p2p.Range{Offset: i * c.stride % (4 * mib), Len: 1}
				if c.stride > 2 {
					ranges[i].Len = 16 * kib
				}
			}
			content, back := random(1, 5*mib), r.from.zeros(count)
			key := testutil.Must(r.to.holding(content).GrantRanges(r.to.add(r.from), ranges, p2p.ReadOnly))(t).Key()
			require.Equal(t, c.path, testutil.Must(r.peer.Route(testContext(t), back, key))(t).Path)
			require.NoError(t, r.peer.Read(testContext(t), whole(back, key)))
			var want []byte
			for i := 0; len(want) < count; i++ {
				want = append(want, content[ranges[i].Offset:][:ranges[i].Len]...)
			}
			holds(t, back.Span(), want)
			if c.path == p2p.Sockets {
				thrice := slices.Repeat([]p2p.Piece{whole(back, key)}, 3)
				testutil.Refused(t, r.peer.Read(testContext(t), thrice...), errs.ErrInvalidArgument, "more than 262144 ranges")
			}
		})
	}
}

// BenchmarkGrants writes 4,000 scattered pages of 4 KiB: through the region's key, through one
// grant of them all, and through a grant for each. It gives
// medians, with granting and revoking. Both engines are in this process.
func BenchmarkGrants(b *testing.B) {
	const count, page = 4000, 4 * kib
	for _, s := range grantSetups {
		b.Run(s.name, func(b *testing.B) {
			r, ctx := newRig(b, s), b.Context()
			pool, holder, source := r.to.zeros(2*count*page), r.to.add(r.from), r.from.holding(random(1, 2*count*page))
			from, to := pagesOf(2*count, count, page), pagesOf(2*count, count, page)
			slices.Reverse(from)
			require.Equal(b, s.path, testutil.Must(r.peer.Route(ctx, source, pool.Key()))(b).Path)
			pieces, grants := make([]p2p.Piece, count), make([]*p2p.Grant, 0, count)
			keep := func(g *p2p.Grant, err error) p2p.Key {
				if err != nil {
					b.Fatal(err)
				}
				grants = append(grants, g)
				return g.Key()
			}
			var shared p2p.Key
			ways := []struct {
				unit  string
				place func(i int) (p2p.Key, int)
			}{
				{"ms/region-key", func(i int) (p2p.Key, int) { return pool.Key(), to[i].Offset }},
				{"ms/one-grant", func(i int) (p2p.Key, int) {
					if i == 0 {
						shared = keep(pool.GrantRanges(holder, to, p2p.ReadWrite))
					}
					return shared, i * page
				}},
				{"ms/grant-each", func(i int) (p2p.Key, int) { return keep(pool.Grant(holder, to[i].Offset, page, p2p.ReadWrite)), 0 }},
			}
			write := func(place func(int) (p2p.Key, int)) {
				for i := range pieces {
					key, offset := place(i)
					pieces[i] = p2p.Piece{source, from[i].Offset, key, offset, page}
				}
				err := r.peer.Write(ctx, pieces...)
				for i := 0; i < len(grants) && err == nil; i++ {
					err = grants[i].Revoke(ctx)
				}
				require.NoError(b, err)
				grants = grants[:0]
			}
			spent := make([][]time.Duration, len(ways))
			for b.Loop() {
				for i, way := range ways {
					write(way.place) // takes the after-effects of the way before
					start := time.Now()
					write(way.place)
					spent[i] = append(spent[i], time.Since(start))
				}
			}
			for i, way := range ways {
				slices.Sort(spent[i])
				b.ReportMetric(spent[i][b.N/2].Seconds()*1000, way.unit)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// grantSetups gains RDMA where the suite runs on libfabric.
var grantSetups = append([]setup{sameProcess}, benchSetups...)
