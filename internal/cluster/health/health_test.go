package health_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// cluster is a service for each rank, each on a machine of its own as far as they know.
type cluster struct {
	t        *testing.T
	services []*health.Service
	members  []health.Member
	views    []*health.View
	closed   []atomic.Bool
}

// listen gives the strangers a secret of their own.
func listen(t *testing.T, size int, silence time.Duration, strangers ...int) *cluster {
	testutil.NoLeaks(t)
	c, secret := &cluster{t: t, views: make([]*health.View, size), closed: make([]atomic.Bool, size)}, rand.Text()
	for id := range size {
		s := testutil.Must(health.Listen(health.Config{ID: id, Secret: fmt.Sprint(secret, slices.Contains(strangers, id)), Host: netip.MustParseAddr("127.0.0.1"), Silence: silence}))(t)
		c.services, c.members = append(c.services, s), append(c.members, health.Member{Address: s.Address(), Machine: id, Node: id})
	}
	t.Cleanup(func() { testutil.All(t, size, func(id int) error { c.close(id); return nil }) })
	return c
}

// start starts all but the ranks that are given, which only listen, as suspended ones do.
func (c *cluster) start(but ...int) *cluster {
	testutil.All(c.t, len(c.views), func(id int) (err error) {
		if slices.Contains(but, id) {
			return nil
		}
		c.views[id], err = c.services[id].Start(c.t.Context(), c.members)
		return err
	})
	return c
}

func (c *cluster) close(id int) {
	switch {
	case c.closed[id].Swap(true):
	case c.views[id] == nil:
		c.services[id].Abandon()
	default:
		c.views[id].Close()
	}
}

func await(t *testing.T, v *health.View, done func() bool, what ...any) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, v.Await(ctx, done), what...)
}

func TestTheLatestNoteReachesAll(t *testing.T) {
	views := listen(t, 70, time.Minute).start().views // a tree of two levels
	long := bytes.Repeat([]byte{7}, 1<<18)
	views[69].Post("news", []byte("first"))
	views[69].Post("news", long)
	for _, v := range views {
		await(t, v, func() bool { return bytes.Equal(v.Note(69, "news"), long) })
		assert.Nil(t, v.Note(69, "other news"))
	}
}

func TestAViewGetsTheNotesThatCameBeforeItWasOpened(t *testing.T) {
	views := listen(t, 3, time.Minute).start().views
	early := views[2].Sub("pair", []int{2, 1})
	early.Post("news", []byte("early"))
	early.Close()
	views[2].Post("after", []byte{1})
	await(t, views[1], func() bool { return views[1].Note(2, "after") != nil })

	late := views[1].Sub("pair", []int{2, 1})
	defer late.Close()
	assert.Equal(t, "early", string(late.Note(0, "news")))
	testutil.Refused(t, late.Lost(0), errs.ErrPeerLost, "rank 0: has left the group (it is rank 2 of the job")
	require.NoError(t, views[1].Lost(2), "it has only left the pair")
}

func TestTheNotesOfClosedViewsAreForgotten(t *testing.T) {
	views := listen(t, 1, 20*time.Millisecond).start().views
	views[0].Post("kept", []byte{1})
	closed := views[0].Sub("closed", []int{0})
	closed.Post("news", []byte{1})
	closed.Close()
	require.Eventually(t, func() bool {
		views[0].Post("later", []byte{1})
		return closed.Note(0, "news") == nil
	}, time.Minute, 10*time.Millisecond)
	assert.NotNil(t, views[0].Note(0, "kept"))
}

func TestLastNotesReachASlowRankWhoeverLeavesWhen(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			random := mathrand.New(mathrand.NewPCG(seed, 0))
			size := 6 + 34*int(seed%8/7)
			c, slow, delays := listen(t, size, time.Minute).start(), random.IntN(size), random.Perm(size)
			testutil.All(t, size, func(rank int) error {
				if rank != slow {
					time.Sleep(time.Duration(delays[rank]*int(seed)) * 20 * time.Microsecond)
					c.views[rank].Post("last", []byte{byte(rank)})
					c.close(rank)
				}
				return nil
			})
			for rank, v := range c.views {
				if rank != slow {
					v = c.views[slow]
					await(t, v, func() bool { return v.Status(rank) == health.Left }, "rank %d", rank)
					assert.Equal(t, []byte{byte(rank)}, v.Note(rank, "last"))
				}
			}
		})
	}
}

// Turning to one silent rank after another would take the limit 30 times.
func TestManySilentLowRanksAreFoundTogether(t *testing.T) {
	silent := make([]int, 30)
	for id := range silent {
		silent[id] = id
	}
	for _, v := range listen(t, 32, 3*time.Second).start(silent...).views[30:] {
		await(t, v, func() bool { return len(v.Suspects()) == len(silent) })
		testutil.Refused(t, v.Lost(7), errs.ErrPeerLost, "rank 7: has been silent for 3s")
		assert.Equal(t, [2]health.Status{}, [2]health.Status{v.Status(30), v.Status(31)})
	}
}

func TestARankThatWasCountedLostNamesItself(t *testing.T) {
	c := listen(t, 3, time.Second).start(1)
	for _, v := range []*health.View{c.views[0], c.views[2]} {
		await(t, v, func() bool { return v.Status(1) == health.Silent })
	}
	late := c.start(0, 2).views[1]
	await(t, late, func() bool { return late.Status(1) == health.Silent })
	testutil.Refused(t, late.Lost(0), errs.ErrPeerLost, "rank 1: has been silent")
	require.NoError(t, c.views[0].Lost(2))
}

func TestARefusalByAnotherMachineIsNoProofOfDeath(t *testing.T) {
	c := listen(t, 2, time.Minute)
	c.close(0)
	v := c.start(0).views[1]
	await(t, v, func() bool { return v.Status(0) != health.Alive })
	assert.Equal(t, health.Unreachable, v.Status(0))
	assert.False(t, v.Status(0).Ended())
}

func TestAServiceWithAnotherSecretIsNeverHeard(t *testing.T) {
	views := listen(t, 2, time.Second, 1).start().views
	views[1].Post("news", []byte("let me in"))
	v := views[0]
	await(t, v, func() bool { return v.Status(1) != health.Alive })
	assert.Nil(t, v.Note(1, "news"))
}

func TestQuestionsAreAnsweredPastASuspendedRoot(t *testing.T) {
	views := listen(t, 3, time.Hour).start(0).views
	stop := views[2].Handle("double", func(about int, question json.RawMessage) any {
		return []any{about, string(question) + string(question)}
	})
	var answer []any
	require.NoError(t, views[1].Ask(t.Context(), 2, "double", 7, &answer))
	assert.Equal(t, []any{2.0, "77"}, answer)
	answers := views[1].Gather(t.Context(), "double", func(int) any { return 1 })
	assert.Equal(t, [3]string{"", "", `[2,"11"]`}, [3]string{string(answers[0].Body), string(answers[1].Body), string(answers[2].Body)})
	stop()
	require.Error(t, views[1].Ask(t.Context(), 2, "double", 7, &answer))
}

func TestASubscriberIsCalledOnChangesUntilItStops(t *testing.T) {
	c := listen(t, 2, time.Minute).start()
	v, seen := c.views[0], make(chan health.Status, 1000)
	stop := v.OnChange(func() { seen <- v.Status(1) })
	c.close(1)
	for <-seen != health.Left {
		continue
	}
	stop()
	calls, ticked := len(seen), make(chan struct{}, 1000)
	defer v.Watch(func() { ticked <- struct{}{} })()
	for range 3 {
		<-ticked
	}
	assert.Len(t, seen, calls)
}

// proxy has the others reach a rank through a proxy, which counts their connections. Once it is
// closed it refuses new ones, and ends those that it has: in good order, or else by a reset.
func (c *cluster) proxy(id int, resets bool) (*netconn.Server, *atomic.Int32) {
	count, target := new(atomic.Int32), c.members[id].Address.String()
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))(c.t)
	c.members[id].Address = netip.MustParseAddrPort(listener.Addr().String())
	proxy := netconn.Serve(listener, nil, func(ctx context.Context, from net.Conn) {
		count.Add(1)
		if resets {
			_ = from.(*net.TCPConn).SetLinger(0)
		}
		to, err := net.Dial("tcp", target)
		if err != nil {
			_ = from.Close()
			return
		}
		disconnect := func() { _, _ = from.Close(), to.Close() }
		defer context.AfterFunc(ctx, disconnect)()
		var copies sync.WaitGroup
		for _, ends := range [][2]net.Conn{{to, from}, {from, to}} { // wrapped, or io.Copy would keep pipes in a pool
			copies.Go(func() { _, _ = io.Copy(ends[0], struct{ io.Reader }{ends[1]}); disconnect() })
		}
		copies.Wait()
	})
	c.t.Cleanup(proxy.Close)
	return proxy, count
}

// A probe of every rank for each silent one would use up the descriptors after a cut in a large job.
func TestManySilencesShareOneRoundOfProbes(t *testing.T) {
	silent := make([]int, 60)
	for id := range silent {
		silent[id] = id
	}
	c := listen(t, 63, 3*time.Second)
	_, connections := c.proxy(62, false)
	for _, v := range c.start(silent...).views[60:] {
		await(t, v, func() bool { return len(v.Suspects()) == len(silent) })
	}
	time.Sleep(200 * time.Millisecond) // for the last probes to arrive
	assert.Less(t, int(connections.Load()), 20)
}

// A firewall that rejects with resets must not have both sides of the cut go on.
func TestOnlyAnOrderlyEndOfALinkProvesADeath(t *testing.T) {
	for resets, want := range map[bool]health.Status{false: health.Died, true: health.Unreachable} {
		t.Run(want.String(), func(t *testing.T) {
			c := listen(t, 2, time.Minute)
			proxy, _ := c.proxy(0, resets)
			v := c.start().views[1]
			proxy.Close()
			await(t, v, func() bool { return v.Status(0) != health.Alive })
			assert.Equal(t, want, v.Status(0))
		})
	}
}
