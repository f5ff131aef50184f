package device_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
)

// member is a device with exported memory.
type member struct {
	*device.Device
	span device.Span
	phys *device.SymPhys
}

func newTeam(t *testing.T, size int) ([]member, *faults.Driver) {
	watched := watch(t, testutil.NewFabric(size))
	team := make([]member, size)
	for i := range team {
		dev := testutil.Open(t, watched, i)
		span := alloc(t, dev, device.ShareableMemory, dev.Granularity())
		team[i] = member{dev, span, testutil.Made(dev.SymPhysAlloc(span))(t)}
	}
	return team, watched
}

func TestFlatMapShowsEachRanksMemoryAtItsStride(t *testing.T) {
	team, _ := newTeam(t, 3)
	flat := testutil.Made(team[1].SymFlatMap([]device.Handle{team[0].phys.Handle(), team[1].phys.Handle(), team[2].phys.Handle()}))(t)
	for rank, m := range team {
		require.NoError(t, m.phys.Close())
		require.NoError(t, team[1].Fill(flat.Span().Slice(rank*flat.Stride()+5, 2), byte(rank+1)))
		assert.Equal(t, repeat(byte(rank+1), 2), testutil.Read(t, m.Device, m.span.Slice(5, 2)))
	}
	across := flat.Span().Slice(flat.Stride()-1, 2)
	testutil.Refused(t, testutil.Failure(team[1].SymPhysAlloc(across)), errs.ErrInvalidArgument, "reach past their physical allocation")
	testutil.Refused(t, testutil.Failure(team[0].SymPhysAlloc(team[1].span)), errs.ErrInvalidArgument, "another open device")
}

func TestBadHandlesAreRefused(t *testing.T) {
	team, _ := newTeam(t, 2)
	dev, good := team[0], team[1].phys.Handle()
	large := testutil.Made(team[1].SymPhysAlloc(alloc(t, team[1].Device, device.ShareableMemory, 2*dev.Granularity())))(t).Handle()
	changed := func(at int, value byte) device.Handle {
		h := device.Handle{Kind: good.Kind, Bytes: slices.Clone(good.Bytes), File: good.File}
		h.Bytes[at] = value
		return h
	}
	for text, handles := range map[string][]device.Handle{
		"no handles":                  nil,
		"rank 1: 0 bytes are not":     {good, {}},
		"are not a handle":            {changed(10, 200)},
		"version 2":                   {changed(0, 2)},
		"not one of memory":           {testutil.Made(dev.SymMulticastCreate(2, dev.Granularity()))(t).Handle()},
		"multiple of the granularity": {changed(2, 1)},
		"differ in size":              {good, large},
		"missing or closed":           {{Kind: good.Kind, Bytes: good.Bytes}},
		"not sealed":                  {{Kind: good.Kind, Bytes: good.Bytes, File: os.Stdin}},
		"cannot map":                  {{Kind: good.Kind, Bytes: large.Bytes, File: good.File}},
	} {
		testutil.Refused(t, testutil.Failure(dev.SymFlatMap(handles)), errs.ErrInvalidArgument, text)
	}
	testutil.Refused(t, testutil.Failure(dev.SymMulticastImport(good)), errs.ErrInvalidArgument, "not one of a multicast object")
	testutil.Refused(t, testutil.Failure(dev.SymMulticastCreate(1, dev.Granularity())), errs.ErrInvalidArgument, "at least 2")
	testutil.Refused(t, testutil.Failure(dev.SymMulticastCreate(2, 4096)), errs.ErrInvalidArgument, "multicast granularity")
}

func joinMulticast(t *testing.T, team []member) []*device.Multicast {
	objects := []*device.Multicast{testutil.Made(team[0].SymMulticastCreate(len(team), team[0].Granularity()))(t)}
	for _, m := range team[1:] {
		objects = append(objects, testutil.Made(m.SymMulticastImport(objects[0].Handle()))(t))
	}
	return objects
}

func TestMulticastWritesToEveryMember(t *testing.T) {
	team, _ := newTeam(t, 3)
	objects := joinMulticast(t, team)
	var all device.Span
	for i, m := range team {
		all = testutil.Made(m.SymMulticastBind(t.Context(), objects[i], m.phys))(t).Span()
	}
	require.NoError(t, team[2].Copy(all.Slice(10, 2), device.SpanOf([]byte{4, 2})))
	for _, m := range team {
		assert.Equal(t, []byte{4, 2}, testutil.Read(t, m.Device, m.span.Slice(10, 2)))
	}
	require.ErrorIs(t, testutil.Failure(team[0].SymMulticastBind(t.Context(), objects[0], team[0].phys)), errs.ErrBusy)
	testutil.Refused(t, testutil.Failure(team[0].SymMulticastBind(t.Context(), objects[1], team[0].phys)), errs.ErrInvalidArgument, "this device")
}

func TestAFailedBindUndoesAllItsSteps(t *testing.T) {
	team, watched := newTeam(t, 2)
	m, object := team[0], joinMulticast(t, team)[0]
	before := watched.Live()
	for _, step := range []string{"BindMulticast", "Reserve", "Map", "SetAccess"} {
		watched.FailOnce(step)
		testutil.Refused(t, testutil.Failure(m.SymMulticastBind(t.Context(), object, m.phys)), errs.ErrOutOfMemory, step+" failed")
		assert.Equal(t, before, watched.Live(), step)
	}
	testutil.Made(m.SymMulticastBind(t.Context(), object, m.phys))(t)
}

func TestAnUndoThatFailsIsLeftToTheObjectsClose(t *testing.T) {
	for undo, left := range map[string][]string{"Unmap": {"mapping", "reservation"}, "Unreserve": {"reservation"}, "UnbindMulticast": {"binding"}} {
		t.Run(undo, func(t *testing.T) {
			team, watched := newTeam(t, 2)
			m, object := team[0], joinMulticast(t, team)[0]
			clean, want := watched.Live(), watched.Live()
			for _, kind := range left {
				want[kind]++
			}
			watched.FailOnce("SetAccess", undo)
			testutil.Refused(t, testutil.Failure(m.SymMulticastBind(t.Context(), object, m.phys)), errs.ErrOutOfMemory, "undoing that: "+undo)
			assert.Equal(t, want, watched.Live(), "the other undos ran")
			require.NoError(t, object.Close())
			clean["handle"]--
			assert.Equal(t, clean, watched.Live())
		})
	}
}

func TestACancelledBindIsUndoneWhenTheDriverReturns(t *testing.T) {
	team, watched := newTeam(t, 2)
	object := testutil.Made(team[0].SymMulticastCreate(2, team[0].Granularity()))(t)
	before := watched.Live()
	require.ErrorIs(t, testutil.Failure(team[0].SymMulticastBind(testutil.Soon(t), object, team[0].phys)), context.DeadlineExceeded)

	require.NoError(t, testutil.Made(team[1].SymMulticastImport(object.Handle()))(t).Close())
	require.Eventually(t, func() bool {
		return slices.Contains(watched.Calls(), "UnbindMulticast") && assert.ObjectsAreEqual(before, watched.Live())
	}, time.Minute, time.Millisecond)
}
