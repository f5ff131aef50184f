package p2p_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func TestAnOldKeyToTheSameAddressIsStale(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		span := r.to.alloc(kib)
		old, first, second := r.to.register(span, p2p.ReadWrite), r.from.holding(random(1, kib)), r.from.holding(random(2, kib))
		prepared := post(t, r.peer, p2p.Write, p2p.PostOptions{}, whole(first, old.Key()))
		require.NoError(t, prepared.Wait(testContext(t)))
		require.NoError(t, old.Close())
		renewed := r.to.register(span, p2p.ReadWrite)
		require.NoError(t, r.peer.Write(testContext(t), whole(second, renewed.Key())))

		require.NoError(t, prepared.Post(p2p.PostOptions{}))
		require.ErrorIs(t, prepared.Wait(testContext(t)), errs.ErrStaleKey)
		require.ErrorIs(t, r.peer.Read(testContext(t), whole(first, old.Key())), errs.ErrStaleKey)
		holds(t, span, random(2, kib))
		require.NoError(t, r.peer.Read(testContext(t), whole(first, renewed.Key())))
		holds(t, first.Span(), random(2, kib))
	})
}

func TestGrants(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		pool, holder := r.to.register(r.to.alloc(4*kib), p2p.Private), r.to.add(r.from)
		source, want := r.from.holding(random(1, kib)), make([]byte, 4*kib)
		write := func(g *p2p.Grant) error { return r.peer.Write(testContext(t), whole(source, g.Key())) }
		revoked, kept := testutil.Must(pool.Grant(holder, kib, kib, p2p.ReadWrite))(t), testutil.Must(pool.Grant(holder, 3*kib, kib, p2p.ReadWrite))(t)
		assert.Equal(t, r.path, testutil.Must(r.peer.Route(testContext(t), source, kept.Key()))(t).Path)
		require.NoError(t, write(revoked))
		require.NoError(t, errors.Join(revoked.Revoke(testContext(t)), revoked.Close()))
		require.ErrorIs(t, write(revoked), errs.ErrStaleKey)
		require.NoError(t, write(kept))
		copy(want[kib:], random(1, kib))
		copy(want[3*kib:], random(1, kib))

		other := testutil.Must(pool.Grant(r.to.add(r.to), 0, kib, p2p.ReadWrite))(t)
		require.ErrorIs(t, write(other), errs.ErrStaleKey, "the grant is another engine's")
		testutil.Refused(t, write(testutil.Must(pool.Grant(holder, 0, kib, p2p.ReadOnly))(t)), errs.ErrInvalidArgument, "read-only")
		holds(t, pool.Span(), want)
		require.NoError(t, pool.Close())
		require.ErrorIs(t, write(kept), errs.ErrStaleKey)
		require.NoError(t, kept.Close())
	})
}

func TestMoreGrantsThanSlots(t *testing.T) {
	const slots = 4096
	r := newRig(t, mapped)
	pool, source, holder := r.to.zeros(kib), r.from.holding(random(1, kib)), r.to.add(r.from)
	routeOf := func(g *p2p.Grant) p2p.Route { return testutil.Must(r.peer.Route(t.Context(), source, g.Key()))(t) }
	grants := make([]*p2p.Grant, slots+1)
	for i := range grants {
		grants[i] = testutil.Must(pool.Grant(holder, 0, kib, p2p.ReadWrite))(t)
		require.Equal(t, i < slots, routeOf(grants[i]).Path == p2p.Mapped, "grant %d", i)
	}
	assert.Contains(t, routeOf(grants[slots]).Reason, "4096 keys exported")
	require.NoError(t, r.peer.Write(testContext(t), whole(source, grants[slots].Key())))
	holds(t, pool.Span(), random(1, kib))
	require.NoError(t, grants[0].Close())
	assert.Equal(t, p2p.Mapped, routeOf(grants[slots]).Path)
	require.ErrorIs(t, r.peer.Write(testContext(t), whole(source, grants[0].Key())), errs.ErrStaleKey, "its slot is another key's now")
}

// The memory is unmapped straight after Close, so a late access is a crash or a violation.
func TestMemoryIsFreedUnderLoad(t *testing.T) {
	each(t, setups, func(t *testing.T, s setup) {
		r := newRig(t, s)
		freeable := cmp.Or(s.remote, memory{host.Name, device.PinnedMemory})
		dev := testutil.Made(device.Open(freeable.Backend, 0, device.Options{}))(t)
		locals := []*p2p.Region{r.from.zeros(mib), r.from.zeros(mib)}
		for range 3 {
			buffer := testutil.Must(dev.Alloc(freeable.Kind, 2*mib))(t)
			target, ctx := r.to.register(buffer.Span(), p2p.ReadWrite), testContext(t)
			started := r.peer.Stats().Transfers
			results := testutil.Each(3, func(i int) (err error) {
				for i == 0 && err == nil {
					err = r.peer.Read(ctx, p2p.Piece{locals[0], 0, target.Key(), 0, mib})
				}
				for i == 1 && err == nil {
					err = r.peer.Write(ctx, p2p.Piece{locals[1], 0, target.Key(), mib, mib})
				}
				if i == 2 {
					eventually(t, "there is load", func() bool { return r.peer.Stats().Transfers > started+2 })
					err = errors.Join(target.Close(), buffer.Close())
				}
				return err
			})
			require.NoError(t, results[2])
			require.ErrorIs(t, results[0], errs.ErrStaleKey)
			require.ErrorIs(t, results[1], errs.ErrStaleKey)
		}
	})
}

func TestARegionKeepsItsBufferInPlace(t *testing.T) {
	testutil.NoLeaks(t)
	r := newRig(t, mapped)
	buffer := testutil.Must(testutil.Open(t, host.Driver(), 0).Alloc(device.ShareableMemory, kib))(t)
	target := r.to.register(buffer.Span(), p2p.ReadWrite)
	require.NoError(t, buffer.Close())
	require.NoError(t, r.peer.Write(testContext(t), whole(r.from.holding(random(1, kib)), target.Key())))
	holds(t, target.Span(), random(1, kib))
}

func TestBadRegionsAndGrantsAreRefused(t *testing.T) {
	testutil.NoLeaks(t)
	r, span := newRig(t, mapped), device.SpanOf(make([]byte, 8))
	named := p2p.RegionOptions{Access: p2p.ReadOnly, Name: "kv"}
	region, peer := testutil.Must(r.from.Register(span, named))(t), r.peer
	for text, err := range map[string]error{
		"outside a span of 8": testutil.Failure(r.from.Register(span.Slice(1, 8), p2p.RegionOptions{})),
		"not a kind":          testutil.Failure(r.from.Register(span, p2p.RegionOptions{Access: 9})),
		"set its Access":      testutil.Failure(r.from.Register(span, p2p.RegionOptions{Name: "x"})),
		"over the limit":      testutil.Failure(r.from.Register(span, p2p.RegionOptions{Access: p2p.ReadOnly, Name: strings.Repeat("x", 256)})),
		`is named "kv"`:       testutil.Failure(r.from.Register(span, named)),
		"region is read-only": testutil.Failure(region.Grant(peer, 0, 8, p2p.ReadWrite)),
		"or read-write":       testutil.Failure(region.Grant(peer, 0, 8, p2p.Private)),
		"9 bytes":             testutil.Failure(region.Grant(peer, 0, 9, p2p.ReadOnly)),
		"the peer is nil":     testutil.Failure(region.Grant(nil, 0, 8, p2p.ReadOnly)),
		"26 bytes":            new(p2p.Key).UnmarshalBinary(nil),
	} {
		testutil.Refused(t, err, errs.ErrInvalidArgument, text)
	}
	require.NoError(t, errors.Join(region.Close(), region.Close()))
	require.ErrorIs(t, testutil.Failure(region.Grant(peer, 0, 8, p2p.ReadOnly)), errs.ErrClosed)
	testutil.Must(r.from.Register(span, named))(t)
}

func TestARegionMayBeEmpty(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		local, remote := r.from.register(device.Span{}, p2p.Private), r.to.register(r.to.alloc(8).Slice(8, 0), p2p.ReadWrite)
		source, target := r.from.holding(random(1, kib)), r.to.zeros(kib)
		testutil.Must(r.peer.Route(testContext(t), local, remote.Key()))(t)
		testutil.Must(r.peer.Route(testContext(t), local, r.to.register(device.Span{}, p2p.ReadOnly).Key()))(t)
		require.NoError(t, r.peer.Write(testContext(t), whole(local, remote.Key()), whole(source, target.Key())))
		holds(t, target.Span(), random(1, kib))
		testutil.Refused(t, r.peer.Write(testContext(t), whole(source, remote.Key())), errs.ErrInvalidArgument, "outside the 0")
	})
}

// sparse returns memory whose pages cost nothing until they are written.
func sparse(t *testing.T, size int) []byte {
	pages := testutil.Must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE))(t)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(pages)) })
	return pages
}

// folded returns size bytes of addresses over one small piece of memory, again and again,
// except for a last piece that has memory of its own.
func folded(t *testing.T, size, piece int) []byte {
	pages, file := sparse(t, size), testutil.Made(sys.NewMemory(piece))(t)
	for at := 0; at < size-piece; at += piece {
		testutil.Must(unix.MmapPtr(int(file.Fd()), 0, unsafe.Pointer(&pages[at]), uintptr(piece), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_POPULATE))(t)
	}
	return pages
}

func TestAWriteAcrossThe4GiBMark(t *testing.T) {
	const mark = 4 << 30
	each(t, []setup{sockets, rings, attached, sameProcess}, func(t *testing.T, s setup) {
		from, to := sparse(t, 5<<30), sparse(t, 5<<30)
		r := newRig(t, s)
		source, target := r.from.register(device.SpanOf(from), p2p.Private), r.to.register(device.SpanOf(to), p2p.ReadWrite)
		copy(from[mark+mib:], random(1, 2*kib))
		require.Equal(t, 5<<30, target.Key().Len())
		require.NoError(t, r.peer.Write(testContext(t), p2p.Piece{source, mark + mib, target.Key(), mark - kib, kib + 1}, p2p.Piece{source, mark + mib + kib, target.Key(), mark + mib, kib}))
		holds(t, target.Span().Slice(mark-kib, kib+2), append(random(1, 2*kib)[:kib+1], 0))
		holds(t, target.Span().Slice(mark+mib, kib), random(1, 2*kib)[kib:])
		holds(t, target.Span().Slice(0, 2*mib), make([]byte, 2*mib))
	})
}

// The two setups are the two ways in which a piece is cut up.
func TestOnePieceLongerThan4GiB(t *testing.T) {
	testutil.Long(t)
	const piece, size = 4 * mib, 4<<30 + 8*mib
	each(t, []setup{sockets, attached}, func(t *testing.T, s setup) {
		from, to := folded(t, size, piece), folded(t, size, piece)
		r := newRig(t, s)
		copy(from, random(1, piece))
		copy(from[size-piece:], random(2, piece))
		source, target := r.from.register(device.SpanOf(from), p2p.Private), r.to.register(device.SpanOf(to), p2p.ReadWrite)
		require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
		holds(t, target.Span().Slice(size-2*piece, 2*piece), append(random(1, piece), random(2, piece)...))
		assert.Equal(t, uint64(size), r.peer.Stats().BytesOut)
	})
}
