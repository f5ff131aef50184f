package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"time"
	"unsafe"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
)

// member is a rank in its job, with the handles that it lends.
//
// changing is held while the rank is replaced or closed, and taken before mu, which guards the handles.
type member struct {
	changing sync.Mutex
	rank     *halyard.Rank
	device   *openDevice
	comm     *comm
	options  ccl.Options

	mu                                    sync.Mutex
	groupHandle, deviceHandle, commHandle uint64
}

func (*member) kind() string { return "job" }

type group struct {
	*job.Group
	ofJob
	options ccl.Options
}

func (*group) kind() string { return "group" }

func jobOptions(o *C.halyard_job_options) (halyard.Options, error) {
	if o == nil {
		return halyard.Options{}, nil
	}
	if err := checkSize("the options", o); err != nil {
		return halyard.Options{}, err
	}
	return halyard.Options{
		Rank: int(o.rank), Size: int(o.ranks), Job: goString(o.name), Address: goString(o.address), Secret: goString(o.secret),
		Backend: goString(o.backend), Device: goString(o.device), Transport: p2p.Transport(goString(o.transport)),
		Silence: milliseconds(o.silence_ms), Watchdog: milliseconds(o.watchdog_ms), Join: o.join != 0, NoLauncher: o.no_launcher != 0,
	}, nil
}

func join(options halyard.Options, timeout time.Duration) (object, error) {
	m := &member{options: ccl.Options{Transport: options.Transport, Watchdog: options.Watchdog}}
	options.Timeout = century // the context's is the caller's
	err := settingUp(timeout, func(ctx context.Context) (err error) {
		m.rank, err = halyard.Init(ctx, options)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.device, err = adoptDevice(m.rank.Device, true)
	if err != nil {
		return nil, errors.Join(err, m.rank.Close())
	}
	m.deviceHandle = newHandle(m.device)
	m.lend()
	return m, nil
}

// lend gives the rank's group and communicator new handles.
func (m *member) lend() {
	m.mu.Lock()
	defer m.mu.Unlock()
	handles.Delete(m.groupHandle)
	handles.Delete(m.commHandle)
	m.comm = newComm(m.rank.Comm, true, m.device)
	m.groupHandle, m.commHandle = newHandle(&group{m.rank.Job, true, m.options}), newHandle(m.comm)
}

var errChanging = errs.New(errs.ErrBusy, "another thread is changing the job")

func changeJob(handle C.halyard_job, timeout C.int64_t, change func(*halyard.Rank, context.Context) error) C.halyard_status {
	return guardHandle(handle, func(m *member) error {
		if !m.changing.TryLock() {
			return errChanging
		}
		defer m.changing.Unlock()
		err := settingUp(milliseconds(timeout), func(ctx context.Context) error { return change(m.rank, ctx) })
		if err == nil {
			err = m.comm.finish()
			m.lend()
		}
		return err
	})
}

func (m *member) close() error {
	if !m.changing.TryLock() {
		return errChanging
	}
	defer m.changing.Unlock()
	err := m.rank.Close()
	if !errors.Is(err, errs.ErrBusy) {
		err = errors.Join(err, m.comm.finish(), m.device.release())
	}
	if !errors.Is(err, errs.ErrBusy) {
		for _, handle := range [...]uint64{m.groupHandle, m.deviceHandle, m.commHandle} {
			handles.Delete(handle)
		}
	}
	return err
}

//export goJobJoin
func goJobJoin(o *C.halyard_job_options, timeout C.int64_t, into *C.halyard_job) C.halyard_status {
	return guardNew(into, func() error {
		options, err := jobOptions(o)
		if err != nil {
			return err
		}
		refreshEnvironment()
		return storeObject(into, func() (object, error) { return join(options, milliseconds(timeout)) })
	})
}

//export goJobDescribe
func goJobDescribe(handle C.halyard_job, into *C.halyard_job_info) C.halyard_status {
	return guardInfo(handle, into, func(m *member) {
		m.mu.Lock()
		defer m.mu.Unlock()
		into.group, into.device = C.halyard_group(m.groupHandle), C.halyard_device(m.deviceHandle)
		into.comm = C.halyard_comm(m.commHandle)
	})
}

//export goJobRebuild
func goJobRebuild(handle C.halyard_job, timeout C.int64_t) C.halyard_status {
	return changeJob(handle, timeout, (*halyard.Rank).Rebuild)
}

//export goJobShrink
func goJobShrink(handle C.halyard_job, timeout C.int64_t) C.halyard_status {
	return changeJob(handle, timeout, (*halyard.Rank).Shrink)
}

//export goJobGrow
func goJobGrow(handle C.halyard_job, ranks C.uint32_t, timeout C.int64_t) C.halyard_status {
	return changeJob(handle, timeout, func(r *halyard.Rank, ctx context.Context) error { return r.Grow(ctx, int(ranks)) })
}

//export goJobClose
func goJobClose(handle C.halyard_job) C.halyard_status {
	return guard(func() error { return closeUnlessBusy(uint64(handle), (*member).close) })
}

//export goGroupDescribe
func goGroupDescribe(handle C.halyard_group, into *C.halyard_group_info) C.halyard_status {
	return guardInfo(handle, into, func(g *group) {
		into.rank, into.ranks = C.uint32_t(g.Rank()), C.uint32_t(g.Size())
		into.local_rank, into.epoch = C.uint32_t(g.LocalRank()), C.uint32_t(g.Epoch())
		into.machine, into.machines = C.uint32_t(g.Machine(g.Rank())), C.uint32_t(g.Machines())
	})
}

//export goGroupPreviousRank
func goGroupPreviousRank(handle C.halyard_group, rank C.uint32_t, previous *C.int32_t) C.halyard_status {
	return guardHandle(handle, func(g *group) error {
		err := required("the place for the rank", previous)
		if err == nil {
			*previous = C.int32_t(g.PreviousRank(int(rank)))
		}
		return err
	})
}

//export goGroupForm
func goGroupForm(handle C.halyard_group, cName *C.char, first *C.uint32_t, count C.uint32_t, timeout C.int64_t, into *C.halyard_group) C.halyard_status {
	return guardMake(handle, into, func(g *group) (object, error) {
		if err := required("the list of ranks", first); err != nil {
			return nil, err
		}
		if int(count) > g.Size() {
			return nil, invalid("%d ranks are more than the group's %d", count, g.Size())
		}
		name, ranks := goString(cName), make([]int, count)
		for i, rank := range unsafe.Slice(first, count) {
			ranks[i] = int(rank)
		}
		formed := &group{options: g.options}
		return formed, settingUp(milliseconds(timeout), func(ctx context.Context) (err error) {
			formed.Group, err = g.Subgroup(ctx, name, ranks)
			return err
		})
	})
}

//export goGroupClose
func goGroupClose(handle C.halyard_group) C.halyard_status {
	return guard(func() error { return closeOwn(uint64(handle), (*group).Close) })
}
