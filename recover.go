package halyard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
)

func (r *Rank) checkWhole() error {
	if r.Job == nil || r.Comm == nil {
		return errs.New(errs.ErrInvalidArgument, "the rank has no job or no communicator")
	}
	return nil
}

// Rebuild closes Comm and replaces it with a new one of the same options, as after a
// collective has failed. Every rank must call it, and all get one result. After an
// error Comm is still the old one. Nothing else may use r meanwhile.
//
// Ranks may have seen the failure in different calls, so they must agree on where to
// resume. Windows, registrations and streams that failed must be made again.
//
// A failed communicator that is still busy after the device's close timeout, as one with a
// stuck HCCL call is, is closed in the background once it can be. Until then that call may
// still write to its memory, so go on with other buffers and streams.
func (r *Rank) Rebuild(ctx context.Context) error {
	if err := r.checkWhole(); err != nil {
		return errs.Wrap("Rebuild", "", err)
	}
	// A rank that cannot close must not leave the others waiting for it.
	if err := r.Job.Vote(ctx, r.retireComm()); err != nil {
		return errs.Wrap("Rebuild", "", err)
	}
	comm, err := r.newComm(ctx, r.Job)
	if err != nil {
		return errs.Wrap("Rebuild", "", err)
	}
	r.Comm = comm
	return nil
}

// Shrink is [Rank.Rebuild] for a job that has lost ranks: it replaces Job and Comm with ones
// of the survivors, in their order. All of those must call it. They agree on who they are,
// whichever ranks die before or during the call, and [job.Group.PreviousRank] says what each was.
//
// Across a cut in the network only the larger side goes on, and the other gets
// [errs.ErrPeerLost]. After an error Job is still the old one, and Comm is closed.
func (r *Rank) Shrink(ctx context.Context) error {
	if err := r.checkWhole(); err != nil {
		return errs.Wrap("Shrink", "", err)
	}
	closeErr := r.retireComm()
	var comm *ccl.Comm
	group, err := r.Job.Shrink(ctx, func(ctx context.Context, group *job.Group) (undo func() error, err error) {
		if closeErr != nil {
			return nil, closeErr
		}
		comm, err = r.newComm(ctx, group)
		return comm.Close, err
	})
	if err == nil {
		r.replace(group, comm)
	}
	return err
}

// Grow waits for newcomers, who call [Init] with [Options.Join], and replaces Job and Comm with ones
// of size ranks. Every rank must call it, and all get one result. The present ranks keep their
// numbers. A newcomer takes a device that the fewest ranks have.
//
// After an error Job and Comm are as they were, so a job can go on if no newcomer has come
// before ctx ends. One that has lost a rank must [Rank.Shrink] first.
func (r *Rank) Grow(ctx context.Context, size int) error {
	if err := r.checkWhole(); err != nil {
		return errs.Wrap("Grow", "", err)
	}
	var comm *ccl.Comm
	group, err := r.Job.Grow(ctx, size, func(ctx context.Context, group *job.Group) (undo func() error, err error) {
		_, err = r.shareDevices(ctx, group)
		if err == nil {
			err = r.agreeOnBackends(ctx, group, nil)
		}
		if err == nil {
			comm, err = r.newComm(ctx, group)
		}
		return comm.Close, err
	})
	if err == nil {
		r.replace(group, comm)
	}
	return err
}

// replace cannot fail, since the other ranks go on with the new group.
func (r *Rank) replace(group *job.Group, comm *ccl.Comm) {
	err := r.retireComm()
	if errors.Is(err, errs.ErrBusy) {
		r.closeCommLater()
	}
	r.options.warnOfClose(group.Rank(), errors.Join(err, r.Job.Close()))
	r.Job, r.Comm = group, comm
}

// retireComm closes Comm, now or, if it has failed and stays held, later.
func (r *Rank) retireComm() error {
	if r.Comm == r.retired {
		return nil
	}
	err := r.Comm.Close()
	if !errors.Is(err, errs.ErrBusy) || r.Comm.Err() == nil {
		return err
	}
	r.options.selection().Logger.Info("the failed communicator is closed later", "rank", r.Job.Rank(), "reason", err)
	r.closeCommLater()
	return nil
}

func (r *Rank) closeCommLater() {
	const pause = 100 * time.Millisecond
	comm, options, rank := r.Comm, r.options, r.Job.Rank()
	r.retired = comm
	go func() {
		err := comm.Close()
		for ; errors.Is(err, errs.ErrBusy); err = comm.Close() {
			time.Sleep(pause)
		}
		options.warnOfClose(rank, err)
	}()
}

func (o Options) warnOfClose(rank int, err error) {
	if err != nil {
		cmp.Or(o.Logger, slog.Default()).Warn("halyard: the replaced communicator has not closed well", "rank", rank, "error", err)
	}
}

// shareDevices tells newcomers which devices are taken. It returns the index of the one that a newcomer
// should open: its number on the machine may be that of a survivor's device.
func (r *Rank) shareDevices(ctx context.Context, group *job.Group) (index int, err error) {
	var infos []device.Info
	var mine job.Parcel // a member's device, or a newcomer's first, which stands for its backend
	if r.Device != nil {
		mine.Data = []byte(r.Device.Info().UUID)
	} else {
		_, infos, _ = r.options.selection().List() // opening the device fails likewise, and that is voted on
	}
	if len(infos) > 0 {
		mine.Data = []byte(infos[0].UUID)
	}
	parcels, err := group.Exchange(ctx, "halyard: devices in use", mine, nil)
	if err != nil {
		return 0, err
	}
	users := make([]int, len(infos))
	for rank, parcel := range parcels[:group.Rank()+1] {
		taken := slices.IndexFunc(infos, func(info device.Info) bool { return info.UUID == string(parcel.Data) })
		if taken < 0 || !health.Of(group).SharesNode(rank) {
			continue
		}
		if group.PreviousRank(rank) < 0 {
			taken = slices.Index(users, slices.Min(users))
		}
		users[taken]++
		index = taken
	}
	return index, nil
}
